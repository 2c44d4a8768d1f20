"""Episodes that start, in turn, from each of a few fixed states."""

import pickle
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.errors import require

CONDITION, TIME = "condition", "condition_step"
SEEDS_TRIED = 100  # enough to meet each of a dozen equally likely starts


class Conditions(gym.Wrapper):
    """Cycles through `conditions`, and says in `info` which is running and how many steps it has taken.

    A condition is a seed, a dict of arguments for `reset`, or a function that resets the environment it is
    given and returns (obs, info). It fixes the start alone: what is random after that stays random. Only a
    finished episode moves the cycle on, so a collector's extra resets do no harm.
    """

    def __init__(self, env: gym.Env, conditions: Sequence[Any]) -> None:
        super().__init__(env)
        self.conditions = [{"seed": int(c)} if isinstance(c, int | np.integer) else c for c in conditions]
        require(
            self.conditions and all(isinstance(one, dict) or callable(one) for one in self.conditions),
            "conditions must be a list of seeds, dicts of reset arguments or functions, and not empty",
        )
        self._next, self._generator = 0, np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        require(not options, "reset options belong in the conditions")
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        start, self._running, self._t = self.conditions[self._next], self._next, 0
        obs, info = start(self.env) if callable(start) else self.env.reset(**start)
        self.unwrapped.np_random = np.random.default_rng(self._generator.integers(2**62))
        return obs, info | {CONDITION: self._running, TIME: 0}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._t += 1
        if terminated or truncated:
            self._next = (self._running + 1) % len(self.conditions)
        return obs, reward, terminated, truncated, info | {CONDITION: self._running, TIME: self._t}


def distinct_starts(env: gym.Env, first_seed: int, count: int) -> list[int]:
    """`count` seeds from `first_seed` on whose first observations all differ, or fewer if it has no more."""
    seeds: dict[bytes, int] = {}
    for seed in range(first_seed, first_seed + max(count, SEEDS_TRIED)):
        seeds.setdefault(pickle.dumps(env.reset(seed=seed)[0]), seed)
        if len(seeds) == count:
            break
    return list(seeds.values())
