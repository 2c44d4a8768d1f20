"""Reacher with the distance to the target split by axis."""

import gymnasium as gym

from tianshou_ext import SubtaskEnv, SubtaskRewards


def make(subtask: int | None = None) -> gym.Env:
    """With `subtask`, the environment of that axis alone."""
    env = SubtaskRewards(gym.make("Reacher-v5"), lambda _, act, obs, *__: -abs(obs[8:10]) - act @ act)
    return env if subtask is None else SubtaskEnv(env, subtask)
