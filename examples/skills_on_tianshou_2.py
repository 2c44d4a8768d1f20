"""Demonstrations to skills, then SAC over them, with the stock classes of Tianshou 2.x.

python examples/skills_on_tianshou_2.py [EPOCHS]
"""

import sys

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainerParams, OffPolicyTrainerParams

from tianshou_ext import Agent, SkillPriorSACPolicy, SkillVAEPolicy, SkillVectorEnv, load_episodes

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 15
env = gym.make(TASK)

skills = SkillVAEPolicy(observation_space=env.observation_space, action_space=env.action_space)
demonstrations = load_episodes(drives(40))
skills.run_training(OfflineTrainerParams(buffer=demonstrations, max_epochs=epochs, epoch_num_steps=100))

policy = SkillPriorSACPolicy(skills=skills)
train_envs = SkillVectorEnv(DummyVectorEnv([lambda: gym.make(TASK)] * 8), skills)
test_envs = SkillVectorEnv(DummyVectorEnv([lambda: gym.make(TASK)] * 8), skills)
policy.run_training(
    OffPolicyTrainerParams(
        training_collector=Collector(policy, train_envs, VectorReplayBuffer(100_000, 8)),
        test_collector=Collector(policy, test_envs),
        test_step_num_episodes=8,
        max_epochs=epochs,
        epoch_num_steps=200,  # skills, each of 10 environment steps
        collection_step_num_env_steps=8,
        update_step_num_gradient_steps_per_sample=0.5,
        batch_size=128,
    )
)

policy.save("skill_sac.pt")
agent = Agent.load("skill_sac.pt")
print("first action:", agent.act(env.reset()[0]))
