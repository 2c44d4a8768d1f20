"""Demonstrations to skills, then SAC over them, with the stock classes of Tianshou 1.2.

python examples/skills_on_tianshou_1.py [EPOCHS]
"""

import sys

import gymnasium as gym
from mountain_car import TASK, drives
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OfflineTrainer, OffpolicyTrainer

from tianshou_ext import Agent, SkillPriorSACPolicy, SkillVAEPolicy, SkillVectorEnv, load_episodes

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 15
env = gym.make(TASK)

skills = SkillVAEPolicy(observation_space=env.observation_space, action_space=env.action_space)
demonstrations = load_episodes(drives(40))
OfflineTrainer(skills, buffer=demonstrations, max_epoch=epochs, step_per_epoch=100, batch_size=64).run()

policy = SkillPriorSACPolicy(skills=skills)
train_envs = SkillVectorEnv(DummyVectorEnv([lambda: gym.make(TASK)] * 8), skills)
test_envs = SkillVectorEnv(DummyVectorEnv([lambda: gym.make(TASK)] * 8), skills)
OffpolicyTrainer(
    policy,
    train_collector=Collector(policy, train_envs, VectorReplayBuffer(100_000, 8)),
    test_collector=Collector(policy, test_envs),
    episode_per_test=8,
    max_epoch=epochs,
    step_per_epoch=200,  # skills, each of 10 environment steps
    step_per_collect=8,
    update_per_step=0.5,
    batch_size=128,
).run()

policy.save("skill_sac.pt")
agent = Agent.load("skill_sac.pt")
print("first action:", agent.act(env.reset()[0]))
