"""HIU-SAC on Reacher: one stream of experience teaches the arm to reach in x, in y, and in both.

python examples/hiu_on_tianshou_2.py [EPOCHS]
"""

import sys

import gymnasium as gym
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams

from tianshou_ext import HIUSACPolicy, SubtaskEnv, SubtaskRewards


def by_axis(obs, action, obs_next, reward, info):
    """The fingertip's distance to the target along each axis, and the whole cost of the action."""
    return -abs(obs_next[8:10]) - action @ action


def reacher():
    return SubtaskRewards(gym.make("Reacher-v5"), by_axis)


epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 50
env = reacher()

policy = HIUSACPolicy(
    observation_space=env.observation_space, action_space=env.action_space, n_subtasks=2, gamma=0.95
)
collector = Collector(policy, DummyVectorEnv([reacher] * 4), VectorReplayBuffer(100_000, 4))
collector.collect(n_step=400, random=True, reset_before_collect=True)
policy.run_training(
    OffPolicyTrainerParams(
        training_collector=collector,
        test_collector=Collector(policy, DummyVectorEnv([reacher] * 4)),
        test_step_num_episodes=4,
        max_epochs=epochs,
        epoch_num_steps=200,
        collection_step_num_env_steps=4,
        batch_size=128,
    )
)
policy.save("hiu.pt")

for axis in range(2):
    alone = Collector(policy.head(axis), DummyVectorEnv([lambda axis=axis: SubtaskEnv(reacher(), axis)] * 4))
    print(f"head {axis}: return {alone.collect(n_episode=8, reset_before_collect=True).returns.mean():.1f}")
