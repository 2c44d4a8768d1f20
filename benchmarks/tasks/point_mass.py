"""A linear system with a quadratic cost, whose best controller is known."""

import gymnasium as gym
import numpy as np
import torch

# Two positions, then two velocities.
A = np.eye(4) + 0.2 * np.eye(4, k=2)
B = 0.2 * np.eye(4, 2, k=-2)
STATE_WEIGHTS, ACTION_WEIGHT = np.array([1, 1, 0.1, 0.1]), 0.1


class PointMass(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=4)
        return self.x, {}

    def step(self, action):
        reward = -STATE_WEIGHTS @ self.x**2 - ACTION_WEIGHT * action @ action
        self.x = A @ self.x + B @ action
        return self.x, reward, False, False, {}


def make(horizon: int = 20) -> gym.Env:
    return gym.wrappers.TimeLimit(PointMass(), horizon)


def cost(x: torch.Tensor, u: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
    return x.new_tensor(STATE_WEIGHTS) @ x**2 + ACTION_WEIGHT * u @ u


def least_cost(start: np.ndarray, horizon: int = 20) -> float:
    """By the Riccati recursion."""
    value = np.zeros((4, 4))
    for _ in range(horizon):
        gain = np.linalg.solve(ACTION_WEIGHT * np.eye(2) + B.T @ value @ B, B.T @ value @ A)
        value = np.diag(STATE_WEIGHTS) + A.T @ value @ (A - B @ gain)
    return start @ value @ start
