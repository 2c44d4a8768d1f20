"""One physical environment, which a whole run shares."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import gymnasium as gym

from tianshou_ext.envs.checked import CheckedEnv, copied
from tianshou_ext.envs.info import (
    HUMAN_ACTIONS,
    INTERVENING,
    RESTING_ACTION,
    TAKEN_ACTION,
    TAKEOVER,
    TASK_NAME,
    human_action,
)
from tianshou_ext.errors import require
from tianshou_ext.interrupts import GRACE, raise_if_stopped, stoppable

_open_robot: ContextVar["Robot | None"] = ContextVar("robot", default=None)


class Robot:
    """Stands in for `make_env`, which it calls once, when the environment is first needed."""

    def __init__(self, make_env: Callable[[], gym.Env]) -> None:
        self._make_env = make_env
        self._instance: gym.Env | None = None

    @cached_property
    def env(self) -> gym.Env:
        """Only the robot's own `close` closes it."""
        self._instance = self._make_env()
        info_keys = (*HUMAN_ACTIONS, INTERVENING, RESTING_ACTION, TASK_NAME)
        return _Guarded(CheckedEnv(self._instance, obs_keys=(), info_keys=info_keys))

    def __call__(self) -> gym.Env:
        return self.env

    def wrapped(self, wrap: Callable[[gym.Env], gym.Env]) -> "Robot":
        """The same robot inside a wrapper. This one still closes it."""
        other = Robot(self._make_env)
        other.env = wrap(self.env)
        return other

    def close(self) -> None:
        if self._instance is not None:
            with stoppable(GRACE):  # a signal waits until the motors have stopped
                self._instance.close()


@contextmanager
def one_robot(make_env: Callable[[], gym.Env]) -> Iterator[Robot]:
    """A block at whose end the robot is closed, even if a signal ends it.

    A run inside it, such as its clone's, gets the same robot.
    """
    if outer := _open_robot.get():
        yield outer
        return
    require(
        threading.current_thread() is threading.main_thread(),
        "only the main thread hears the signals that must stop a robot: drive it from there",
    )
    token = _open_robot.set(robot := Robot(make_env))
    with stoppable():
        try:
            yield robot
        finally:
            _open_robot.reset(token)
            robot.close()


class _Guarded(gym.Wrapper):
    """Sends no action after a signal, and says in `info` which one was taken, and whether by a person."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        raise_if_stopped()
        obs, info = self.env.reset(**kwargs)
        return obs, _without_person(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        raise_if_stopped()
        obs, reward, terminated, truncated, info = self.env.step(action)
        human = human_action(info, self.action_space)
        taken = {TAKEN_ACTION: copied(action) if human is None else human, TAKEOVER: human is not None}
        return obs, reward, terminated, truncated, _without_person(info) | taken

    def close(self) -> None:
        """Others still use it."""


def _without_person(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if key not in (*HUMAN_ACTIONS, INTERVENING)}
