"""ICVF's update at the original's size, as a share of the machine's matrix-product rate on one thread."""

import gymnasium as gym
import numpy as np

from benchmarks.speed.timing import Row, race
from tianshou_ext import ICVFPolicy, load_episodes
from tianshou_ext.config.merging import policy_options

N_OBS, BATCH = 29, 256


def measure() -> list[Row]:
    rng = np.random.default_rng(0)
    policy = ICVFPolicy(observation_space=gym.spaces.Box(-9, 9, (N_OBS,)), **policy_options("icvf", "paper"))
    walks = {"obs": rng.normal(size=(100_000, N_OBS)).astype(np.float32)}
    buffer = policy.process_buffer(load_episodes(walks, episode_length=1000))
    policy.is_within_training_step = True
    return race(
        {"ICVF update, at the paper's size": lambda: policy.update(sample_size=BATCH, buffer=buffer)}, {}
    )
