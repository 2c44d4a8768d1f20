"""A task in which the goal names one of several objects."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

KINDS, SIDE = 8, 5
MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


class Errand(gym.Env):
    """Walk to the named object, which pays 1 and ends the episode.

    An object is its kind, one-hot, and its offset from the walker; the goal is a kind. Rows past the count
    are padding that looks like objects.
    """

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Dict(
        {"objects": Box(-2, 2, (KINDS, KINDS + 2)), "goal": Box(0, 1, (KINDS,)), "count": Box(0, KINDS, (1,))}
    )

    def __init__(self, counts: list[int]) -> None:
        self.counts = counts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = self.np_random.choice(self.counts)
        self.kinds = np.eye(KINDS)[self.np_random.permutation(KINDS)]
        cells = np.stack(divmod(self.np_random.choice(SIDE**2, KINDS + 1, replace=False), SIDE), 1)
        self.walker, self.places, self.wanted = cells[0], cells[1:], self.np_random.integers(self.count)
        return self._observe(), {}

    def step(self, action):
        self.walker = (self.walker + MOVES[action]).clip(0, SIDE - 1)
        arrived = bool((self.walker == self.places[self.wanted]).all())
        return self._observe(), float(arrived), arrived, False, {"success": arrived}

    def _observe(self):
        objects = np.hstack([self.kinds, (self.places - self.walker) / 2])
        parts = {"objects": objects, "goal": self.kinds[self.wanted], "count": [self.count]}
        return {name: np.float32(part) for name, part in parts.items()}


def make(counts: list[int] = (2, 3)) -> gym.Env:
    """Eight steps reach any cell, but leave none for visiting objects in turn."""
    return gym.wrappers.TimeLimit(Errand(list(counts)), 2 * (SIDE - 1))
