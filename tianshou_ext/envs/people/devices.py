"""A keyboard and a gamepad. Each has a few controls from -1 to 1, which stand for an action's columns."""

from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.matching import declared_names
from tianshou_ext.envs.people.person import Command, Person, Verdict
from tianshou_ext.envs.people.window import SHIFT, Window, import_pygame
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.action_spaces import column_bounds

KEYS = (
    ("left", "right"),
    ("down", "up"),
    ("s", "w"),
    ("a", "d"),
    ("q", "e"),
    ("z", "x"),
    ("k", "i"),
    ("j", "l"),
    ("u", "o"),
    ("n", "m"),
)
DIGITS = "0123456789"
STICKS = ("left stick sideways", "left stick up", "right stick up", "right stick sideways", "triggers")
PAD = (("button dpad_left", "button dpad_right"), ("button dpad_down", "button dpad_up"))
HOLDING = SHIFT | {"button rightshoulder"}  # these take over without moving
GENTLY, GENTLE = {"left ctrl", "right ctrl", "button leftshoulder"}, 0.25
DEAD_ZONE = 0.15  # of a stick's travel, as it never rests exactly at 0
CROSSING = 4.0  # seconds in which a position target crosses its range


class Controls(Person):
    """Turns controls into actions.

    A control at rest gives the resting action, or else the middle of the range, and at its ends the bounds.
    A position target moves while its control is held, and a choice of two stays as it was last set.
    """

    def __init__(self, env: gym.Env, labels: list[str], fps: float, position_targets: bool | None) -> None:
        low, high, self._is_choice = column_bounds(env.action_space)
        self._low, self._high, self._fps = low.astype(float), high.astype(float), fps
        device, self._levels = type(self).__name__.lower(), high - low + 1
        require(
            len(low) <= len(labels),
            f"a {device} has {len(labels)} controls, for {len(low)} numbers: steer by a function",
        )
        require(np.isfinite(self._levels).all(), f"a {device} needs bounds on the actions: give them some")
        require(
            self._can_choose(env.action_space) or (self._levels[self._is_choice] <= 3).all(),
            f"a {device} cannot reach every action of {env.action_space}: steer by a function",
        )
        names = declared_names(env).get("act") or [f"action {i}" for i in range(len(low))]
        named_so = [name.endswith(".pos") for name in names]  # as LeRobot's are
        self._is_target = ~self._is_choice & (named_so if position_targets is None else position_targets)
        self._rest: np.ndarray | None = None
        entries = [f"{label}: {name}." for label, name in zip(labels, names, strict=False)]
        legend = ["   ".join(entries[i : i + 3]) for i in range(0, len(entries), 3)]
        self.window = Window(
            env, [*legend, "Shift (RB): take over and keep still.   Ctrl (LB): move gently."]
        )

    def _can_choose(self, space: gym.Space) -> bool:
        return False

    def _read(self, down: set[str]) -> list[float]:
        raise NotImplementedError

    def before_episode(self) -> None:
        self.window.before_episode()
        self._rest = None

    def command(self, obs: Any, last: np.ndarray | None) -> Command:
        down, verdict = self.window.look(obs)
        if self._rest is None:
            middle = (self._low + self._high) / 2
            self._rest = np.where(self._is_choice, np.floor(middle), middle) if last is None else last
        row, is_moved = self._row(down, self._rest if last is None else last)
        return Command(row, is_moved or bool(down & HOLDING), verdict)

    def _row(self, down: set[str], last: np.ndarray) -> tuple[np.ndarray, bool]:
        assert self._rest is not None
        pushed = np.array(self._read(down)[: len(last)])
        amount, end = (
            abs(pushed) * (GENTLE if down & GENTLY else 1),
            np.where(pushed > 0, self._high, self._low),
        )
        speed = np.sign(pushed) * amount * (self._high - self._low) / (CROSSING * self._fps)
        chosen = np.where(abs(pushed) > 0.5, end, np.where(self._levels == 2, last, self._rest))
        moved = np.where(self._is_target, last + speed, self._rest + amount * (end - self._rest))
        return np.where(self._is_choice, chosen, moved), bool(pushed.any())

    def review(self) -> Verdict | None:
        return self.window.review()

    def close(self) -> None:
        self.window.close()


class Keyboard(Controls):
    """A pair of keys for each column. The digits stand for a `Discrete` of four to ten choices."""

    def __init__(self, env: gym.Env, fps: float, position_targets: bool | None) -> None:
        self._by_digit = self._can_choose(env.action_space)
        labels = ["digits"] if self._by_digit else [" / ".join(pair).title() for pair in KEYS]
        super().__init__(env, labels, fps, position_targets)
        if not self.window.is_shown:
            self.close()
            raise InputError("the keyboard needs a window, and there is no display to open one on")

    def _can_choose(self, space: gym.Space) -> bool:
        return isinstance(space, gym.spaces.Discrete) and 3 < space.n <= len(DIGITS)

    def _read(self, down: set[str]) -> list[float]:
        return [(more in down) - (less in down) for less, more in KEYS]

    def _row(self, down: set[str], last: np.ndarray) -> tuple[np.ndarray, bool]:
        if not self._by_digit:
            return super()._row(down, last)
        chosen = [int(digit) for digit in DIGITS[: self._levels[0]] if digit in down]
        return self._low + max(chosen, default=0), bool(chosen)


class Gamepad(Controls):
    """The first one that SDL knows the layout of."""

    def __init__(self, env: gym.Env, fps: float, position_targets: bool | None) -> None:
        self._pygame, pads = import_pygame(), import_module("pygame._sdl2.controller")
        super().__init__(env, [*STICKS, "pad sideways", "pad up"], fps, position_targets)
        pads.init()
        found = [i for i in range(pads.get_count()) if pads.is_controller(i)]
        if not found:
            self.window.close()
            raise InputError("no gamepad is connected: plug one in, or steer by the keyboard")
        self._pad = pads.Controller(found[0])

    def _read(self, down: set[str]) -> list[float]:
        require(self._pad.attached(), "the gamepad was disconnected")
        names = ("LEFTX", "LEFTY", "RIGHTY", "RIGHTX", "TRIGGERRIGHT", "TRIGGERLEFT")
        axes = [self._pad.get_axis(getattr(self._pygame, f"CONTROLLER_AXIS_{name}")) for name in names]
        travel = np.array([axes[0], -axes[1], -axes[2], axes[3], axes[4] - axes[5]]) / (2**15 - 1)
        sticks = np.sign(travel) * ((abs(travel) - DEAD_ZONE) / (1 - DEAD_ZONE)).clip(0, 1)
        return [*sticks, *((more in down) - (less in down) for less, more in PAD)]

    def close(self) -> None:
        self._pad.quit()
        super().close()
