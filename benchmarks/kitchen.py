"""Franka Kitchen, which notes in a CSV file the tasks that each of its episodes completed."""

import csv
from pathlib import Path
from typing import Any

import gymnasium as gym

from tianshou_ext.envs.make import make_env


class TaskLog(gym.Wrapper):
    """A row is an episode's seed, its length and its tasks. The seed tells training from evaluation."""

    def __init__(self, env: gym.Env, log: Path) -> None:
        super().__init__(env)
        self.log, self.steps = log, 0
        self.episode_seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.episode_seed, self.steps = seed, 0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        obs, rew, terminated, truncated, info = super().step(action)
        self.steps += 1
        if terminated or truncated:
            with self.log.open("a", newline="") as file:
                tasks = "+".join(info["episode_task_completions"])
                csv.writer(file).writerow([self.episode_seed, self.steps, tasks])
        return obs, rew, terminated, truncated, info


def make(tasks: list[str], log: str) -> gym.Env:
    return TaskLog(make_env("FrankaKitchen-v1", {"tasks_to_complete": tasks}), Path(log))
