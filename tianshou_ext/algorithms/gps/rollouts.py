"""Making rollouts and reading them back: their smooth noise, and their place in a buffer."""

from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from tianshou.data import Batch

from tianshou_ext.envs.conditions import CONDITION, TIME
from tianshou_ext.errors import InputError, require

NO_WRAPPER = "MDGPS trains in environments wrapped as Conditions(env, conditions), and these are not"


def smooth(white: np.ndarray, width: float) -> np.ndarray:
    """Noise [T, dU] smoothed over time by a Gaussian of standard deviation `width`, at unit variance."""
    noise = gaussian_filter1d(white, width, axis=0) if width else white
    return noise / noise.std(0)


@lru_cache(maxsize=1024)
def rollout_noise(seed: int, shape: tuple[int, int], width: float) -> np.ndarray:
    """A rollout's state is this seed, not the noise: a buffer stores the state with every transition."""
    return smooth(np.random.default_rng(seed).standard_normal(shape), width)


def condition_and_step(
    info: Batch, n_conditions: int, horizon: int, finished: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each transition's condition and step. The `info` of a step that is `finished` counts that step too."""
    require(CONDITION in info and TIME in info, NO_WRAPPER)
    condition, t = info[CONDITION], info[TIME] - finished
    require(condition.max() < n_conditions, f"the environments have more than {n_conditions} conditions")
    require(t.max() < horizon, f"an episode ran past the horizon of {horizon} steps: all must last that long")
    return condition, t


def rollout_indices(batch: Batch, n_conditions: int, horizon: int) -> np.ndarray:
    """The batch's indices as [M, T, N]: by condition, step and rollout. It must hold whole rollouts alone."""
    condition, t = condition_and_step(batch.info, n_conditions, horizon, finished=1)
    early = batch.done & (t < horizon - 1)
    if early.any():
        row = early.argmax()
        raise InputError(
            f"an episode of condition {condition[row]} ended after {t[row] + 1} of {horizon} steps: "
            "MDGPS needs episodes of one length, so switch early termination off"
        )
    require(
        len(t) % horizon == 0 and (t.reshape(-1, horizon) == np.arange(horizon)).all(),
        f"the buffer must hold whole episodes of {horizon} steps: collect a multiple in each environment",
    )
    counts = np.bincount(condition[::horizon], minlength=n_conditions)
    require(
        counts.min() == counts.max() >= 2,
        f"every condition needs the same number of rollouts, 2 or more, but they have {counts.tolist()}",
    )
    return np.argsort(condition, kind="stable").reshape(n_conditions, -1, horizon).swapaxes(1, 2)
