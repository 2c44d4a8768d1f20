"""TD-MPC on Pendulum, with prioritised replay and the stock classes of Tianshou 2.x.

python examples/tdmpc_on_tianshou_2.py [EPOCHS]
"""

import sys

import gymnasium as gym
from tianshou.data import Collector, PrioritizedVectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams

from tianshou_ext import Agent, TDMPCPolicy

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 15
env = gym.make("Pendulum-v1")

policy = TDMPCPolicy(observation_space=env.observation_space, action_space=env.action_space)
buffer = PrioritizedVectorReplayBuffer(100_000, 4, alpha=0.6, beta=0.4)
collector = Collector(policy, DummyVectorEnv([lambda: gym.make("Pendulum-v1")] * 4), buffer)
collector.collect(n_step=800, reset_before_collect=True)  # random, as nothing has been learned yet
policy.run_training(
    OffPolicyTrainerParams(
        training_collector=collector,
        test_collector=Collector(policy, DummyVectorEnv([lambda: gym.make("Pendulum-v1")] * 4)),
        test_step_num_episodes=4,
        max_epochs=epochs,
        epoch_num_steps=100,
        collection_step_num_env_steps=4,
        batch_size=128,
    )
)

policy.save("tdmpc.pt")
agent = Agent.load("tdmpc.pt")
print("first action:", agent.act(env.reset()[0]))
