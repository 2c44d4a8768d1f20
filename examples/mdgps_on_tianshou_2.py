"""MDGPS on Reacher, from a cost function and twelve targets.

python examples/mdgps_on_tianshou_2.py [EPOCHS]
"""

import sys

import gymnasium as gym
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OnPolicyTrainerParams

from tianshou_ext import Conditions, MDGPSPolicy, condition_report

TRAIN, TEST, ROLLOUTS, HORIZON = range(12), range(100, 110), 4, 50
ROWS = len(TRAIN) * ROLLOUTS * HORIZON


def cost(x, u, t):
    return (x[8:10].square().sum() + 1e-4).sqrt() + u.square().sum()


def reacher(conditions):
    return Conditions(gym.make("Reacher-v5"), conditions)


epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 10
env = gym.make("Reacher-v5")

policy = MDGPSPolicy(
    observation_space=env.observation_space,
    action_space=env.action_space,
    cost=cost,
    n_conditions=len(TRAIN),
    episode_length=HORIZON,
    fit_updates=1000,
)
envs = DummyVectorEnv([lambda: reacher(TRAIN)] * ROLLOUTS)  # each plays every condition once
policy.run_training(
    OnPolicyTrainerParams(
        training_collector=Collector(policy, envs, VectorReplayBuffer(ROWS, ROLLOUTS)),
        test_collector=Collector(policy, DummyVectorEnv([lambda: reacher(TEST)])),
        test_step_num_episodes=len(TEST),
        max_epochs=epochs,
        epoch_num_steps=ROWS,
        collection_step_num_env_steps=ROWS,
        batch_size=64,
    )
)
policy.save("mdgps.pt")
print(condition_report(policy, env, TRAIN, TEST))
