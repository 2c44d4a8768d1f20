"""One of the pusher's sub-tasks as a task of its own."""

import gymnasium as gym

from tianshou_ext import SubtaskEnv


def make(subtask: int) -> gym.Env:
    return SubtaskEnv(gym.make("TianshouExt/Pusher-v0", disable_env_checker=True), subtask)
