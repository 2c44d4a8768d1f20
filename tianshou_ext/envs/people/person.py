"""What any person gives at a step, and a function that stands in for one."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import gymnasium as gym
import numpy as np

from tianshou_ext.envs.checked import copied
from tianshou_ext.errors import InputError, describe_error, require
from tianshou_ext.host.action_spaces import column_bounds, to_row

Verdict = Literal["success", "failure", "discard"]


class Command(NamedTuple):
    """`row` [A] is the person's action. It replaces a policy's only if they `take_over`."""

    row: np.ndarray | None = None
    take_over: bool = False
    verdict: Verdict | None = None


class Person:
    """Sees each observation of one environment, and answers with a `Command`."""

    is_live = True  # whether they need the steps to come in real time
    can_take_over = True

    def before_episode(self) -> None:
        """Return when the person is ready."""

    def command(self, obs: Any, last: np.ndarray | None) -> Command:
        """`last` [A] is the action that led to `obs`, or at the start any resting action."""
        raise NotImplementedError

    def review(self) -> Verdict | None:
        """On an episode that the environment has ended."""
        return None

    def close(self) -> None:
        pass


class FunctionPerson(Person):
    """`function(obs)` gives an action, a verdict, or None to leave the step to a policy.

    If it has a method `reset`, that is called before each episode.
    """

    is_live = False

    def __init__(self, function: Callable[[Any], Any], space: gym.Space) -> None:
        self._function, self._space, self._is_new = function, space, True

    def before_episode(self) -> None:
        self._is_new = True

    def command(self, obs: Any, last: np.ndarray | None) -> Command:
        if self._is_new and hasattr(self._function, "reset"):  # not sooner, as its noise could move the start
            self._call(self._function.reset)
        self._is_new = False
        answer: Any = self._call(self._function, copied(obs))
        if answer is None:
            return Command()
        if isinstance(answer, str):
            verdicts = get_args(Verdict)
            require(answer in verdicts, f"the person's function gave {answer!r}, not one of {verdicts}")
            return Command(verdict=verdicts[verdicts.index(answer)])
        try:
            row = np.asarray_chkfinite(to_row(self._space, copied(answer)))
        except (TypeError, ValueError, KeyError):
            row = None
        low, high, is_choice = column_bounds(self._space)
        if row is None or (row != row.round().clip(low, high))[is_choice].any():
            raise InputError(f"the person's function must give an action in {self._space}, not {answer!r}")
        return Command(row, take_over=True)

    @staticmethod
    def _call(function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            raise InputError(f"the person's function raised {describe_error(error)}") from error
