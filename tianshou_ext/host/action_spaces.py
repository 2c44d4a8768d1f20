"""Action spaces of choices, or of several parts, as one row of numbers."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.errors import require

CHOICES = (gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)
COMPOSITE = (gym.spaces.Dict, gym.spaces.Tuple)


def column_bounds(space: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column [A], in the space's order: its lowest and highest value, and if it is a choice."""
    if isinstance(space, COMPOSITE):
        low, high, is_choice = map(np.concatenate, zip(*map(column_bounds, _parts(space)), strict=True))
        return low, high, is_choice
    if isinstance(space, CHOICES):
        return _choice_bounds(space)
    require(
        isinstance(space, gym.spaces.Box) and space.dtype.kind == "f",
        "actions must be a Box of floats, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of "
        f"those, not {space}",
    )
    return space.low.ravel(), space.high.ravel(), np.zeros(space.low.size, bool)


def _choice_bounds(space: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = 2 if isinstance(space, gym.spaces.MultiBinary) else getattr(space, "nvec", None)
    first = np.zeros(space.shape, int) + getattr(space, "start", 0)
    last = first + (space.n if counts is None else counts) - 1
    return np.ravel(first), np.ravel(last), np.ones(first.size, bool)


def flat_space(space: gym.Space) -> Any:
    """A `Dict` or `Tuple` as one `Box`, as Tianshou takes neither. Any other space stays as it is."""
    low, high, _ = column_bounds(space)
    return gym.spaces.Box(np.float32(low), np.float32(high)) if isinstance(space, COMPOSITE) else space


def from_row(space: Any, row: np.ndarray) -> Any:
    """One action of `space` from its columns [A]."""
    if not isinstance(space, COMPOSITE):
        return (
            (row.round() if isinstance(space, CHOICES) else row).astype(space.dtype).reshape(space.shape)[()]
        )
    edges = np.cumsum([_size(part) for part in _parts(space)])[:-1]
    parts = map(from_row, _parts(space), np.split(row, edges))
    return dict(zip(space, parts, strict=True)) if isinstance(space, gym.spaces.Dict) else tuple(parts)


def to_row(space: Any, action: Any) -> np.ndarray:
    """The inverse of `from_row`."""
    if not isinstance(space, COMPOSITE):
        return np.asarray(action, float).reshape(_size(space))
    given = [action[key] for key in space] if isinstance(space, gym.spaces.Dict) else action
    return np.concatenate([to_row(*pair) for pair in zip(_parts(space), given, strict=True)])


def _parts(space: Any) -> list[Any]:
    return list(space.values() if isinstance(space, gym.spaces.Dict) else space)


def _size(space: Any) -> int:
    return sum(map(_size, _parts(space))) if isinstance(space, COMPOSITE) else math.prod(space.shape)
