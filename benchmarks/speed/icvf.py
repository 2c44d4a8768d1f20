"""ICVF's update, at the default size and at the original's."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from benchmarks.speed.sac import beside_torch
from benchmarks.speed.timing import Row
from tianshou_ext import ICVFPolicy, load_episodes
from tianshou_ext.config.merging import policy_options

N_OBS, BATCH = 29, 256


def measure() -> Iterator[Row]:
    walks = {"obs": np.random.default_rng(0).normal(size=(100_000, N_OBS)).astype(np.float32)}
    for job, options in {
        "`icvf` update": {},
        "the same at the paper's size": policy_options("icvf", "paper"),
    }.items():
        policy = ICVFPolicy(observation_space=gym.spaces.Box(-9, 9, (N_OBS,)), **options)
        yield beside_torch(
            job, policy, policy.process_buffer(load_episodes(walks, episode_length=1000)), BATCH
        )
