"""One physical environment, which a whole run shares."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.envs.checked import SUCCESS_KEYS, CheckedEnv, copied
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.action_spaces import column_bounds, from_row, to_row
from tianshou_ext.interrupts import raise_if_stopped

# Entries of `info`. The environment may give the first two.
HUMAN_ACTION = "intervene_action"
RESTING_ACTION = "resting_action"
TAKEN_ACTION = "taken_action"
TAKEOVER = "takeover"

Limit = float | list[float] | None

_open_robot: ContextVar["Robot | None"] = ContextVar("robot", default=None)


class Robot:
    """Stands in for `make_env`, which it calls once, when the environment is first needed."""

    def __init__(self, make_env: Callable[[], gym.Env], max_action_change: Limit = None) -> None:
        self._make_env, self._max_change = make_env, max_action_change
        self._instance: gym.Env | None = None

    @cached_property
    def env(self) -> gym.Env:
        """For training. Only the robot's own `close` closes it."""
        self._instance = self._make_env()
        checked = CheckedEnv(self._instance, obs_keys=(), info_keys=(HUMAN_ACTION, RESTING_ACTION))
        return _Guarded(checked, self._max_change)

    def __call__(self) -> gym.Env:
        """For evaluation."""
        return _Unaided(self.env)

    def close(self) -> None:
        if self._instance is not None:
            self._instance.close()


@contextmanager
def one_robot(make_env: Callable[[], gym.Env], max_action_change: Limit = None) -> Iterator[Robot]:
    """A block at whose end the robot is closed. A run inside it, such as its clone's, gets the same one."""
    if outer := _open_robot.get():
        yield outer
        return
    with closing(Robot(make_env, max_action_change)) as robot:
        token = _open_robot.set(robot)
        try:
            yield robot
        finally:
            _open_robot.reset(token)


class _Guarded(gym.Wrapper):
    """Limits how fast actions change, sends none after Ctrl-C, and says in `info` which one was taken."""

    def __init__(self, env: gym.Env, max_change: Limit) -> None:
        super().__init__(env)
        self._max_change = None if max_change is None else self._for_each_action(max_change)
        self._previous: Any = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        raise_if_stopped()
        obs, info = self.env.reset(**kwargs)
        self._previous = self._reported(info, RESTING_ACTION)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        raise_if_stopped()
        if self._max_change is not None and self._previous is not None:
            low, high = self._previous - self._max_change, self._previous + self._max_change
            action = np.clip(action, low, high).astype(action.dtype)
        obs, reward, terminated, truncated, info = self.env.step(action)
        human = self._reported(info, HUMAN_ACTION)
        self._previous = copied(action) if human is None else human
        info |= {TAKEN_ACTION: self._previous, TAKEOVER: human is not None}
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        """Others still use it."""

    def _for_each_action(self, limit: float | list[float]) -> np.ndarray:
        space: Any = self.action_space
        require(isinstance(space, gym.spaces.Box), f"max_action_change needs continuous actions, not {space}")
        size = space.low.size
        require(
            np.size(limit) in (1, size),
            f"max_action_change needs one number, or {size}, one for each action; not {np.size(limit)}",
        )
        return np.resize(limit, space.shape)

    def _reported(self, info: dict[str, Any], key: str) -> Any:
        """Take an action out of `info`, and bring it within the bounds."""
        space: Any = self.action_space
        if (given := info.pop(key, None)) is None:
            return None
        try:
            row = np.asarray_chkfinite(to_row(space, given))
        except (TypeError, ValueError, KeyError):
            raise InputError(f"info[{key!r}] must be an action in {space}, not {given}") from None
        return from_row(space, row.clip(*column_bounds(space)[:2]))


class _Unaided(gym.Wrapper):
    """Once a person has taken over, an episode earns nothing more and does not succeed."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._helped = False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._helped = info[TAKEOVER] = self._helped or info[TAKEOVER]
        if self._helped:
            reward = min(float(reward), 0.0)
            info |= {key: False for key in SUCCESS_KEYS if key in info}
        return obs, reward, terminated, truncated, info
