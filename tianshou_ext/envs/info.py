"""The entries of an environment's `info` that say how an episode went, and who acted."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.errors import InputError, require
from tianshou_ext.host.action_spaces import column_bounds, from_row, to_row

# What an environment may give. Of several names, the first that `info` holds is used.
SUCCESS_KEYS = ("success", "is_success", "succeed")
CONFIRMED_SUCCESS = "next.success"  # gym-hil's button, which adds to its "succeed"
HUMAN_ACTIONS = ("intervene_action", "teleop_action", "action_intervention")  # HIL-SERL's, and gym-hil's
INTERVENING = "is_intervention"
RESTING_ACTION = "resting_action"
TASK_NAME = "task"  # at a reset, in its options too
DISCARD = "rerecord_episode"  # gym-hil's button

# What our wrappers add.
TAKEN_ACTION = "taken_action"
TAKEOVER = "takeover"
VERDICT = "verdict"

ROLES = {"success": SUCCESS_KEYS[0], "takeover": INTERVENING, "human_action": HUMAN_ACTIONS[0]}
"""The keys of the option `env_keys`, each with the entry that it stands for."""


def is_taken_over(info: Mapping[str, Any]) -> bool:
    """gym-hil reports an action at every step, and a flag. HIL-SERL reports one only if a person acted."""
    flag = info.get(INTERVENING)
    return info.get(HUMAN_ACTIONS[0]) is not None if flag is None else bool(flag)


def human_action(info: Mapping[str, Any], space: gym.Space) -> Any:
    """What a person did in place of the policy, or None."""
    if not is_taken_over(info):
        return None
    key = next((key for key in HUMAN_ACTIONS if info.get(key) is not None), "")
    require(
        key,
        f"a person took over, but their action is not in info[{HUMAN_ACTIONS[1]!r}]: name its entry, as in "
        """--env-keys '{"human_action": "joystick"}'""",
    )
    return reported_action(info, key, space)


def reported_action(info: Mapping[str, Any], key: str, space: gym.Space) -> Any:
    """`info[key]` as an action within the bounds of `space`, or None."""
    if (given := info.get(key)) is None:
        return None
    try:
        row = np.asarray_chkfinite(to_row(space, given))
    except (TypeError, ValueError, KeyError):
        raise InputError(f"info[{key!r}] must be an action in {space}, not {given}") from None
    return from_row(space, row.clip(*column_bounds(space)[:2]))


def with_our_keys(info: Mapping[str, Any], env_keys: Mapping[str, str]) -> dict[str, Any]:
    return {**info, **{ROLES[role]: info[key] for role, key in env_keys.items() if key in info}}


class NamedKeys(gym.Wrapper):
    """Repeats the entries that `env_keys` names under the usual names.

    If `strict`, a flag that a whole episode does not report is refused, as its name may be mistyped.
    """

    def __init__(self, env: gym.Env, env_keys: Mapping[str, str], strict: bool) -> None:
        super().__init__(env)
        self._env_keys = env_keys
        self._awaited = {key for role, key in env_keys.items() if strict and role != "human_action"}

    def step(self, action: Any) -> Any:
        *result, terminated, truncated, info = self.env.step(action)
        self._awaited -= info.keys()
        if self._awaited and (terminated or truncated):
            raise InputError(
                f"env_keys names {min(self._awaited)!r}, which no step of an episode had in its info; the "
                f"last had: {', '.join(map(str, info)) or 'nothing'}"
            )
        return *result, terminated, truncated, with_our_keys(info, self._env_keys)
