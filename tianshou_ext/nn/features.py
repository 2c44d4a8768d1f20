"""The first stage of a network: an encoder for each camera. The one module that imports `encoders`."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from tianshou_ext.errors import InputError, import_extra, require
from tianshou_ext.nn.cameras import Cameras
from tianshou_ext.nn.frozen import HoldsFrozen, frozen_parts, is_frozen
from tianshou_ext.nn.observations import ObservationPreprocessor, one_or_dict

DETECTORS = ("SpriteModel", "LitSprites", "CentreDetector", "Oracle")
PRETRAINED = "encoders.pretrained"
FROZEN_BATCH = 1024  # frames at a time, so that encoding a whole data set needs little memory


def our_encoders() -> ModuleType:
    """The `encoders` package, unless another of that name hides it."""
    ours = Path(__file__).parents[2] / "encoders" / "__init__.py"
    found = getattr(find_spec("encoders"), "origin", None)
    if found is None or Path(found).resolve() != ours.resolve():
        raise InputError(
            f"{found or 'a folder named encoders'} hides the `encoders` package of tianshou-ext, "
            "which images need: rename it"
        )
    return import_module("encoders")


def build_encoder(name: str, *arguments: Any) -> nn.Module:
    try:
        return getattr(our_encoders(), name)(*arguments)
    except ValueError as error:
        raise InputError(str(error)) from None


def pretrained_encoder(name: str) -> nn.Module:
    """From a model's name on Hugging Face, or its folder."""
    try:
        return _pretrained_class().from_pretrained(name)
    except InputError:
        raise
    except Exception as error:  # each of the libraries that fetch and read it has its own
        raise InputError(f"cannot load the encoder {name!r}: {_reason(error)}") from None


def describe_pretrained(network: nn.Module | None) -> list[Any] | None:
    """Plain data for `build_pretrained`, if `network` came from `pretrained_encoder`."""
    is_ours = (type(network).__module__, type(network).__name__) == (PRETRAINED, "PretrainedEncoder")
    return vars(network)["arguments"] if is_ours else None


def build_pretrained(arguments: list[Any]) -> nn.Module:
    return _pretrained_class()(*arguments)


def _pretrained_class() -> Any:
    our_encoders()
    import_extra("transformers", "vision")
    return import_module(PRETRAINED).PretrainedEncoder


def describe_detector(detector: Any) -> dict[str, Any] | None:
    """Plain data for `build_detector`, if `detector` is one of ours."""
    if detector is None or type(detector) not in [getattr(our_encoders(), name) for name in DETECTORS]:
        return None
    return {"name": type(detector).__name__, "arguments": detector.arguments}


def describe_object_encoder(network: nn.Module | None) -> dict[str, Any] | None:
    """Plain data for `build_object_encoder`, if `network` is SMORL's encoder around a detector of ours."""
    if (type(network).__module__, type(network).__name__) != ("encoders.smorl", "SMORLEncoder"):
        return None
    encoder: Any = network
    detector = describe_detector(encoder.detector)
    return detector and {"detector": detector, "queries": len(encoder.attention.queries)}


def build_object_encoder(detector: dict[str, Any], queries: int) -> nn.Module:
    return build_encoder("SMORLEncoder", build_detector(**detector), queries)


def build_detector(name: str, arguments: list[Any]) -> nn.Module:
    require(name in DETECTORS, f"this tianshou-ext has no detector {name}")
    return build_encoder(name, *arguments)


class Features(HoldsFrozen):
    """Rows [..., O] from `observations` to features [..., size]: those of each camera, then the numbers.

    An encoder maps one camera's images [N, C, H, W] to [N, ...]. Each camera gets the one of ours that
    `default` names, unless an `encoder` is given: one for all, or an `nn.ModuleDict` by camera. Without
    cameras, that maps the numbers [N, O] to [N, F].

    A frozen `encoder` is handed to `observations`, whose rows are then the features already. So it runs once,
    however many networks read them.
    """

    def __init__(
        self,
        observations: ObservationPreprocessor,
        default: str,
        encoder: nn.Module | None = None,
        default_arguments: Sequence[Any] = (),
    ) -> None:
        super().__init__()
        self.cameras, self.frame_by_frame = observations.cameras, False
        self.encoder: Any = _in_order(encoder, self.cameras)
        self.frozen_parts = frozen_parts(self.encoder)
        self.frozen = encoder is not None and is_frozen(encoder)
        if encoder is None and self.cameras:
            ours = [build_encoder(default, shape, *default_arguments) for shape in self.cameras.shapes]
            self.encoder = nn.ModuleList(ours) if len(ours) > 1 else ours[0]
        self.size = self.eval()._fit(observations.size)
        self.train()
        observations.cameras = self.cameras
        if self.frozen:
            observations.frozen_encoder = observations.frozen_encoder or self.encode

    def forward(self, obs: Tensor) -> Tensor:
        return obs if self.encoder is None or self.frozen else self.encode(obs)

    def encode(self, obs: Tensor) -> Tensor:
        """From rows that hold pixels, whether or not the encoder is frozen."""
        if not self.cameras:
            return self._run(self.encoder, obs, axes=1)
        return torch.cat([*self.of_cameras(self.cameras.split(obs)), obs[..., self.cameras.n_pixels :]], -1)

    def of_cameras(self, images: list[Tensor]) -> list[Tensor]:
        """From each camera's images [..., C, H, W] to its features [..., F]."""
        return self._encode_pairs(images) if self.frame_by_frame else self._encode_cameras(images)

    def _encode_cameras(self, images: list[Tensor]) -> list[Tensor]:
        if type(self.encoder) is nn.ModuleList:
            return list(map(self._run, self.encoder, images))
        if len(images) > 1 and all(x.shape == images[0].shape for x in images):
            # One batch, so that batch norm has the same statistics in training as afterwards.
            return list(self._run(self.encoder, torch.stack(images)).unbind())
        return [self._run(self.encoder, x) for x in images]

    def _encode_pairs(self, images: list[Tensor]) -> list[Tensor]:
        """In windows [B, T, ...] of consecutive steps, a frame is in two pairs, and is encoded once."""
        pairs = [x.unflatten(-3, (2, -1)) for x in images]
        if images[0].ndim == 5 and all(torch.equal(x[:, 1:, 0], x[:, :-1, 1]) for x in pairs):
            features = self._encode_cameras([torch.cat([x[:, :1, 0], x[:, :, 1]], 1) for x in pairs])
            return [torch.cat([x[:, :-1], x[:, 1:]], -1) for x in features]
        return [x.flatten(-2) for x in self._encode_cameras(pairs)]

    def _run(self, encoder: nn.Module, inputs: Tensor, axes: int = 3) -> Tensor:
        """[..., F], where one input has the last `axes`."""
        batch = inputs.reshape(-1, *inputs.shape[-axes:])
        outputs = (
            torch.cat([encoder(x) for x in batch.split(FROZEN_BATCH)]) if self.frozen else encoder(batch)
        )
        if len(outputs) != len(batch):
            raise ValueError(f"it gave {len(outputs)} rows for {len(batch)}")
        return outputs.reshape(*inputs.shape[:-axes], -1)

    @torch.no_grad()
    def _fit(self, n_inputs: int) -> int:
        """Settle how the encoder is given the images, and return the number of features.

        A module does not say how many channels it takes, so it is tried: on each camera, on each frame of a
        camera's pair, and on all cameras joined along their channels.
        """
        if self.encoder is None:
            return n_inputs
        cameras, errors = self.cameras, []
        ways = [(cameras, False)]
        if cameras and cameras.are_pairs:
            ways.append((cameras, True))
        if cameras.can_join and type(self.encoder) is not nn.ModuleList:
            ways.append((cameras.joined(), False))
        device = next((x.device for x in (*self.parameters(), *self.buffers())), None)
        for way in ways:
            self.cameras, self.frame_by_frame = way
            try:
                return self.encode(torch.zeros(1, n_inputs, device=device)).shape[-1]
            except Exception as error:  # the user's code may raise anything
                errors.append(error)
        raise InputError(
            f"the encoder cannot read {_describe(cameras, n_inputs)}: {_reason(errors[0])}"
        ) from errors[0]


def _in_order(encoder: nn.Module | None, cameras: Cameras) -> nn.Module | None:
    """Encoders by camera as a list. A subclass of `ModuleDict` is an encoder itself."""
    if type(encoder) is nn.ModuleList:
        require(len(encoder) == len(cameras), f"there are {len(encoder)} encoders for {len(cameras)} cameras")
    if type(encoder) is not nn.ModuleDict:
        return encoder
    require(
        cameras and set(encoder) == set(cameras.paths),
        f"there are encoders for {list(encoder)}, but the cameras are {list(cameras.paths)}",
    )
    return nn.ModuleList(encoder[name] for name in cameras.paths)


def _describe(cameras: Cameras, n_inputs: int) -> str:
    if not cameras:
        return f"numbers [N, {n_inputs}]"
    shapes = zip(cameras.paths, cameras.shapes, strict=True)
    return " and ".join(f"{name or 'images'} [N, {c}, {h}, {w}]" for name, (c, h, w) in shapes)


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


@torch.no_grad()
def features_unless_whole(observations: ObservationPreprocessor, encoder: nn.Module) -> Features | None:
    """`Features` around `encoder`, or None if that reads the whole observation: its lone part, or a dict."""
    try:
        encoder.eval()(one_or_dict(observations.tensors(observations.blank())))
        return None
    except Exception as error:  # as in `Features._fit`
        whole = f"{type(encoder).__name__} cannot read the whole observation: {_reason(error)}"
        if not observations.cameras:
            raise InputError(whole) from error
    try:
        return Features(observations, "", encoder)
    except InputError as error:
        raise InputError(f"{error}; and {whole}" if len(observations.spaces) > 1 else str(error)) from error


class CameraShift(nn.Module):
    """Shifts each camera in rows [N, O] at random, by up to its `pads`. A pair's frames move together."""

    def __init__(self, cameras: Cameras, pads: list[int]) -> None:
        super().__init__()
        self.cameras, self.shifts = cameras, nn.ModuleList(build_encoder("RandomShift", pad) for pad in pads)

    def forward(self, rows: Tensor) -> Tensor:
        pairs = zip(self.shifts, self.cameras.split(rows), strict=True)
        return self.cameras.put([shift(images) for shift, images in pairs], rows)
