"""A teleoperator of LeRobot, such as a leader arm, as a person."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.matching import declared_names
from tianshou_ext.envs.info import DISCARD, INTERVENING
from tianshou_ext.envs.lerobot import connect
from tianshou_ext.envs.people.person import Command, Person, Verdict
from tianshou_ext.envs.people.window import SHIFT, Window
from tianshou_ext.errors import require

EVENTS: dict[str, Verdict] = {DISCARD: "discard", "success": "success", "terminate_episode": "failure"}


def is_teleoperator(person: Any) -> bool:
    return hasattr(person, "get_action") and hasattr(person, "connect")


class Teleoperator(Person):
    """Its actions are matched to the environment's by name.

    Its own buttons take over and judge. A leader arm has none, so it gets a window whose keys do.
    """

    def __init__(self, device: Any, env: gym.Env) -> None:
        self._device, self._names = device, declared_names(env).get("act", [])
        features = device.action_features
        if isinstance(features.get("names"), Mapping):  # as its keyboards describe theirs
            features = features["names"]
        require(self._names, "a teleoperator needs an environment with metadata['action_names']")
        self._require_names(features)
        self._window: Window | None = None
        if not hasattr(device, "get_teleop_events"):
            self._window = Window(env, ["Shift: take over, with the teleoperator."])
            if not self._window.is_shown:
                self._window.close()
                self._window, self.can_take_over = None, False
        connect(device, "teleoperator")

    def _require_names(self, given: Any) -> None:
        lacking = [name for name in self._names if name not in given]
        require(
            not lacking,
            f"the teleoperator gives {', '.join(map(str, given))}, and not the actions {', '.join(lacking)}",
        )

    def before_episode(self) -> None:
        if self._window:
            self._window.before_episode()

    def command(self, obs: Any, last: np.ndarray | None) -> Command:
        self._require_names(action := self._device.get_action())
        row = np.array([action[name] for name in self._names], float)
        require(np.isfinite(row).all(), "the teleoperator gave NaN or infinity")
        if self._window:
            down, verdict = self._window.look(obs)
            return Command(row, bool(down & SHIFT), verdict)
        events = self._device.get_teleop_events() if self.can_take_over else {}
        happened = {getattr(event, "value", event) for event, is_set in events.items() if is_set}
        return Command(row, INTERVENING in happened, next((EVENTS[x] for x in EVENTS if x in happened), None))

    def review(self) -> Verdict | None:
        return self._window.review() if self._window else None

    def close(self) -> None:
        if self._window:
            self._window.close()
        if self._device.is_connected:
            self._device.disconnect()
