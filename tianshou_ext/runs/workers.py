"""Training environments in this process, in processes of their own, or on Ray."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
from tianshou.env import BaseVectorEnv, RayVectorEnv, SubprocVectorEnv, VectorEnvWrapper

from tianshou_ext.errors import InputError
from tianshou_ext.host.collector import LeanVectorEnv
from tianshou_ext.interrupts import leave_signals_to_parent
from tianshou_ext.runs.cluster import ray_cluster

ERROR = "input_error"


@contextmanager
def vector_env(new_env: Callable[[], gym.Env], count: int, workers: str) -> Iterator[BaseVectorEnv]:
    def in_worker() -> gym.Env:
        if workers == "subprocess":
            leave_signals_to_parent()
        return _SendErrors(new_env())

    if workers == "inline":
        with closing(LeanVectorEnv([new_env] * count)) as envs:
            yield envs
    elif workers == "subprocess":
        with closing(SubprocVectorEnv([in_worker] * count)) as envs:
            yield _RaiseErrors(envs)
    else:
        with ray_cluster(os.environ.get("RAY_ADDRESS")), closing(RayVectorEnv([in_worker] * count)) as envs:
            yield _RaiseErrors(envs)


class _SendErrors(gym.Wrapper):
    """Puts an `InputError` in `info`. Raised, it would end the worker, and its parent would not learn why."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        try:
            return self.env.reset(**kwargs)
        except InputError as error:
            return self.observation_space.sample(), {ERROR: str(error)}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            return self.env.step(action)
        except InputError as error:
            return self.observation_space.sample(), 0.0, False, False, {ERROR: str(error)}


class _RaiseErrors(VectorEnvWrapper):
    def reset(self, env_id: Any = None, **kwargs: Any) -> Any:
        return _unless_failed(self.venv.reset(env_id, **kwargs))

    def step(self, action: Any, id: Any = None) -> Any:
        return _unless_failed(self.venv.step(action, id))


def _unless_failed(result: tuple[Any, ...]) -> tuple[Any, ...]:
    for info in result[-1]:
        if ERROR in info:
            raise InputError(info[ERROR])
    return result
