"""The first stage of a network: an encoder for the pixels. The one module that imports `encoders`."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import ObservationPreprocessor

DETECTORS = ("SpriteModel", "Oracle")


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


def describe_detector(detector: Any) -> dict[str, Any] | None:
    """Plain data for `build_detector`, if `detector` is one of ours."""
    if detector is None or type(detector) not in [getattr(our_encoders(), name) for name in DETECTORS]:
        return None
    return {"name": type(detector).__name__, "arguments": detector.arguments}


def build_detector(name: str, arguments: list[Any]) -> nn.Module:
    require(name in DETECTORS, f"this tianshou-ext has no detector {name}")
    return build_encoder(name, *arguments)


class Features(nn.Module):
    """Flat observations [..., O] to features [..., size].

    With images, the encoder maps them [N, C, H, W] to [N, F] and the other numbers are appended; `default`
    names ours. Without, a given `encoder` maps the numbers [N, O] to [N, F], or they pass unchanged.
    """

    def __init__(
        self, observations: ObservationPreprocessor, default: str, encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.image_shape, self.n_pixels = observations.image_shape, observations.n_pixels
        if encoder is None and self.n_pixels:
            encoder = build_encoder(default, self.image_shape)
        self.encoder = encoder
        with torch.no_grad():
            device = next((parameter.device for parameter in self.parameters()), None)
            self.size = self.eval()(torch.zeros(1, observations.size, device=device)).shape[-1]
        self.train()

    def forward(self, obs: Tensor) -> Tensor:
        if self.encoder is None:
            return obs
        rows = obs.reshape(-1, obs.shape[-1])
        if self.n_pixels:
            images = rows[:, : self.n_pixels].reshape(-1, *self.image_shape)
            features = torch.cat([self.encoder(images).flatten(1), rows[:, self.n_pixels :]], -1)
        else:
            features = self.encoder(rows)
        return features.reshape(*obs.shape[:-1], -1)
