"""Franka Kitchen, which notes in a CSV file the tasks that each of its episodes completed."""

import csv
from pathlib import Path
from typing import Any

import gymnasium as gym
import pandas as pd

from tianshou_ext.envs.make import make_env
from tianshou_ext.runs.config import RunConfig

ALL_TASKS = (
    "microwave",
    "kettle",
    "bottom burner",
    "top burner",
    "light switch",
    "slide cabinet",
    "hinge cabinet",
)
# No demonstration of the mixed set does all four tasks of any list.
TASKS = ("microwave", "kettle", "bottom burner", "light switch")
OTHER_TASKS = {
    "cabinets": ("microwave", "top burner", "slide cabinet", "hinge cabinet"),
    "kettle-first": ("kettle", "top burner", "light switch", "hinge cabinet"),
    "back-wall": ("bottom burner", "light switch", "slide cabinet", "hinge cabinet"),
}
STRETCH = 10_000  # environment steps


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


def task_shares(log: Path, seed: int, final_episodes: int) -> pd.DataFrame:
    """The share of episodes that did each of `TASKS`, in each `STRETCH` of training.

    For a run that does not train in the environment, it is that of its final episodes, at 0 steps.
    """
    episodes, config = pd.read_csv(log, names=["seed", "steps", "tasks"]), RunConfig(seed=seed)
    done = pd.DataFrame({task: episodes.tasks.fillna("").str.contains(task) for task in TASKS})
    training = ~episodes.seed.between(config.eval_seed, config.final_seed + final_episodes)
    if not training.any():
        return done[:final_episodes].groupby(lambda _: 0).mean().reset_index(names="env_steps")
    ends = -(-episodes.steps[training].cumsum() // STRETCH) * STRETCH
    return done[training].groupby(ends).mean().reset_index(names="env_steps")
