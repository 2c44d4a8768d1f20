"""A clone refined by RL, with the stock classes of Tianshou 1.2.

python examples/refine_on_tianshou_1.py [EPOCHS]
"""

import sys
from functools import partial

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainer, OffpolicyTrainer

from tianshou_ext import BCPolicy, RefinePolicy, load_episodes

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 20
make_env = partial(gym.make, TASK)
env, demonstrations = make_env(), load_episodes(drives(20))

clone = BCPolicy(observation_space=env.observation_space, action_space=env.action_space)
OfflineTrainer(clone, buffer=demonstrations, max_epoch=epochs, step_per_epoch=100, batch_size=64).run()

# These drives were recorded without rewards.
policy = RefinePolicy(clone=clone, demonstrations=demonstrations, assume_success=True)
OffpolicyTrainer(
    policy,
    train_collector=Collector(policy, DummyVectorEnv([make_env] * 8), VectorReplayBuffer(20_000, 8)),
    test_collector=Collector(policy, DummyVectorEnv([make_env] * 2)),
    episode_per_test=2,
    max_epoch=epochs,
    step_per_epoch=400,
    step_per_collect=8,
    update_per_step=0.25,
    batch_size=128,
).run()

# From here on the policy acts as its clone, unless it has proved better.
print(policy.gate(make_env, episodes=min(2 * epochs, 50)))
policy.save("refined.pt")
