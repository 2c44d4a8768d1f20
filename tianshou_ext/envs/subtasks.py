"""Sub-task rewards in `info`: adding them, promoting one, and reading them back from a buffer."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.data import Batch
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.subtasks_keys import REWARD_KEY, TERMINATED_KEY
from tianshou_ext.errors import InputError, require

# A buffer fills a missing entry with zeros. This one says that a step's zeros were really given.
MARK = "sub_reward_given"

OfStep = Callable[[Any, Any, Any, float, dict[str, Any]], Any]


class SubtaskRewards(gym.Wrapper):
    """Adds sub-tasks to an environment, whose own reward stays that of the main task.

    `rewards(obs, action, obs_next, reward, info)` gives one number for each sub-task, and `terminals`, with
    the same arguments, one flag. Without it, they end when the environment does.
    """

    def __init__(self, env: gym.Env, rewards: OfStep, terminals: OfStep | None = None) -> None:
        super().__init__(env)
        self.rewards, self.terminals = rewards, terminals

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._obs = copy.deepcopy(obs)  # some environments write every observation into one array
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        step, self._obs = (self._obs, action, obs, float(reward), info), copy.deepcopy(obs)
        rewards = np.array(self.rewards(*step), np.float32)
        ends = np.array(self.terminals(*step), bool) if self.terminals else np.full(rewards.shape, terminated)
        require(rewards.ndim == 1, f"the sub-task rewards must be a list of numbers, not {rewards.shape}")
        require(
            ends.shape == rewards.shape, f"{len(rewards)} sub-task rewards came with {ends.size} terminals"
        )
        return (
            obs,
            reward,
            terminated,
            truncated,
            info | {REWARD_KEY: rewards, TERMINATED_KEY: ends, MARK: True},
        )


class SubtaskEnv(gym.Wrapper):
    """The environment with one sub-task's reward and terminal. The main task's end only truncates it."""

    def __init__(
        self, env: gym.Env, subtask: int, reward_key: str = REWARD_KEY, terminated_key: str = TERMINATED_KEY
    ) -> None:
        super().__init__(env)
        self.subtask, self.reward_key, self.terminated_key = subtask, reward_key, terminated_key

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, info = self.env.step(action)
        count = count_subtasks(info, self.reward_key)
        require(0 <= self.subtask < count, f"there is no sub-task {self.subtask}: they are 0 to {count - 1}")
        ended = bool(info[self.terminated_key][self.subtask]) if self.terminated_key in info else terminated
        info = {key: value for key, value in info.items() if key not in ("success", "is_success")}
        reward = float(info[self.reward_key][self.subtask])
        return obs, reward, ended, truncated or (terminated and not ended), info


class MarkSubtasks(VectorEnvWrapper):
    """Makes sub-task entries safe to store: rewards as floats, terminals on every step, and both marked."""

    def __init__(self, envs: BaseVectorEnv, reward_key: str, terminated_key: str) -> None:
        super().__init__(envs)
        self.reward_key, self.terminated_key, self.count = reward_key, terminated_key, 0

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        obs, rew, terminated, truncated, info = self.venv.step(action, id)
        for one, ended in zip(info, terminated, strict=True):
            if self.reward_key in one:
                count = count_subtasks(one, self.reward_key)
                self.count = self.count or count
                one[self.reward_key], one[MARK] = np.array(one[self.reward_key], np.float32), True
                one.setdefault(self.terminated_key, np.full(count, ended))
                for key in (self.reward_key, self.terminated_key):
                    require(
                        np.shape(one[key]) == (self.count,),
                        _wrong_length(key, self.count, np.shape(one[key])),
                    )
        return obs, rew, terminated, truncated, info


def first_info(env: gym.Env, key: str) -> dict[str, Any]:
    """The `info` of one random step, with its entry `key` if it has that."""
    env = CheckedEnv(env, obs_keys=(), info_keys=[key])
    env.reset(seed=0)
    return env.step(env.action_space.sample())[-1]


def count_subtasks(info: dict[str, Any], key: str) -> int:
    require(key in info, _missing(key))
    require(np.ndim(info[key]) == 1, f"info[{key!r}] must be a list of numbers, one for each sub-task")
    return len(info[key])


def read_subtasks(
    info: Batch, terminated: np.ndarray, count: int, reward_key: str, terminated_key: str
) -> tuple[np.ndarray, np.ndarray]:
    """Rewards and terminations [B, count] of stored transitions, unless the buffer may have made them up."""
    if reward_key not in info:
        raise InputError(_missing(reward_key))
    rewards = info[reward_key]
    ends = info[terminated_key] if terminated_key in info else terminated[:, None].repeat(count, 1)
    for key, entry in ((reward_key, rewards), (terminated_key, ends)):
        if entry.shape[1:] != (count,):
            raise InputError(_wrong_length(key, count, entry.shape[1:]))
    if rewards.dtype.kind != "f":
        raise InputError(
            f"info[{reward_key!r}] began as {rewards.dtype}, so the buffer rounds it: give floats"
        )
    if not (rewards.any(1) | info.get(MARK, False)).all():
        raise InputError(
            f"info[{reward_key!r}] was missing at a step, or all zeros, which a buffer cannot tell apart: "
            "give it at every step, and if the zeros are real, collect from policy.wrap(envs)"
        )
    return rewards, ends


def _missing(key: str) -> str:
    return f"info has no {key!r}, the sub-task rewards: add them with SubtaskRewards, or name their entry"


def _wrong_length(key: str, count: int, shape: tuple[int, ...]) -> str:
    return f"info[{key!r}] should hold {count} numbers, one for each sub-task, but has shape {shape}"
