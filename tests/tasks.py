"""Tiny environments with known answers, and demonstrations for them."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tianshou_ext import load_episodes


class Line(gym.Env):
    """A point on [-1, 1] must reach x = 0.8, which pays 1 and ends the episode. Action 2 stands still."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, limit=12, goal=0.8):
        self.limit, self.goal, self.action_space = limit, goal, Box(1.0, 3.0, (1,))

    def observe(self):
        return np.array([self.x, 1.0], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.2, 0.2), 0
        return self.observe(), {}

    def step(self, action):
        assert action.shape == (1,)
        assert 1 - 1e-6 <= action[0] <= 3 + 1e-6
        self.x, self.t = float(np.clip(self.x + 0.15 * (action[0] - 2), -1, 1)), self.t + 1
        reached = self.x >= self.goal
        return self.observe(), float(reached), reached, self.t >= self.limit, {"success": reached}


class DictLine(Line):
    observation_space = Dict(
        {"arm": Dict({"x": Box(-1, 1, (1,))}), "bias": Box(0, 9, (1, 2)), "label": Discrete(3)}
    )
    keys = ("bias", "arm")

    def observe(self):
        return {"arm": {"x": np.float32([self.x])}, "bias": np.full((1, 2), 5, np.float32), "label": 1}


class PixelLine(Line):
    observation_space = Box(0, 255, (16, 16, 3), np.uint8)

    def observe(self):
        image = np.zeros((16, 16, 3), np.uint8)
        image[:, round(7.5 * (self.x + 1))] = 255
        return image


class CameraLine(Line):
    """Two cameras of different sizes, and a number."""

    observation_space = Dict(
        {
            "front": Box(0, 255, (8, 8, 3), np.uint8),
            "wrist": Box(0, 255, (3, 10, 12), np.uint8),
            "x": Box(-1, 1, (1,)),
        }
    )

    def observe(self):
        def image(name, speed):
            shape = self.observation_space[name].shape
            return (
                (speed * (self.x + 1) + 7 * np.arange(np.prod(shape)))
                .astype(int)
                .astype(np.uint8)
                .reshape(shape)
            )

        return {"front": image("front", 100), "wrist": image("wrist", 60), "x": np.float32([self.x])}


class StereoLine(CameraLine):
    """Its cameras are of one size."""

    observation_space = Dict(
        CameraLine.observation_space.spaces | {"wrist": CameraLine.observation_space["front"]}
    )


class Fatal(Line):
    """Kills its process at its 25th step, if it is the one that takes away the file `kill-one`."""

    steps = 0

    def step(self, action):
        self.steps += 1
        with suppress(FileNotFoundError):
            if self.steps == 25:
                Path("kill-one").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Preempted(Line):
    """At its 25th step it sends SIGTERM to the process in SWEEP_PID, and from then on it is slow."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 25:
            os.kill(int(os.environ["SWEEP_PID"]), signal.SIGTERM)
        time.sleep(0.2 * (self.steps >= 25))
        return super().step(action)


class Constant(gym.Env):
    """Pays 1 for ever in one state, but each episode ends after one step, in the way given."""

    observation_space, action_space = Line.observation_space, Box(1.0, 3.0, (1,))

    def __init__(self, terminate):
        self.terminate = terminate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0, 1]), {}

    def step(self, action):
        return np.float32([0, 1]), 1.0, self.terminate, not self.terminate, {}


def line_arrays(kind=Line, episodes=40):
    """One dict an episode: the point drifts left or right, and keeps to its direction."""
    env, rng, recorded = kind(), np.random.default_rng(0), []
    for seed in range(episodes):
        observations, actions, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            actions.append(np.float32([2 + (-1) ** seed * rng.uniform(0.6, 1)]))
            obs, _, terminated, truncated, _ = env.step(actions[-1])
            observations.append(obs)
            done = terminated or truncated
        recorded.append({"obs": np.array(observations), "act": np.array(actions)})
    return recorded


def line_demonstrations(kind=Line):
    return load_episodes(line_arrays(kind))


def save_line_demonstrations(path, **changes):
    recorded = line_arrays()
    arrays = {name: np.concatenate([one[name] for one in recorded]) for name in ("obs", "act")}
    np.savez(path, **arrays | {"lengths": [len(one["act"]) for one in recorded]} | changes)
    return path


class Spot(gym.Env):
    """One step: name the quarter of the image that holds a bright square. Actions count from `start`."""

    observation_space = PixelLine.observation_space

    def __init__(self, start=0):
        self.action_space = Discrete(4, start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.quarter, self.image = self.np_random.integers(4), np.zeros((16, 16, 3), np.uint8)
        top, left = 8 * (self.quarter // 2) + 2, 8 * (self.quarter % 2) + 2
        self.image[top : top + 4, left : left + 4] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action - self.action_space.start == self.quarter), True, False, {}
