"""A chain of three states, whose exact values differ by state and by action."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from tests.tasks import Line

GAMMA = 0.7
STATES = np.float32([[1, 0], [0, 1], [-1, -1]])
BEST_ACTIONS = np.array([2.5, 1.5, 2.2])
BEST_REWARDS = np.array([-0.6, 0.4, 1.2])
BEST_VALUES = np.array([-0.6 + GAMMA * (0.4 + GAMMA * 1.2), 0.4 + GAMMA * 1.2, 1.2])


class Chain(gym.Env):
    """Any action leads to the next state, and pays less the further it is from the best. The last terminates.

    An episode starts anywhere and lasts one step, so values travel only through truncations. The control
    reports those as terminations. An action is then worth its reward alone, which misses by 0.84 or more.
    """

    observation_space, action_space = Line.observation_space, Box(1.0, 3.0, (1,))

    def __init__(self, control=False):
        self.control = control

    def observe(self, state):
        return STATES[state]

    def cost(self, action):
        return (action[0] - BEST_ACTIONS[self.state]) ** 2 / 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(3)
        return self.observe(self.state), {}

    def step(self, action):
        reward, terminated = (
            BEST_REWARDS[self.state] - self.cost(action),
            bool(self.state == 2 or self.control),
        )
        # Sub-tasks that want a low and a high action, so that each best one lies between theirs.
        info = {"state": self.state, "sub_reward": -np.square(action - np.float32([1.2, 2.8]))}
        return self.observe((self.state + 1) % 3), reward, terminated, not terminated, info
