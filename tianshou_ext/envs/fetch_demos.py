"""Demonstrations of Gymnasium-Robotics' pick-and-place task, by a scripted controller with noise."""

import io
from collections.abc import Callable, Sequence
from contextlib import closing, redirect_stderr
from itertools import chain, count
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.episode import Episode, Episodes
from tianshou_ext.envs.make import make_env
from tianshou_ext.errors import import_extra

GAIN, NOISE = 10, 0.1
OPEN, CLOSE = 1, -1


def fetch_id() -> str:
    """The newest version of the task that is installed."""
    with redirect_stderr(io.StringIO()):  # it prints a notice about unrelated tasks
        import_extra("gymnasium_robotics", "robotics")
    return max(name for name in gym.registry if name.startswith("FetchPickAndPlace-v"))


def scripted_action(obs: dict[str, np.ndarray]) -> np.ndarray:
    """Move above the block, go down to it, close the fingers, and carry it to the goal."""
    to_block, opening = obs["observation"][6:9], obs["observation"][9:11].sum()
    if np.linalg.norm(to_block[:2]) > 0.02:
        return np.append(GAIN * (to_block + np.array([0, 0, 0.05])), OPEN)
    if opening > 0.06 and np.linalg.norm(to_block) > 0.015:
        return np.append(GAIN * to_block, OPEN)
    if opening > 0.055:
        return np.append(GAIN * to_block, CLOSE)
    return np.append(GAIN * (obs["desired_goal"] - obs["achieved_goal"]), CLOSE)


def demonstrate(
    seed: int, episodes: int = 30, where: Callable[[Any], bool] = lambda obs: True, starts: Sequence[int] = ()
) -> Episodes:
    """Episodes from the seeds `starts` and then from random ones, `where` the first observation suits.

    Any that fail are kept.
    """
    rng, recorded = np.random.default_rng(seed), list[Episode]()
    seeds = chain(starts, (int(rng.integers(2**31)) for _ in count()))
    with closing(make_env(fetch_id())) as env:
        while len(recorded) < episodes:
            observations, act, rew, done = [env.reset(seed=next(seeds))[0]], [], [], False
            if not where(observations[0]):
                continue
            while not done:
                intended = scripted_action(observations[-1]).clip(-1, 1)
                act.append((intended + rng.normal(0, NOISE, 4)).clip(-1, 1))
                obs, reward, _, done, _ = env.step(act[-1])
                observations.append(obs)
                rew.append(reward)
            parts = {key: np.array([obs[key] for obs in observations]) for key in observations[0]}
            recorded.append(Episode(parts, np.array(act), np.array(rew)))
    return Episodes(recorded)
