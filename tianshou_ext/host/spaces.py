"""What our wrappers ask of a vector environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper


def action_space_of(envs: BaseVectorEnv) -> gym.Space:
    """The first environment's action space. `DummyVectorEnv` of 2.x would ignore Gymnasium wrappers."""
    while isinstance(envs, VectorEnvWrapper):
        envs = envs.venv
    env = getattr(envs.workers[0], "env", None)
    return env.action_space if isinstance(env, gym.Env) else envs.action_space[0]


def env_ids(envs: BaseVectorEnv, chosen: Any) -> np.ndarray:
    """The ids that `reset` or `step` was given: None for all, one, or several."""
    return np.arange(len(envs)) if chosen is None else np.atleast_1d(chosen)
