"""Recorded actions against an action space, as arrays: one [T, ...] for each episode."""

import math
import warnings
from typing import Literal

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.outliers import filled_forward, wild_readings
from tianshou_ext.errors import require

OutOfBounds = Literal["clip", "rescale"]
# What is clipped without being asked for.
MOST_CLIPPED = 0.25  # the share of a dimension's values
FARTHEST_CLIPPED = 1.25  # where the bounds are ±1


def check_shape(actions: list[np.ndarray], space: gym.spaces.Box) -> None:
    shape = actions[0].shape[1:]
    require(
        shape == space.shape or (len(shape) <= 1 and math.prod(shape) == space.low.size),
        f"the data does not fit the environment: its actions have shape {shape}, not {space.shape}",
    )


def scale_to_unit(
    actions: list[np.ndarray], units: str | None, space: gym.spaces.Box, out_of_bounds: OutOfBounds | None
) -> list[np.ndarray]:
    """Flat float32 actions, scaled from the bounds of `space` to [-1, 1] and clipped.

    To rescale a dimension that leaves its bounds is to scale it from the data's own range instead.
    """
    low, high = space.low.ravel(), space.high.ravel()
    require(
        units or ((low == -1).all() and (high == 1).all()),
        "this format may hold actions in [-1, 1] or in the environment's units, and does not say which: "
        "pass action_units='unit' or action_units='env'",
    )
    act = np.concatenate([one.reshape(len(one), low.size) for one in actions]).astype(np.float32)
    if units != "env":
        low, high = -np.ones_like(low), np.ones_like(high)
    scaled = _from_range(act, low, high)
    shares = (np.abs(scaled) > 1.001).mean(0)
    if out_of_bounds == "rescale":
        chosen = (shares > 0) & (act.max(0) > act.min(0))
        scaled[:, chosen] = _from_range(act, act.min(0), act.max(0))[:, chosen]
    elif out_of_bounds is None and shares.any():
        wild = wild_readings(scaled, list(map(len, actions))) & (np.abs(scaled) > 1)
        scaled = filled_forward(scaled, wild)
        finding = "the data's actions lie outside the environment's bounds: " + ", ".join(
            f"{shares[i]:.1%} of action {i} outside [{low[i]:g}, {high[i]:g}]" for i in np.flatnonzero(shares)
        )
        finding += f", by up to {np.maximum(act - high, low - act).max():.3g}"
        choices = "--out-of-bounds clip if the environment clips them too, or --out-of-bounds rescale"
        if units == "unit":
            choices = f"--action-units env if they are in the environment's units, {choices}"
        is_slight = shares.max() <= MOST_CLIPPED and np.abs(scaled).max() <= FARTHEST_CLIPPED
        require(is_slight, f"{finding}. Pass {choices}")
        done = "are clipped" + (
            f", or in {wild.sum()} wild cases replaced by the one before" if wild.any() else ""
        )
        warnings.warn(f"{finding}. They {done}: to choose, pass {choices}", stacklevel=2)
    return np.split(scaled.clip(-1, 1), np.cumsum([len(one) for one in actions])[:-1])


def _from_range(act: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    half_range = np.where(high > low, (high - low) / 2, 1)
    return ((act - (low + high) / 2) / half_range).astype(np.float32)
