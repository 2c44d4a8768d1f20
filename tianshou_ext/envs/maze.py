"""`TianshouExt/Maze-v0`: cross a large maze for a single reward."""

import contextlib
import io
import tempfile
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.errors import import_extra

Cell = tuple[int, int]
START: Cell = (1, 1)
GOAL: Cell = (7, 10)


class Maze(gym.Env):
    """Gymnasium-Robotics' `PointMaze_Large-v3` from a fixed start cell to a fixed goal cell.

    The observation is (x, y, vx, vy). Reaching the goal pays 1 and ends the episode. `info` holds
    `success` and `goal_obs`, the observation of a ball at rest on the goal.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        with contextlib.redirect_stderr(io.StringIO()):  # it prints a notice about unrelated tasks
            point_maze = import_extra("gymnasium_robotics.envs.maze.point_maze", "robotics")
        layout = import_extra("gymnasium_robotics.envs.maze.maps", "robotics").LARGE_MAZE
        # It leaves its model in the temporary folder, in old releases under one name for all processes.
        with tempfile.TemporaryDirectory() as private:
            shared, tempfile.tempdir = tempfile.tempdir, private
            try:
                self._env = point_maze.PointMazeEnv(layout, render_mode, continuing_task=False)
            finally:
                tempfile.tempdir = shared
        self.walls = np.array(layout, dtype=bool)
        self.render_mode = render_mode
        self.observation_space = self._env.observation_space["observation"]
        self.action_space = self._env.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode; `options` may name another `reset_cell` or `goal_cell` as (row, column)."""
        super().reset(seed=seed)
        cells = {"reset_cell": START, "goal_cell": GOAL, **(options or {})}
        obs, _ = self._env.reset(seed=seed, options=cells)
        self._goal_obs = np.append(obs["desired_goal"], [0.0, 0.0])
        return obs["observation"], {"success": False, "goal_obs": self._goal_obs.copy()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, reached, _, _ = self._env.step(action)
        info = {"success": reached, "goal_obs": self._goal_obs.copy()}
        return obs["observation"], float(reward), reached, False, info

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top, in the units of the observation."""
        rows, columns = self.walls.shape
        return -columns / 2, columns / 2, -rows / 2, rows / 2

    def cell_at(self, position: np.ndarray) -> Cell:
        row, column = self._env.maze.cell_xy_to_rowcol(position)
        return int(row), int(column)

    def centre_of(self, cell: Cell) -> np.ndarray:
        return self._env.maze.cell_rowcol_to_xy(cell)

    def neighbours(self, cell: Cell) -> list[Cell]:
        row, column = cell
        around = [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]
        return [other for other in around if not self.walls[other]]

    def distances_to(self, goal: Cell) -> dict[Cell, int]:
        """The length in cells of the shortest path from every free cell."""
        distances, frontier = {goal: 0}, deque([goal])
        while frontier:
            cell = frontier.popleft()
            for other in self.neighbours(cell):
                if other not in distances:
                    distances[other] = distances[cell] + 1
                    frontier.append(other)
        return distances
