"""Logs without actions shape the rewards of Tianshou 2.x's own SAC.

python examples/icvf_on_tianshou_2.py [EPOCHS]
"""

import sys

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.algorithm.modelfree.sac import SAC, SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainerParams, OffPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

from tianshou_ext import (
    FeatureVectorEnv,
    GoalPotential,
    ICVFPolicy,
    ShapedCollector,
    UniformVectorReplayBuffer,
    load_episodes,
    plot_value,
)

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 15
env = gym.make(TASK)

logs = load_episodes([{"obs": drive["obs"]} for drive in drives(40)])
icvf = ICVFPolicy(observation_space=env.observation_space, stride=10)
icvf.run_training(OfflineTrainerParams(buffer=logs, max_epochs=epochs, epoch_num_steps=150, batch_size=256))

flag = logs[0].obs[-1]
plot_value(icvf, logs, flag, "value.png")
print("steps from the start to the flag:", icvf.distance(logs[0].obs[0], flag))

# The learner sees the observation followed by frozen features, and the potential reads the first part.
train_envs, test_envs = (FeatureVectorEnv(DummyVectorEnv([lambda: gym.make(TASK)] * 4), icvf) for _ in "ab")
to_flag = GoalPotential(icvf, flag, scale=100.0)  # the task pays 100

shape, hidden, adam = train_envs.observation_space[0].shape, [64, 64], AdamOptimizerFactory(lr=1e-3)
actor = ContinuousActorProbabilistic(
    preprocess_net=Net(state_shape=shape, hidden_sizes=hidden), action_shape=1, unbounded=True
)
critic = ContinuousCritic(
    preprocess_net=Net(state_shape=shape, action_shape=1, hidden_sizes=hidden, concat=True)
)
policy = SACPolicy(actor=actor, action_space=env.action_space)
sac = SAC(policy=policy, policy_optim=adam, critic=critic, critic_optim=adam, alpha=0.05)

buffer = UniformVectorReplayBuffer(100_000, 4)
collector = ShapedCollector(sac, train_envs, buffer, potential=lambda obs, info: to_flag(obs[:, :2], info))
sac.run_training(
    OffPolicyTrainerParams(
        training_collector=collector,
        test_collector=Collector(sac, test_envs),
        test_step_num_episodes=4,
        max_epochs=epochs,
        epoch_num_steps=1000,
        collection_step_num_env_steps=4,
        update_step_num_gradient_steps_per_sample=0.25,
        batch_size=128,
    )
)
