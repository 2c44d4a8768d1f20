"""What our wrappers and policies ask of spaces and vector environments."""

from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

LARGEST_BOUND = 1e30  # many environments write the largest float32 where they mean infinity


def bounded_dims(box: gym.spaces.Box) -> np.ndarray:
    """Where `box` has bounds that an action can be scaled to."""
    return (box.low.astype(float) > -LARGEST_BOUND) & (box.high.astype(float) < LARGEST_BOUND)


def is_bounded(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Box) and bool(bounded_dims(space).all())


def action_space_of(envs: BaseVectorEnv) -> gym.Space:
    """The first environment's action space. `DummyVectorEnv` of 2.x would ignore Gymnasium wrappers."""
    while isinstance(envs, VectorEnvWrapper):
        envs = envs.venv
    env = getattr(envs.workers[0], "env", None)
    return env.action_space if isinstance(env, gym.Env) else envs.action_space[0]


def env_ids(envs: BaseVectorEnv, chosen: Any) -> np.ndarray:
    """The ids that `reset` or `step` was given: None for all, one, or several."""
    return np.arange(len(envs)) if chosen is None else np.atleast_1d(chosen)
