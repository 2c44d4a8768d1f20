"""Windows of consecutive steps from any Tianshou replay buffer."""

from typing import Any, NamedTuple

import numpy as np
from tianshou.data import ReplayBuffer

from tianshou_ext.envs.skills import SKILL_STEPS
from tianshou_ext.errors import require
from tianshou_ext.nn.observations import differ


class Windows(NamedTuple):
    """H steps from each of B transitions. All are [H, B, ...] but `obs_next`, which is [H·B, ...]."""

    act: np.ndarray
    rew: np.ndarray
    terminated: np.ndarray
    obs_next: Any
    valid: np.ndarray
    info: dict[str, np.ndarray]  # only the steps that each skill took, if the buffer has them


def replay_windows(buffer: ReplayBuffer, starts: np.ndarray, horizon: int) -> Windows:
    """A window stops at its episode's end, at the buffer's write position and at a reset that left no flag.

    Its later steps are padding, where `valid` is False.
    """
    require(
        not buffer.options["ignore_obs_next"],
        "TD-MPC needs each episode's final observation: make the buffer without ignore_obs_next",
    )
    steps = [starts]
    for _ in range(horizon - 1):
        steps.append(buffer.next(steps[-1]))
    rows = np.stack(steps)
    valid = np.ones(rows.shape, bool)
    valid[1:] = rows[1:] != rows[:-1]
    # A trainer resets its collector when it starts, and so joins a warm-up's open episodes to the next.
    valid[1:] &= ~differ(buffer.obs_next[rows[:-1]], buffer.obs[rows[1:]], leading=2)
    return Windows(
        buffer.act[rows],
        buffer.rew[rows],
        buffer.terminated[rows],
        buffer.get(rows.ravel(), "obs_next"),
        np.logical_and.accumulate(valid),
        {SKILL_STEPS: buffer.info[SKILL_STEPS][rows]} if SKILL_STEPS in getattr(buffer, "info", ()) else {},
    )
