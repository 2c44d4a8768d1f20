"""The window in which a person sees the task, and whose keys judge an episode."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.envs.people.person import Verdict
from tianshou_ext.errors import InputError, import_extra
from tianshou_ext.interrupts import Interrupted
from tianshou_ext.nn.observations import leaves

HIDDEN = ("dummy", "offscreen", "evdev")  # SDL's video drivers that show nothing
SIZE, LINE = (800, 560), 22  # pixels, of the window and of a line of text
VERDICTS: dict[str, Verdict] = {
    "return": "success",
    "enter": "success",
    "f": "failure",
    "backspace": "discard",
    "button a": "success",
    "button b": "failure",
    "button x": "discard",
}
SHIFT = {"left shift", "right shift"}
GO = {"space", "button start"}
BUTTONS = ("a", "b", "x", "y", "start", "leftshoulder", "rightshoulder")
BUTTONS_OF_PAD = ("dpad_left", "dpad_right", "dpad_down", "dpad_up")
LEGEND = "Enter (A): success.   F (B): failure.   Backspace (X): discard.   Esc: stop."


def import_pygame() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # ours must stop a robot
    return import_extra("pygame", "record")


class Window:
    """Shows the environment's picture, or else its cameras, above the lines of `legend`.

    `held` are the keys and the gamepad's buttons that are down, by name. Without a display `is_shown` is
    False: there are then no keys, but a gamepad's buttons still work.
    """

    def __init__(self, env: gym.Env, legend: list[str]) -> None:
        self._env, self._legend = env, [*legend, LEGEND]
        self._pygame = pygame = import_pygame()
        try:
            pygame.display.init()
            self.is_shown = pygame.display.get_driver() not in HIDDEN
            self._screen = pygame.display.set_mode(SIZE)
        except pygame.error as error:
            raise InputError(f"no window can be opened: {error}") from None
        pygame.display.set_caption("tianshou-ext")
        pygame.font.init()
        self._font = pygame.font.Font(None, LINE)
        self._buttons = {
            getattr(pygame, f"CONTROLLER_BUTTON_{name.upper()}"): f"button {name}"
            for name in (*BUTTONS, *BUTTONS_OF_PAD)
        }
        self.held: set[str] = set()
        self._obs: Any = None
        self._is_ready = self._stops = False

    def look(self, obs: Any) -> tuple[set[str], Verdict | None]:
        """Show a step. Returns all that is down or was tapped since the last, and any verdict."""
        self._obs, pressed = obs, self._pressed()
        self._raise_if_stopped()
        self._draw("")
        return self.held | set(pressed), _verdict(pressed)

    def before_episode(self) -> None:
        if not (self._is_ready or self._stops):
            self._wait("Space (Start) begins an episode.", lambda pressed: bool(GO & set(pressed)))
        self._is_ready = False
        self._raise_if_stopped()

    def review(self) -> Verdict | None:
        """Esc keeps the episode, and stops before the next."""
        message = "The episode is over. Space (Start) keeps it and begins the next."
        pressed = self._wait(message, lambda pressed: bool(GO & set(pressed) or _verdict(pressed)))
        self._is_ready = bool(GO & set(pressed))
        return _verdict(pressed)

    def close(self) -> None:
        self._pygame.display.quit()

    def _raise_if_stopped(self) -> None:
        if self._stops:
            raise Interrupted(signal.SIGINT)

    def _wait(self, message: str, is_answer: Callable[[list[str]], bool]) -> list[str]:
        if not self.is_shown:
            print(message, self._legend[-1], file=sys.stderr)
        self._draw(message)
        while not (is_answer(pressed := self._pressed()) or self._stops):
            self._pygame.display.flip()  # another window may have covered it
            self._pygame.time.wait(20)
        return pressed

    def _pressed(self) -> list[str]:
        pygame, pressed = self._pygame, []
        for event in pygame.event.get():
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name = pygame.key.name(event.key)
            elif event.type in (pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP):
                name = self._buttons.get(event.button, "")
            else:
                self._stops |= event.type == pygame.QUIT
                continue
            if event.type in (pygame.KEYDOWN, pygame.CONTROLLERBUTTONDOWN):
                pressed.append(name)
                self.held.add(name)
            else:
                self.held.discard(name)
        self._stops |= "escape" in pressed
        return pressed

    def _draw(self, message: str) -> None:
        if not self.is_shown:
            return
        pygame, lines = self._pygame, [message, *self._legend]
        self._screen.fill("black")
        frames, height = self._frames(), SIZE[1] - LINE * len(lines)
        for i, frame in enumerate(frames):
            picture = pygame.image.frombuffer(np.ascontiguousarray(frame).data, frame.shape[1::-1], "RGB")
            width = SIZE[0] // len(frames)
            place = picture.get_rect().fit(pygame.Rect(i * width, 0, width, height))
            self._screen.blit(pygame.transform.scale(picture, place.size), place)
        for i, line in enumerate(lines):
            text = self._font.render(line, True, "white" if i else "yellow")
            self._screen.blit(text, (8, height + 3 + i * LINE))
        pygame.display.flip()

    def _frames(self) -> list[np.ndarray]:
        if self._obs is None:
            return []
        shown = self._env.render() if self._env.render_mode == "rgb_array" else None
        parts = leaves(self._obs).values() if shown is None else shown if isinstance(shown, list) else [shown]
        return [x for x in parts if isinstance(x, np.ndarray) and x.dtype == np.uint8 and x.shape[2:] == (3,)]


def _verdict(pressed: list[str]) -> Verdict | None:
    return next((VERDICTS[name] for name in pressed if name in VERDICTS), None)
