"""Training environments in this process, in processes of their own, or on Ray."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import gymnasium as gym
from tianshou.env import BaseVectorEnv, DummyVectorEnv, RayVectorEnv, SubprocVectorEnv

from tianshou_ext.interrupts import leave_signals_to_parent
from tianshou_ext.runs.cluster import ray_cluster


@contextmanager
def vector_env(new_env: Callable[[], gym.Env], count: int, workers: str) -> Iterator[BaseVectorEnv]:
    def in_subprocess() -> gym.Env:
        leave_signals_to_parent()
        return new_env()

    if workers == "ray":
        with ray_cluster(os.environ.get("RAY_ADDRESS")), closing(RayVectorEnv([new_env] * count)) as envs:
            yield envs
    else:
        kind, new = (DummyVectorEnv, new_env) if workers == "inline" else (SubprocVectorEnv, in_subprocess)
        with closing(kind([new] * count)) as envs:
            yield envs
