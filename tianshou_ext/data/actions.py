"""Recorded actions against an action space, as arrays: one [T, ...] for each episode."""

import math
import warnings

import gymnasium as gym
import numpy as np

from tianshou_ext.errors import require


def check_shape(actions: list[np.ndarray], space: gym.spaces.Box) -> None:
    shape = actions[0].shape[1:]
    require(
        shape == space.shape or (len(shape) <= 1 and math.prod(shape) == space.low.size),
        f"the data does not fit the environment: its actions have shape {shape}, not {space.shape}",
    )


def scale_to_unit(actions: list[np.ndarray], units: str | None, space: gym.spaces.Box) -> list[np.ndarray]:
    """Flat float32 actions, scaled from the bounds of `space` to [-1, 1] and clipped."""
    low, high = space.low.ravel(), space.high.ravel()
    require(
        units or ((low == -1).all() and (high == 1).all()),
        "this format may hold actions in [-1, 1] or in the environment's units, and does not say which: "
        "pass action_units='unit' or action_units='env'",
    )
    actions = [act.reshape(len(act), low.size).astype(np.float32) for act in actions]
    if units == "env":
        half_range = np.where(high > low, (high - low) / 2, 1)
        actions = [((act - (low + high) / 2) / half_range).astype(np.float32) for act in actions]
    outside = (np.abs(np.concatenate(actions)) > 1.001).mean(0)
    worst = outside.argmax()
    finding = (
        f"{outside[worst]:.1%} of the data's values of action {worst} lie outside the environment's bounds "
        f"[{low[worst]:g}, {high[worst]:g}]"
    )
    require(outside[worst] <= 0.25, f"{finding}: rescale them, or clip them if the environment does")
    if outside[worst]:
        warnings.warn(f"{finding} and are clipped", stacklevel=2)
    return [act.clip(-1, 1) for act in actions]
