"""A limit on how far each action may be from the one before it."""

from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.envs.info import RESTING_ACTION, TAKEN_ACTION, reported_action
from tianshou_ext.errors import require
from tianshou_ext.host.spaces import action_space_of, env_ids


def largest_changes(max_action_change: float | list[float], space: Any) -> np.ndarray:
    """The option as an array of an action's shape."""
    require(isinstance(space, gym.spaces.Box), f"max_action_change needs continuous actions, not {space}")
    size, given = space.low.size, np.size(max_action_change)
    require(
        given in (1, size), f"max_action_change needs one number, or {size}, one for each action; not {given}"
    )
    return np.resize(max_action_change, space.shape).astype(np.float32)


def within_reach(act: Any, previous: Any, changes: Any) -> Any:
    """`act`, moved to within `changes` of `previous` unless that is None. It takes arrays or tensors."""
    return act if previous is None else act.clip(previous - changes, previous + changes)


class LimitedVectorEnv(VectorEnvWrapper):
    """Keeps each action within `changes` of the one before, and gives the result as `info["taken_action"]`.

    Before an episode's first action comes `info["resting_action"]` of `reset`, if there is one. An
    environment that takes another action than it is sent, such as a person's, reports that as taken.
    """

    def __init__(self, envs: BaseVectorEnv, changes: np.ndarray) -> None:
        super().__init__(envs)
        self._changes, self._space = changes, action_space_of(envs)
        self._previous: list[Any] = [None] * len(envs)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        obs, infos = self.venv.reset(env_id, **kwargs)
        for i, info in zip(env_ids(self, env_id), infos, strict=True):
            self._previous[i] = reported_action(info, RESTING_ACTION, self._space)
            info.pop(RESTING_ACTION, None)  # a buffer needs the same entries at every step
        return obs, infos

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        ids = env_ids(self, id)
        sent = np.array(action)
        for row, i in enumerate(ids):
            sent[row] = within_reach(sent[row], self._previous[i], self._changes)
        *result, infos = self.venv.step(sent.copy(), id)
        for i, act, info in zip(ids, sent, infos, strict=True):
            self._previous[i] = info.setdefault(TAKEN_ACTION, act)
        return *result, infos
