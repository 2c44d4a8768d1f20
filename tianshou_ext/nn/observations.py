"""From observations as environments give them (arrays, dicts, images) to one flat tensor."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.errors import InputError, require
from tianshou_ext.host.spaces import LARGEST_BOUND
from tianshou_ext.nn.cameras import Cameras, Shape
from tianshou_ext.nn.normalizers import RunningNormalizer

COMPARED_AT_ONCE = 2**16  # numbers. Whole logs would need fresh memory, which costs more than the comparing
# A policy for several tasks reads one more part, which says which. A bare observation then needs a name too.
TASK, BARE = "task_one_hot", "observation"
GOALS = ("desired_goal", "goal")  # the names of a part that holds a goal


def leaves(tree: Any, path: str = "") -> dict[str, Any]:
    """The parts of an observation or space by path, such as "arm/joints". A bare one has the path ""."""
    if isinstance(tree, np.ndarray):
        if not (tree.dtype.hasobject and tree.size and isinstance(tree.flat[0], dict)):
            return {path: tree}
        tree = Batch(tree)  # how vector environments return dict observations
    if not isinstance(tree, Mapping | Batch):
        return {path: tree}
    parts: dict[str, Any] = {}
    for key, branch in tree.items():
        parts |= leaves(branch, f"{path}/{key}" if path else key)
    return parts


def with_task(obs: Any, task: Any) -> dict[str, Any]:
    """An observation or its space as a dict, with the part `TASK` last."""
    return {**(obs if isinstance(obs, Mapping) else {BARE: obs}), TASK: task}


def space_with_task(space: gym.Space, n_tasks: int) -> gym.Space:
    parts = with_task(space, gym.spaces.Box(0, 1, (n_tasks,), np.uint8))
    return gym.spaces.Dict(list(parts.items())) if n_tasks > 1 else space


def without_task(obs: Any) -> Any:
    """The reverse of `with_task`. Anything that has no such part stays as it is."""
    if TASK not in (parts := leaves(obs)):
        return obs
    del parts[TASK]
    return parts[BARE] if list(parts) == [BARE] else parts


def differ(a: Any, b: Any, leading: int) -> np.ndarray:
    """Whether observations differ, for each index of their `leading` axes.

    Floats are compared as float32, as `reset` and `step` do not always agree on the type. NaN equals all.
    """
    others, found = leaves(b), []
    for path, part in leaves(a).items():
        found.append(np.zeros(part.shape[:leading], bool))
        rows = max(COMPARED_AT_ONCE * len(part) // max(part.size, 1), 1)
        for first in range(0, len(part), rows):
            blocks = (whole[first : first + rows] for whole in (part, others[path]))
            x, y = (z.astype(np.float32, copy=False) if z.dtype.kind == "f" else z for z in blocks)
            places = np.unravel_index(np.flatnonzero(x != y), x.shape)  # few, so the rest is cheap
            real = (x[places] == x[places]) & (y[places] == y[places])
            found[-1][first:][tuple(axis[real] for axis in places[:leading])] = True
    return np.any(found, axis=0)


def _channels_first(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[..., *shape] to [..., C, H, W], for grey, channels-first and channels-last images and stacks."""
    if len(shape) == 2:
        return image.unsqueeze(-3)
    if shape[-1] < shape[-3] or shape[-1] <= 4:
        image = image.movedim(-1, -3)
    return image.flatten(-len(shape), -3)


def _image_shape(space: gym.spaces.Box) -> Shape:
    channels, height, width = _channels_first(torch.empty(space.shape), space.shape).shape
    return channels, height, width


def _is_pair(space: gym.Space) -> bool:
    """Whether it holds two consecutive observations, as skills may see them."""
    parts = space.spaces if isinstance(space, gym.spaces.Dict) else {}
    return parts.keys() == {"previous", "current"} and parts["previous"] == parts["current"]


def _is_image(space: gym.spaces.Box) -> bool:
    return space.dtype == np.uint8 and len(space.shape) >= 2 and sorted(space.shape)[-2] >= 8


def is_depth(shape: Sequence[int], dtype: Any) -> bool:
    """Whether one observation of this kind is a depth map: one channel of measurements, not of levels."""
    return dtype != np.uint8 and len(shape) == 3 and min(shape) == 1 and sorted(shape)[1] >= 8


def _is_camera(space: gym.spaces.Box) -> bool:
    return _is_image(space) or is_depth(space.shape, space.dtype)


def _depth_bounds(path: str, space: gym.spaces.Box) -> tuple[float, float]:
    low, high = float(space.low.min()), float(space.high.max())
    largest = np.iinfo(space.dtype.name).max if space.dtype.kind in "iu" else LARGEST_BOUND
    require(
        -largest < low < high < largest,
        f"{_name(path)} is a depth map, which is scaled by the bounds of its space: "
        f"make those the nearest and the farthest depth that matter, not {low:g} and {high:g}",
    )
    return low, high


def image_keys(space: gym.Space) -> list[str] | None:
    """The paths of the images in a dict space, if it has any."""
    boxes = {path: part for path, part in leaves(space).items() if isinstance(part, gym.spaces.Box)}
    return [path for path, part in boxes.items() if path and _is_image(part)] or None


def _name(path: str) -> str:
    return f"observation {path!r}" if path else "the observation"


def one_or_dict(parts: dict[str, Tensor]) -> Any:
    """What a user's encoder is given: a lone part as it is, or else all of them by path."""
    return next(iter(parts.values())) if len(parts) == 1 else parts


class ObservationPreprocessor(nn.Module):
    """Turns observations with any leading axes into [..., size]: the pixels, then the standardised rest.

    `keys` chooses and orders the parts of a dict (default: all, in the space's order). Images (uint8) keep
    the range 0 to 255, and `cameras` finds them again. A depth map is an image too, scaled to that range from
    the bounds of its space. Parts named in `not_images` are read as numbers. Cameras of one size count as one
    if they are `joined`.

    Once `Features` has set a `frozen_encoder`, `standardize` ends with it, and so gives its features.
    """

    depth_bounds: Tensor

    def __init__(
        self,
        space: gym.Space,
        keys: Sequence[str] | None = None,
        not_images: Container = (),
        joined: bool = False,
    ) -> None:
        super().__init__()
        available = leaves(space)
        self.spaces: dict[str, gym.spaces.Box] = {} if keys else available
        for key in keys or ():
            chosen = {path: part for path, part in available.items() if f"{path}/".startswith(f"{key}/")}
            known = ", ".join(available) or "none, as it is not a dict"
            require(chosen, f"the observation has no key {key!r}; its keys are: {known}")
            self.spaces |= chosen
        if TASK in available:  # it is always read, and comes last
            self.spaces = {path: x for path, x in self.spaces.items() if path != TASK} | {
                TASK: available[TASK]
            }
        self.n_tasks = available[TASK].shape[0] if TASK in available else 0
        for path, part in self.spaces.items():
            hint = "; leave it out with obs_keys" if path else ""
            require(isinstance(part, gym.spaces.Box), f"{_name(path)} must be a Box, not {part}{hint}")
            require(
                _is_camera(part) or len(part.shape) < 3 or sorted(part.shape)[-2] < 8,
                f"{_name(path)} looks like an image but is {part.dtype}: images must be uint8, 0 to 255",
            )
        self.images = [
            path for path, part in self.spaces.items() if _is_camera(part) and path not in not_images
        ]
        self.depths = [path for path in self.images if not _is_image(self.spaces[path])]
        if self.depths:  # saved with the weights, which mean nothing at another scale
            bounds = [_depth_bounds(path, self.spaces[path]) for path in self.depths]
            self.register_buffer("depth_bounds", torch.tensor(bounds))
        self.vectors = [path for path in self.spaces if path not in self.images]
        shapes = {path: _image_shape(self.spaces[path]) for path in self.images}
        self.cameras = Cameras.of(shapes, _is_pair(space), joined)
        self.n_pixels = self.cameras.n_pixels
        self.frozen_encoder: Callable[[Tensor], Tensor] | None = None
        self.size = sum(math.prod(part.shape) for part in self.spaces.values())
        self.standardizer = RunningNormalizer(self.n_numbers)
        first, *others = self.spaces.values()
        self.vector_shape = first.shape if len(first.shape) == 1 and not others else None

    @property
    def n_numbers(self) -> int:
        return self.size - self.n_pixels

    @property
    def goal_path(self) -> str:
        """Empty if it reads no goal."""
        return next((path for path in GOALS if path in self.spaces), "")

    @property
    def image_shape(self) -> Shape:
        """(C, H, W) of the only camera."""
        (shape,) = self.cameras.shapes
        return shape

    @property
    def keys(self) -> list[str] | None:
        return None if "" in self.spaces else list(self.spaces)

    def check_space(self, space: gym.Space) -> None:
        """Raise unless observations from `space` can be read."""
        given = leaves(space)
        if "" in given and len(self.spaces) == 1:
            given = dict.fromkeys(self.spaces, given[""])
        for path, part in self.spaces.items():
            require(path in given, f"{_name(path)} should be {part}, but is missing from {space}")
            fits = given[path].shape == part.shape
            fits = fits and (path not in self.images or _is_image(given[path]) == _is_image(part))
            require(fits, f"{_name(path)} should be {part.dtype} of shape {part.shape}, not {given[path]}")

    def select(self, obs: Any) -> dict[str, Any]:
        """The chosen parts by path, checked against their spaces. A bare array may stand for a lone key."""
        given = leaves(obs)
        if "" in given and len(self.spaces) == 1:
            given = dict.fromkeys(self.spaces, given[""])
        parts = {}
        for path, space in self.spaces.items():
            if path not in given:
                wanted, found = (", ".join(paths) or "an array" for paths in (self.spaces, given))
                raise InputError(f"observations should hold {wanted}, but hold {found}")
            part = parts[path] = given[path] if isinstance(given[path], Tensor) else np.asarray(given[path])
            if isinstance(part, np.ndarray) and part.dtype.kind not in "biuf":
                raise InputError(f"{_name(path)} must hold numbers, not {part.dtype}")
            if space.shape and part.shape[-len(space.shape) :] != space.shape:
                raise InputError(
                    f"{_name(path)} should have shape {space.shape}, but the shape given is {part.shape}"
                )
        return parts

    def completed(self, obs: Any, task: Any = None, goal: Any = None) -> Any:
        """`obs` with the parts that say what to do, as far as they are given. They replace its own."""
        told = {path: x for path, x in ((TASK, task), (self.goal_path, goal)) if x is not None}
        if not told:
            return obs
        parts, seen = leaves(obs), [path for path in self.spaces if path not in (TASK, *told)]
        return ({seen[0]: obs} if "" in parts and seen else parts) | told

    def blank(self) -> dict[str, np.ndarray]:
        """A batch of one observation of zeros."""
        return {path: np.zeros((1, *part.shape), part.dtype) for path, part in self.spaces.items()}

    def tensors(self, obs: Any) -> dict[str, Tensor]:
        """The chosen parts by path, as floats. Images are [..., C, H, W]."""
        return {path: self.tensor(path, part) for path, part in self.select(obs).items()}

    def tensor(self, path: str, part: np.ndarray | Tensor) -> Tensor:
        x = part if isinstance(part, Tensor) else torch.from_numpy(np.asarray(part, order="C"))
        x = _channels_first(x, self.spaces[path].shape) if path in self.images else x
        x = x.to(self.standardizer.mean)
        if path in self.depths:
            low, high = self.depth_bounds[self.depths.index(path)]
            return (255 * (x - low) / (high - low)).clamp(0, 255)
        return x

    def flatten(self, obs: Any) -> Tensor:
        """As `forward`, without standardising."""
        return self.join(self.tensors(obs))

    def rows(self, obs: Any) -> Any:
        """As `flatten`, for an argument of a tape: a batch of plain vectors stays the array that it is."""
        is_plain = type(obs) is np.ndarray and obs.shape[1:] == self.vector_shape and obs.dtype.kind == "f"
        return obs if is_plain else self.flatten(obs)

    def join(self, parts: dict[str, Tensor]) -> Tensor:
        """From the result of `tensors` to that of `flatten`."""
        columns = []
        for path in self.images + self.vectors:
            axes = 3 if path in self.images else len(self.spaces[path].shape)
            columns.append(parts[path].flatten(-axes) if axes else parts[path][..., None])
        return torch.cat(columns, -1) if len(columns) > 1 else columns[0]

    def update(self, flat: Tensor) -> None:
        """Fit the standardiser further, to rows from `flatten`."""
        if self.vectors:
            self.standardizer.update(flat.flatten(0, -2)[:, self.n_pixels :])

    def standardize(self, flat: Tensor) -> Tensor:
        """From the rows of `flatten` to those that the networks read."""
        if self.vectors:
            vector = self.standardizer(flat[..., self.n_pixels :])
            flat = torch.cat([flat[..., : self.n_pixels], vector], -1) if self.images else vector
        return self.frozen_encoder(flat) if self.frozen_encoder else flat

    def forward(self, obs: Any) -> Tensor:
        return self.standardize(self.flatten(obs))
