"""The keyboard and the gamepad, through SDL's own queue of events."""

import ctypes
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pygame
import pytest
from gymnasium import spaces

import tianshou_ext as ext
from tianshou_ext.envs.people import window

BOX = spaces.Box(np.float32([-2, 0]), np.float32([2, 2]))


@pytest.fixture(autouse=True)
def _a_window_that_nobody_sees(monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(window, "HIDDEN", ())
    monkeypatch.chdir(tmp_path)


def type_keys(text):
    """Such as "+up -up space": down, up, and a tap. An underscore stands for a space in a name."""
    for word in text.split():
        key = pygame.key.key_code(word.lstrip("+-").replace("_", " "))
        for kind in {"+": [pygame.KEYDOWN], "-": [pygame.KEYUP]}.get(word[0], [pygame.KEYDOWN, pygame.KEYUP]):
            pygame.event.post(pygame.event.Event(kind, key=key))


class Desk(gym.Env):
    """Does the next entry of its script whenever it gives an observation, or the window waits."""

    observation_space = spaces.Dict(top=spaces.Box(0, 255, (8, 12, 3), np.uint8))

    def __init__(self, script, monkeypatch, action_space=BOX, info=None, do=type_keys, limit=9):
        self.script, self.action_space, self.info, self.do = iter(script), action_space, info or {}, do
        self.limit, self.taken = limit, []
        monkeypatch.setattr(pygame.time, "wait", lambda _: self.observe())

    def observe(self):
        self.do(next(self.script))
        return {"top": np.full((8, 12, 3), (10, 200, 30), np.uint8)}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), self.info

    def step(self, action):
        self.t += 1
        self.taken.append(np.ravel(action).tolist())
        return self.observe(), 0.0, False, self.t == self.limit, {}


def recorded(desk, person="keyboard", **options):
    return ext.record("demos", env=lambda: desk, person=person, **{"fps": 1000, "episodes": 1} | options)


@pytest.mark.parametrize(
    ("space", "keys", "actions"),
    [
        (BOX, ["", "+right", "+down", "-right", "+left_ctrl", "-down -left_ctrl left"],
         [[0, 1], [2, 1], [2, 0], [0, 0], [0, 0.75], [-2, 1]]),
        (spaces.Discrete(2), ["right", "", "left", ""], [[1], [1], [0], [0]]),
        (spaces.Discrete(3, start=1), ["left", "", "right"], [[1], [2], [3]]),
        (spaces.Discrete(6), ["4", "", "9"], [[4], [0], [0]]),
    ],
)  # fmt: skip
def test_keys_become_actions(space, keys, actions, monkeypatch):
    desk = Desk(["space", *keys, "return"], monkeypatch, space)
    assert recorded(desk).successes == [True]
    assert desk.taken == ext.load_episodes("demos")[0].act.reshape(len(keys), -1).tolist() == actions


def test_a_position_target_starts_at_rest_and_stays_where_it_is_left(monkeypatch):
    desk = Desk(["space", "", "+right", "", "-right", "f"], monkeypatch, info={"resting_action": [1, 0.5]})
    desk.metadata = {"action_names": ["pan.pos", "wheel.vel"]}
    recorded(desk, fps=100)
    assert np.allclose(desk.taken, [[1, 0.5], [1.01, 0.5], [1.02, 0.5], [1.02, 0.5]])


def test_a_robot_without_a_resting_action_is_not_sent_to_the_middle(monkeypatch):
    desk = Desk(["space", ""], monkeypatch)
    with pytest.raises(ext.InputError, match="resting_action"):
        recorded(desk, robot=True)
    assert not desk.taken


def test_an_episode_that_ends_by_itself_waits_for_a_verdict(monkeypatch):
    episodes = ["space", "", "", "backspace"], ["space", "", "", "", "space"], ["", "", "return"]
    desk = Desk([keys for one in episodes for keys in one], monkeypatch, limit=1)
    result = recorded(desk, episodes=2)
    assert (result.discarded, result.successes) == (1, [None, True])


@pytest.mark.parametrize(("script", "kept"), [(["", "", "", "escape"], True), (["", "escape"], False)])
def test_escape_stops_and_keeps_a_finished_episode(script, kept, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        recorded(Desk(["space", *script], monkeypatch, limit=2), episodes=5)
    assert Path("demos").exists() == kept


def test_a_key_takes_over_while_it_is_held_and_the_window_shows_the_camera(monkeypatch):
    desk = Desk(["space", "", "+up", "-up +left_shift", "-left_shift", ""], monkeypatch)
    env = ext.Teleoperated(desk, "keyboard", fps=100)
    env.reset()
    began = time.perf_counter()
    infos = [env.step(np.float32([-1, 0.5]))[4] for _ in range(4)]
    assert time.perf_counter() - began > 0.025
    assert pygame.display.get_surface().get_at((400, 200))[:3] == (10, 200, 30)
    env.close()
    assert desk.taken == [[-1, 0.5], [0, 2], [0, 1], [-1, 0.5]]
    assert [info["is_intervention"] for info in infos] == [False, True, True, False]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(-1, 1, (11,)), "10 controls, for 11 numbers"),
        (spaces.Box(-np.inf, np.inf, (1,)), "needs bounds"),
        (spaces.Discrete(18), "cannot reach every action"),
    ],
)
def test_actions_beyond_the_keys_are_refused(space, message, monkeypatch):
    with pytest.raises(ext.InputError, match=message):
        recorded(Desk([], monkeypatch, space))


def test_a_gamepad_steers_judges_and_is_missed_when_it_goes(monkeypatch):
    """SDL's virtual gamepad stands in. pygame does not wrap it, so its own copy of SDL is called."""
    libraries = list(Path(pygame.__file__).parents[1].glob("pygame*.libs/libSDL2-2*"))
    if len(libraries) != 1:
        pytest.skip("needs pygame's wheel for Linux")
    sdl = ctypes.CDLL(str(libraries[0]))
    sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
    window.import_pygame().joystick.init()
    index = sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0)
    pad = ctypes.c_void_p(sdl.SDL_JoystickOpen(index))

    def move(changes):
        if changes is None:
            sdl.SDL_JoystickDetachVirtual(index)
        for name, value in (changes or {}).items():
            setter = sdl.SDL_JoystickSetVirtualAxis if "AXIS" in name else sdl.SDL_JoystickSetVirtualButton
            setter(pad, getattr(pygame, f"CONTROLLER_{name}"), value)

    first = [{"BUTTON_START": 1}, {"BUTTON_START": 0, "AXIS_LEFTX": 2000}, {"AXIS_LEFTX": 32767}]
    first += [{"AXIS_LEFTX": 0, "AXIS_LEFTY": -18841}, {"BUTTON_A": 1}]
    desk = Desk([*first, {"BUTTON_START": 1}, {}, None], monkeypatch, do=move)
    with pytest.raises(ext.InputError, match="the gamepad was disconnected"):
        recorded(desk, "gamepad", episodes=2)
    (episode,) = ext.load_episodes("demos")
    assert episode.success
    assert np.allclose(episode.act, [[0, 1], [2, 1], [0, 1.5]], atol=1e-3)
