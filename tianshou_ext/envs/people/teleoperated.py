"""An environment that a person steers, or takes over in."""

from inspect import Parameter, isclass, signature
from typing import Any

import gymnasium as gym

from tianshou_ext.data.episodes.matching import declared_rates
from tianshou_ext.envs.clock import Clock
from tianshou_ext.envs.info import (
    HUMAN_ACTIONS,
    INTERVENING,
    RESTING_ACTION,
    SUCCESS_KEYS,
    VERDICT,
    human_action,
    reported_action,
)
from tianshou_ext.envs.make import import_named
from tianshou_ext.envs.people.devices import Gamepad, Keyboard
from tianshou_ext.envs.people.lerobot import Teleoperator, is_teleoperator
from tianshou_ext.envs.people.person import Command, FunctionPerson, Person
from tianshou_ext.errors import InputError, describe_error, require
from tianshou_ext.host.action_spaces import column_bounds, from_row, to_row

DEVICES = {"keyboard": Keyboard, "gamepad": Gamepad}
USUAL_FPS = 30.0  # for a person at an environment that declares no rate


class Teleoperated(gym.Wrapper):
    """Lets a person replace any action, and judge each episode. `step(None)` always takes their action.

    A take-over is reported in `info`, as gym-hil does. A verdict ends the episode. A success pays
    a reward of 1 if the environment has paid nothing in that episode.

    Args:
        person: "keyboard", "gamepad", a teleoperator of LeRobot, or a function of the observation that gives
            an action, None for no take-over, "success", "failure" or "discard". It may also be a class or a
            function without arguments that makes one of those, or its name as "module:name".
        fps: the steps in a second. Default: for a device the environment's rate, and else no waiting.
        position_targets: whether a key or stick moves a target, which stays where it is left. Default: for
            the actions whose names end in ".pos".
    """

    def __init__(
        self, env: gym.Env, person: Any, *, fps: float | None = None, position_targets: bool | None = None
    ) -> None:
        super().__init__(env)
        self._bounds = column_bounds(env.action_space)[:2]
        clock = Clock(next(iter(declared_rates(env)), USUAL_FPS) if fps is None else fps, follows=True)
        self.person = _opened(person, env, clock.fps, position_targets)
        self.clock = clock if fps or self.person.is_live else None
        self._command, self._has_paid = Command(), False

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.person.before_episode()
        obs, info = self.env.reset(**kwargs)
        resting = reported_action(info, RESTING_ACTION, self.action_space)
        self._command, self._has_paid = self._ask(obs, resting), False
        if self.clock:
            self.clock.restart()
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        command = self._command
        takes_over = command.take_over and action is not None
        if takes_over or action is None:
            if command.row is None:
                raise InputError("the person's function gave no action, and there is no policy to act")
            action = from_row(self.action_space, command.row.clip(*self._bounds))
        obs, reward, terminated, truncated, info = self.env.step(action)
        info, inner = dict(info), human_action(info, self.action_space)
        if inner is None:
            info.pop(HUMAN_ACTIONS[0], None)
            info |= {INTERVENING: takes_over, HUMAN_ACTIONS[1]: action}
        if self.clock:
            self.clock.wait()
        self._has_paid |= bool(reward)
        self._command = self._ask(obs, action if inner is None else inner)
        verdict = command.verdict or self._command.verdict
        if verdict or terminated or truncated:
            if hold := getattr(self.unwrapped, "hold", None):  # nobody steers from here on
                hold()
            verdict = verdict or self.person.review()
        if verdict:
            is_success = verdict == "success"
            info |= {VERDICT: verdict, SUCCESS_KEYS[0]: is_success}
            reward = 1.0 if is_success and not self._has_paid else reward
            terminated = bool(terminated) or is_success
            truncated = not terminated
        return obs, reward, terminated, truncated, info

    def _ask(self, obs: Any, last: Any) -> Command:
        return self.person.command(obs, None if last is None else to_row(self.action_space, last))

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            self.person.close()


def _opened(person: Any, env: gym.Env, fps: float, position_targets: bool | None) -> Person:
    if isinstance(person, str) and person in DEVICES:
        return DEVICES[person](env, fps, position_targets)
    require(position_targets is None, "position_targets needs a keyboard or a gamepad")
    if isinstance(person, str):
        require(":" in person, f"a person is keyboard, gamepad or module:function, not {person!r}")
        person = import_named(person)
    if isclass(person) or _takes_no_arguments(person):
        try:
            person = person()
        except Exception as error:
            raise InputError(f"cannot make the person: {describe_error(error)}") from error
    if is_teleoperator(person):
        return Teleoperator(person, env)
    require(callable(person), f"a person must be a device or a function, not {type(person).__name__}")
    return FunctionPerson(person, env.action_space)


def _takes_no_arguments(function: Any) -> bool:
    try:
        return all(one.kind == Parameter.KEYWORD_ONLY for one in signature(function).parameters.values())
    except (TypeError, ValueError):
        return False
