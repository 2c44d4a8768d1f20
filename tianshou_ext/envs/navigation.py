"""A point must reach a goal in the plane. The sub-tasks are the goal's x and y (Esteban et al., 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.envs.subtasks_keys import REWARD_KEY, TERMINATED_KEY
from tianshou_ext.errors import require


@dataclass(kw_only=True, eq=False)
class Navigation(gym.Env):
    """The observation is the position, and the action a displacement in [-1, 1]².

    At a distance D, a task pays −D − log_cost·ln(1 + D / radius), less the action's cost, and less
    `goal_bonus` outside the radius. Rewards use the position before the move, and terminals the one after.
    """

    goal: Sequence[float] = (-2.0, -2.0)
    start: Sequence[float] = (4.0, 4.0)
    start_noise: float = 0.1
    noise: float = 0.1
    bound: float = 7.0
    radius: float = 0.1
    log_cost: float = 2.0
    action_cost: float = 5.0
    sub_action_cost: float = 2.5
    goal_bonus: float = 0.0
    terminate: bool = True
    render_mode: str | None = None
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __post_init__(self) -> None:
        require(min(self.bound, self.radius) > 0, "bound and radius must be positive")
        require(min(self.noise, self.start_noise) >= 0, "noise and start_noise must be 0 or more")
        require(np.shape(self.goal) == np.shape(self.start) == (2,), "goal and start must each be (x, y)")
        self.observation_space = gym.spaces.Box(-self.bound, self.bound, (2,))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._place(np.array(self.start), self.start_noise), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action, distances = np.clip(action, -1, 1), self._distances()
        efforts = (action @ action) * np.array([self.sub_action_cost, self.sub_action_cost, self.action_cost])
        rewards = -distances - self.log_cost * np.log1p(distances / self.radius) - efforts
        rewards -= self.goal_bonus * (distances >= self.radius)
        obs = self._place(self.position + action, self.noise)
        reached = self._distances() <= self.radius
        ends = reached & self.terminate
        info = {
            REWARD_KEY: rewards[:2].astype(np.float32),
            TERMINATED_KEY: ends[:2],
            "success": bool(reached[2]),
        }
        return obs, float(rewards[2]), bool(ends[2]), False, info

    def render(self) -> Any:
        """The goal in green and the point in black."""
        axis, image = np.linspace(-self.bound, self.bound, 256), np.full((256, 256, 3), 255, np.uint8)
        for (x, y), colour in ((self.goal, (0, 160, 0)), (self.position, (0, 0, 0))):
            image[np.hypot(axis - x, axis[::-1, None] - y) < self.bound / 40] = colour
        return image

    def _place(self, position: np.ndarray, noise: float) -> np.ndarray:
        self.position = self.np_random.normal(position, noise).clip(-self.bound, self.bound)
        return self.position.astype(np.float32)

    def _distances(self) -> np.ndarray:
        """In x, in y, and in the plane."""
        gaps = abs(self.position - self.goal)
        return np.append(gaps, np.hypot(*gaps))
