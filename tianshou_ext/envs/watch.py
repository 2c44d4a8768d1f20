"""Holding an environment to what a policy was trained on: before its first action, and while a robot runs."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.matching import ENVIRONMENT, check_env, declared_rates
from tianshou_ext.data.episodes.schema import Schema
from tianshou_ext.errors import InputError
from tianshou_ext.nn.observations import leaves

ROBOT = "the robot"
PATIENCE = 30  # steps with one frame, for a camera that repeated none in the recordings
NOISY = 0.5  # the share of a frame's values that a sensor's noise changes, at least
MOVED = 0.25  # of a column's usual range
TIMED_STEPS = 15
INSTANT = 0.002  # seconds: a step that is quicker waits for no hardware


def require_match(schema: Schema | None, env: gym.Env, other: str = ENVIRONMENT) -> None:
    """Refuse what shows without a reset.

    That includes another order of columns. A run could put it right, but an `Agent` and an exported model get
    bare arrays, and would then act otherwise than what was evaluated.
    """
    if schema and (orders := check_env(schema, env, other)):
        key = min(orders)
        part = schema.parts.get(key) or next(one for name, one in schema.parts.items() if name != "act")
        raise InputError(
            f"the policy has the columns of {key} in the order {', '.join(part.names or ())}, and {other} in "
            "another: reorder them, for which policy.matched(env) is a wrapper, or train with --env"
        )


class FrozenCameras:
    """Is called with every observation, and raises if a camera has stopped.

    A rendered scene may stand still too, so repeated frames count only if the camera has always shown noise,
    or the numbers beside it have moved.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._patience = {
            key: PATIENCE / (1 - part.view.repeats)
            for key, part in schema.parts.items()
            if part.view and part.view.repeats < 1
        }
        self._at_change: dict[str, dict[str, np.ndarray]] = {}  # the observation at each one's last new frame
        self._repeats: dict[str, int] = {}
        self._is_noisy: dict[str, bool] = {}

    def __call__(self, obs: Any) -> None:
        if not self._patience:
            return
        given = leaves(obs, "obs")
        keys = self._schema.keys_among(dict.fromkeys(given, ()), ROBOT)
        parts = {key: np.array(given[found]) for key, found in keys.items()}
        for key, patience in self._patience.items():
            before = self._at_change.get(key)
            changed = float(np.mean(parts[key] != before[key])) if before else 1.0
            if changed:
                if before:
                    self._is_noisy[key] = self._is_noisy.get(key, True) and changed > NOISY
                self._at_change[key], self._repeats[key] = parts, 0
                continue
            self._repeats[key] += 1
            if self._repeats[key] >= patience and (self._is_noisy.get(key) or self._has_moved(key, parts)):
                raise InputError(
                    f"the camera {key} has given the same frame for {self._repeats[key]} steps, so the robot "
                    "was stopped: restart its stream"
                )

    def _has_moved(self, camera: str, parts: dict[str, np.ndarray]) -> bool:
        for key, now in parts.items():
            if ranges := self._schema.parts[key].ranges:
                span = np.subtract(ranges.high, ranges.low)
                if ((span > 0) & (abs(now - self._at_change[camera][key]).ravel() > MOVED * span)).any():
                    return True
        return False


class WatchedRobot(gym.Wrapper):
    """Refuses other units at the first `reset`, and stops for a frozen camera or another rate."""

    def __init__(self, env: gym.Env, schema: Schema) -> None:
        super().__init__(env)
        self._schema, self._cameras, self._has_started = schema, FrozenCameras(schema), False
        self._last_step: float | None = None
        self._timings: list[tuple[float, float, float]] = []

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        if not self._has_started:
            self._schema.check_start(obs, ROBOT)
        self._has_started, self._last_step = True, None
        self._cameras(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        began, busy = time.perf_counter(), time.process_time()
        result = self.env.step(action)
        if self._last_step is not None:
            self._timings.append(
                (began - self._last_step, time.perf_counter() - began, time.process_time() - busy)
            )
        self._last_step = began
        if len(self._timings) == TIMED_STEPS:
            self._check_clock(*np.median(self._timings, 0))
            self._timings.clear()
        self._cameras(result[0])
        return result

    def _check_clock(self, interval: float, duration: float, busy: float) -> None:
        """A simulated robot that declares its rate has its own time: it is faster, or busy while slower."""
        lags = interval * (self._schema.fps or 0) > 1 and busy < duration / 5
        if duration > INSTANT and (lags or not declared_rates(self.env)):
            self._schema.check_rate(1 / interval, f"{ROBOT}, which declares no rate or does not keep it,")
