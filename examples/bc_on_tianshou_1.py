"""Cloning demonstrations, with the stock classes of Tianshou 1.2.

python examples/bc_on_tianshou_1.py [EPOCHS]
"""

import sys

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainer

from tianshou_ext import Agent, BCPolicy, load_episodes

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 10
env = gym.make(TASK)

clone = BCPolicy(observation_space=env.observation_space, action_space=env.action_space, validation=0.1)
test_collector = Collector(clone, DummyVectorEnv([lambda: gym.make(TASK)] * 2))
OfflineTrainer(
    clone,
    buffer=load_episodes(drives(20)),
    test_collector=test_collector,
    episode_per_test=2,
    max_epoch=epochs,
    step_per_epoch=100,
    batch_size=256,
).run()
print("on held-out episodes:", clone.validate())

clone.save("clone.pt")
print("first action:", Agent.load("clone.pt").act(env.reset()[0]))
