"""Small tasks with the habits of people's recordings."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import tianshou_ext as ext
from tests import host_training


class Fork(gym.Env):
    """A wall lies straight ahead, and the goal behind it. Either way round will do."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.side, self.ahead = 0.0, 0
        return np.float32([0, 0]), {}

    def step(self, action):
        self.side, self.ahead = self.side + 0.1 * float(action[0]), self.ahead + 1
        passed = self.ahead == 4 and abs(self.side) > 0.2
        return (
            np.float32([self.side, self.ahead]),
            float(passed),
            passed,
            self.ahead == 4,
            {"success": passed},
        )


def both_ways(count=40):
    env, episodes = Fork(), []
    for i in range(count):
        act = np.float32((-1) ** (i // 4 + i) * np.random.uniform(0.7, 1, (4, 1)))
        episodes.append(ext.Episode(np.array([env.reset()[0], *(env.step(one)[0] for one in act)]), act))
    return ext.Episodes(episodes)


PADS = {
    "MultiDiscrete": (MultiDiscrete([3, 2]), lambda x, y: [np.digitize(x, [-0.3, 0.3]), y > 0]),
    "MultiBinary": (MultiBinary(2), lambda x, y: [x > 0, y > 0]),
    "Tuple": (Tuple([Box(0, 4, (1,)), Discrete(2, start=5)]), lambda x, y: [2 + 2 * x, 5 + (y > 0)]),
    "Dict": (Dict(grip=Discrete(2), move=Box(-2, 2, (1,))), lambda x, y: [y > 0, 2 * x]),
}


class Pad(gym.Env):
    """Each observation is new, and has one right action."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, name):
        self.action_space, self.right = PADS[name]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return np.float32(self.np_random.uniform(-1, 1, 2))

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return self.observe(), 0.0, False, self.t == 5, {}

    def demonstrations(self):
        observations = np.float32(np.random.uniform(-1, 1, (12, 40, 2)))
        return ext.Episodes(ext.Episode(obs, 1 * np.stack(self.right(*obs.T), 1)) for obs in observations)


def reaches(count=20, wait=0, pause=0):
    """A servo, which sees its goal, is sent there. People `wait` before they start, and `pause` half way."""
    episodes = []
    for goal in np.random.uniform(0.6, 1.4, count):
        path = (
            goal
            * np.r_[np.zeros(wait), np.linspace(0, 0.5, 11), np.full(pause, 0.5), np.linspace(0.55, 1, 10)]
        )
        path = np.append(path, np.full(12, goal))
        obs = np.stack([path + np.random.normal(0, 1e-3, len(path)), np.full(len(path), goal)], 1)
        episodes.append(ext.Episode(np.float32(obs), np.float32(path[1:, None])))
    return episodes


def swings(count=24):
    """A mass is brought to rest. Its position and its velocity are observed."""
    episodes = []
    for _ in range(count):
        states, act = [np.random.uniform(-1, 1, 2)], []
        for _ in range(30):
            (x, v), push = states[-1], -0.2 * states[-1][0] - 0.7 * states[-1][1] + np.random.normal(0, 0.03)
            v += 0.2 * push + np.random.normal(0, 0.3)
            states.append([x + 0.2 * v, v])
            act.append([np.clip(push, -3, 3)])
        episodes.append(ext.Episode(np.float32(states), np.float32(act)))
    return episodes


def clone_of(episodes, action_space=None, updates=0, **options):
    data = ext.Episodes(episodes)
    spaces = {
        "observation_space": Box(-np.inf, np.inf, data[0].obs.shape[1:]),
        "action_space": action_space or Box(-4, 4, data[0].act.shape[1:]),
    }
    clone = ext.BCPolicy(**spaces, **{"width": 32} | options)
    steps = clone.process_buffer(data)
    return host_training.train_offline(clone, steps, updates, 64) if updates else clone
