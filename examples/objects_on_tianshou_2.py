"""OCARL on Hunter: find the objects in random play, learn two skills apart, and test them together.

python examples/objects_on_tianshou_2.py [EPOCHS]
"""

import sys
from functools import partial

import gymnasium as gym
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OnPolicyTrainerParams

from tianshou_ext import OCARLPolicy, discover_objects

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
hunter = partial(gym.make, "TianshouExt/Hunter-v0")
env = hunter()

detector = discover_objects(env, steps=3000, updates=100)
print("categories found:", detector.n_categories)

policy = OCARLPolicy(
    observation_space=env.observation_space,
    action_space=env.action_space,
    detector=detector,
    gamma=0.9,
    ent_coef=0.05,  # as in the preset `hunter`
)
policy.run_training(
    OnPolicyTrainerParams(
        training_collector=Collector(policy, DummyVectorEnv([hunter] * 32), VectorReplayBuffer(1024, 32)),
        test_collector=Collector(policy, DummyVectorEnv([partial(hunter, spawn="Z4C4")] * 8)),
        test_step_num_episodes=8,
        max_epochs=epochs,
        epoch_num_steps=2048,
        collection_step_num_env_steps=1024,
        update_step_num_repetitions=2,
        batch_size=128,
    )
)
policy.save("ocarl.pt")
