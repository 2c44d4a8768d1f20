"""Cloning demonstrations, with the stock classes of Tianshou 2.x.

python examples/bc_on_tianshou_2.py [EPOCHS]
"""

import sys

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainerParams

from tianshou_ext import Agent, BCPolicy, load_episodes

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 10
env = gym.make(TASK)

clone = BCPolicy(observation_space=env.observation_space, action_space=env.action_space, validation=0.1)
test_collector = Collector(clone, DummyVectorEnv([lambda: gym.make(TASK)] * 2))
clone.run_training(
    OfflineTrainerParams(
        buffer=load_episodes(drives(20)),
        test_collector=test_collector,
        test_step_num_episodes=2,
        max_epochs=epochs,
        epoch_num_steps=100,
        batch_size=256,
    )
)
print("on held-out episodes:", clone.validate())

clone.save("clone.pt")
print("first action:", Agent.load("clone.pt").act(env.reset()[0]))
