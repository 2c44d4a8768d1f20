"""A clone refined by RL, with the stock classes of Tianshou 2.x.

python examples/refine_on_tianshou_2.py [EPOCHS]
"""

import sys
from functools import partial

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainerParams, OffPolicyTrainerParams

from tianshou_ext import BCPolicy, RefinePolicy, load_episodes

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 20
make_env = partial(gym.make, TASK)
env, demonstrations = make_env(), load_episodes(drives(20))

clone = BCPolicy(observation_space=env.observation_space, action_space=env.action_space)
clone.run_training(OfflineTrainerParams(buffer=demonstrations, max_epochs=epochs, epoch_num_steps=100))

# These drives were recorded without rewards.
policy = RefinePolicy(clone=clone, demonstrations=demonstrations, assume_success=True)
policy.run_training(
    OffPolicyTrainerParams(
        training_collector=Collector(policy, DummyVectorEnv([make_env] * 8), VectorReplayBuffer(20_000, 8)),
        test_collector=Collector(policy, DummyVectorEnv([make_env] * 2)),
        test_step_num_episodes=2,
        max_epochs=epochs,
        epoch_num_steps=400,
        collection_step_num_env_steps=8,
        update_step_num_gradient_steps_per_sample=0.25,
        batch_size=128,
    )
)

# From here on the policy acts as its clone, unless it has proved better.
print(policy.gate(make_env, episodes=min(2 * epochs, 50)))
policy.save("refined.pt")
