"""LeRobot's robots as environments. LeRobot itself is never imported."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
from PIL import Image

from tianshou_ext.data.episodes.arrays import ImageSize
from tianshou_ext.data.episodes.cameras import check_camera_options
from tianshou_ext.data.episodes.frames import resized, scaled
from tianshou_ext.envs.clock import Clock
from tianshou_ext.envs.info import RESTING_ACTION
from tianshou_ext.errors import InputError, describe_error, require

STATE = "state"
POSITION, VELOCITY = ".pos", ".vel"
ROBOT_METHODS = ("connect", "disconnect", "get_observation", "send_action")

_in_use: WeakValueDictionary[str, gym.Env] = WeakValueDictionary()  # by the name of their robots


def lerobot_env(
    robot: Any,
    *,
    fps: float = 30,
    seconds: float = 20,
    image_size: ImageSize | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    reset: Callable[[Any], object] | None = None,
) -> gym.Env:
    """Connect a LeRobot `Robot`, and give it as an environment that pays no reward.

    Its parts and columns are named as in the data sets that LeRobot records with that robot: the numbers
    are "state", and the camera "top" is "images.top". Without a camera, the observation is the numbers.

    Args:
        fps: the steps in a second. `step` sends the action, waits for the next tick, and then observes.
        seconds: the length of an episode.
        image_size: what frames are resized to: the shorter side, or (height, width).
        bounds: the lowest and highest value of actions, by name. Where one has none, a policy keeps to the
            range of its demonstrations.
        reset: is called with the robot before each episode, to move it home and wait for the scene.
    """
    clock = Clock(fps)
    require(seconds * fps >= 1, f"an episode of {seconds} seconds has no step")
    steps = round(seconds * fps)
    return gym.wrappers.TimeLimit(_RobotEnv(robot, clock, steps, image_size, bounds or {}, reset), steps)


class _RobotEnv(gym.Env):
    def __init__(
        self,
        robot: Any,
        clock: Clock,
        steps: int,
        image_size: ImageSize | None,
        bounds: Mapping[str, tuple[float, float]],
        reset: Callable[[Any], object] | None,
    ) -> None:
        require(
            not isinstance(robot, type) and all(hasattr(robot, name) for name in ROBOT_METHODS),
            f"lerobot_env takes a Robot of LeRobot, not {type(robot).__name__}",
        )
        check_camera_options(None, image_size)
        self.robot, self._clock, self._steps, self._size, self._reset = robot, clock, steps, image_size, reset
        features = dict(robot.observation_features)
        shapes = {name: shape for name, shape in features.items() if isinstance(shape, tuple)}
        self._joints = [name for name in features if name not in shapes]
        self._cameras = {name: shape for name, shape in shapes.items() if shape[2:] == (3,)}
        if others := [name for name in shapes if name not in self._cameras]:
            warnings.warn(f"only RGB cameras are read, and not {', '.join(others)}", stacklevel=3)
        require(self._cameras or not image_size, "image_size needs a robot with a camera")
        self._motors = list(robot.action_features)
        self.action_space = _bounded(self._motors, bounds)
        state = gym.spaces.Box(-np.inf, np.inf, (len(self._joints),))
        parts: dict[str, Any] = {STATE: state} if self._joints else {}
        for name, shape in self._cameras.items():
            height, width = scaled(shape[0], shape[1], image_size)
            parts[f"images.{name}"] = gym.spaces.Box(0, 255, (height, width, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(parts) if self._cameras else state
        names = {STATE: self._joints} if self._cameras else self._joints
        self.metadata = {"render_fps": clock.fps, "observation_names": names, "action_names": self._motors}
        self._sent: dict[str, float] = {}
        self._name: str | None = str(robot)
        require(self._name not in _in_use, f"{robot} is in use already, and there is only one: pass --robot")
        connect(robot, "robot")
        _in_use[self._name] = self

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.hold()
        if hasattr(self.robot, "start_episode"):  # LeRobot's simulated robots have episodes of their own
            self.robot.start_episode(seed)
        if self._reset:
            self._reset(self.robot)
        self._clock.restart()
        self._sent, self._step = {}, 0
        readings = self.robot.get_observation()
        known = {name: 0.0 for name in self._motors if name.endswith(VELOCITY)}
        known |= {name: readings[name] for name in self._joints if name.endswith(POSITION)}
        resting = [known[name] for name in self._motors if name in known]
        info = {RESTING_ACTION: np.array(resting, np.float32)} if len(resting) == len(self._motors) else {}
        return self._observation(readings), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space: Any = self.action_space
        row = np.asarray_chkfinite(action, float).reshape(space.shape).clip(space.low, space.high)
        self._sent = dict(zip(self._motors, row.tolist(), strict=True))
        self.robot.send_action(dict(self._sent))
        self._clock.wait()
        obs = self._observation(self.robot.get_observation())
        self._step += 1
        if self._step >= self._steps:
            self.hold()
        return obs, 0.0, False, bool(getattr(self.robot, "episode_ended", False)), {}

    def hold(self) -> None:
        """Stop the wheels, which would otherwise keep their last speed between episodes."""
        if moving := [name for name, value in self._sent.items() if name.endswith(VELOCITY) and value]:
            self._sent |= dict.fromkeys(moving, 0.0)
            self.robot.send_action(dict(self._sent))

    def close(self) -> None:
        if self._name is None:
            return
        del _in_use[self._name]
        self._name = None
        if self.robot.is_connected:
            try:
                self.hold()
            finally:
                self.robot.disconnect()

    def _observation(self, readings: Mapping[str, Any]) -> Any:
        lacking = [name for name in (*self._joints, *self._cameras) if readings.get(name) is None]
        require(not lacking, f"the robot gave no reading of {', '.join(lacking)}")
        state = np.array([readings[name] for name in self._joints], np.float32)
        parts = {STATE: state} if self._joints else {}
        for name, shape in self._cameras.items():
            frame = np.asarray(readings[name])
            require(
                frame.shape == shape and frame.dtype == np.uint8,
                f"the camera {name} gave {frame.dtype} frames of {frame.shape}, not uint8 of {shape}",
            )
            # As the frames of a data set are resized, so that a policy sees the same in both.
            parts[f"images.{name}"] = resized(Image.fromarray(frame), self._size) if self._size else frame
        return parts if self._cameras else state


def _bounded(names: list[str], bounds: Mapping[str, tuple[float, float]]) -> gym.spaces.Box:
    for name, pair in bounds.items():
        require(name in names, f"bounds names {name!r}, and the robot's actions are {', '.join(names)}")
        require(np.shape(pair) == (2,) and pair[0] < pair[1], f"the bounds of {name} must be (low, high)")
    low, high = np.array([bounds.get(name, (-np.inf, np.inf)) for name in names], np.float32).T
    return gym.spaces.Box(low, high)


def connect(device: Any, kind: str) -> None:
    try:
        if not device.is_connected:
            device.connect()
    except Exception as error:  # each bus and camera has its own
        raise InputError(f"cannot connect the {kind} {device}: {describe_error(error)}") from error
