"""Reading a space from a vector environment."""

import gymnasium as gym
from tianshou.env import BaseVectorEnv, VectorEnvWrapper


def action_space_of(envs: BaseVectorEnv) -> gym.Space:
    """The first environment's action space. `DummyVectorEnv` of 2.x would ignore Gymnasium wrappers."""
    while isinstance(envs, VectorEnvWrapper):
        envs = envs.venv
    env = getattr(envs.workers[0], "env", None)
    return env.action_space if isinstance(env, gym.Env) else envs.action_space[0]
