"""Fakes of LeRobot's interfaces, and scripted stand-ins for a person."""

from enum import Enum

import numpy as np

from tianshou_ext import lerobot_env

MOTORS = ("pan.pos", "lift.pos")
HOME, GOAL = np.array([0.0, 10.0]), np.array([40.0, -20.0])  # degrees


class TeleopEvents(Enum):
    SUCCESS = "success"
    RERECORD_EPISODE = "rerecord_episode"
    IS_INTERVENTION = "is_intervention"
    TERMINATE_EPISODE = "terminate_episode"


class Device:
    """As LeRobot's, it may be used only while it is connected, and be connected only once."""

    is_connected, is_plugged_in = False, True

    def connect(self, calibrate=True):
        assert not self.is_connected
        if not self.is_plugged_in:
            raise ConnectionError(
                "Could not connect on port 'arm'.\nMake sure you are using the correct port."
            )
        self.is_connected = True

    def disconnect(self):
        assert self.is_connected
        self.is_connected = False

    def __str__(self):
        return type(self).__name__


class Follower(Device):
    """Two joints that go half of the way to their targets in a step. Its cameras show the first."""

    def __init__(self, cameras=None, motors=MOTORS):
        self.cameras, self.action_features = cameras or {}, dict.fromkeys(motors, float)
        self.observation_features = self.action_features | self.cameras
        self.joints, self.sent, self.rng = HOME.copy(), [], np.random.default_rng(0)

    def get_observation(self):
        assert self.is_connected
        readings = dict(zip(self.action_features, self.joints.tolist(), strict=True))
        for i, (name, shape) in enumerate(self.cameras.items()):
            readings[name] = frame = self.rng.integers(8, size=shape, dtype=np.uint8)
            frame[:, : round(shape[1] * (self.joints[0] + 50) / 100), i] += 200
        return dict(reversed(readings.items()))

    def send_action(self, action):
        assert self.is_connected
        assert all(type(value) is float for value in action.values())
        self.sent.append(action)
        self.joints += (np.array([action[name] for name in self.action_features]) - self.joints) / 2
        return action

    def go_home(self):
        self.joints = HOME + self.rng.uniform(-5, 5, 2)


class Leader(Device):
    """An arm without buttons, which a script moves a little ahead of the follower towards `GOAL`."""

    def __init__(self, follower):
        self.follower, self.action_features = follower, dict.fromkeys(reversed(MOTORS), float)

    def get_action(self):
        assert self.is_connected
        ahead = self.follower.joints + (GOAL - self.follower.joints).clip(-16, 16)
        return dict(reversed(list(zip(MOTORS, ahead.tolist(), strict=True))))


class LeaderWithButtons(Leader):
    """It takes over for the second half of the way, and marks a success at `GOAL`."""

    def get_teleop_events(self):
        distance = abs(GOAL - self.follower.joints).max()
        return dict.fromkeys(TeleopEvents, False) | {
            TeleopEvents.IS_INTERVENTION: distance < 20,
            TeleopEvents.SUCCESS: distance < 3,
        }


def arm(follower, **options):
    return lerobot_env(follower, **{"fps": 1000, "seconds": 0.012, "reset": Follower.go_home} | options)


def go_right(obs):
    """For `Line`."""
    return [3.0]
