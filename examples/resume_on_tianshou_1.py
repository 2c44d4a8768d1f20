"""A script that can be stopped at any moment: run it again, and it goes on from its last epoch.

python examples/resume_on_tianshou_1.py [EPOCHS]
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffpolicyTrainer

from tianshou_ext import SACPolicy, resumable

epochs, seed = int(sys.argv[1]) if len(sys.argv) > 1 else 20, 0
np.random.seed(seed)
torch.manual_seed(seed)

env = gym.make("Pendulum-v1")
policy = SACPolicy(observation_space=env.observation_space, action_space=env.action_space)
train_envs, test_envs = (DummyVectorEnv([lambda: gym.make("Pendulum-v1")] * 4) for _ in range(2))
collector = Collector(policy, train_envs, VectorReplayBuffer(100_000, 4))

with resumable("pendulum", policy, collector, config={"seed": seed}) as run:
    if run.epoch == 0:  # a restored replay needs no warm-up
        collector.collect(n_step=500, random=True, reset_before_collect=True)
    if run.epoch < epochs:  # or this trainer would make one more
        OffpolicyTrainer(
            policy,
            train_collector=collector,
            test_collector=Collector(policy, test_envs),
            episode_per_test=4,
            max_epoch=epochs,
            step_per_epoch=400,
            step_per_collect=4,
            batch_size=128,
            **run.callbacks(),
        ).run()
