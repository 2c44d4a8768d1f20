"""Demonstrations for the maze: short trips between random cells, none of which shows the task."""

from pathlib import Path

import numpy as np

from tianshou_ext.envs.maze import Cell, Maze
from tianshou_ext.storage.files import replacing

LONGEST_TRIP = 10  # cells; the task's start and goal are 15 apart
TRIP_STEP_LIMIT = 800


def save_demonstrations(path: Path, seed: int, steps: int = 150_000) -> int:
    """Write whole trips of a noisy waypoint controller, `steps` steps or a few more. Returns their number."""
    maze, rng = Maze(), np.random.default_rng(seed)
    maze.reset(seed=seed)
    distances = {cell: maze.distances_to(cell) for cell in maze.distances_to((1, 1))}
    trips = [(a, b) for b in distances for a, apart in distances[b].items() if 0 < apart <= LONGEST_TRIP]
    observations: list[np.ndarray] = []
    actions: list[np.ndarray] = []
    lengths = []
    while len(actions) < steps:
        start, goal = trips[rng.integers(len(trips))]
        obs, info = maze.reset(options={"reset_cell": start, "goal_cell": goal})
        waypoints = _waypoints(maze, distances[goal]) | {goal: info["goal_obs"][:2]}
        observations.append(obs)
        length, reached = 0, False
        while not reached and length < TRIP_STEP_LIMIT:
            position, velocity = obs[:2], obs[2:]
            act = 10 * (waypoints[maze.cell_at(position)] - position) - velocity + 0.3 * rng.normal(size=2)
            actions.append(act.clip(-1, 1))
            obs, _, reached, _, _ = maze.step(actions[-1])
            observations.append(obs)
            length += 1
        lengths.append(length)
    maze.close()
    with replacing(path) as file:
        np.savez(
            file, obs=np.array(observations, np.float32), act=np.array(actions, np.float32), lengths=lengths
        )
    return len(lengths)


def _waypoints(maze: Maze, distances: dict[Cell, int]) -> dict[Cell, np.ndarray]:
    """For each cell, the centre of the neighbour that is nearest to the goal."""
    return {cell: maze.centre_of(min(maze.neighbours(cell), key=distances.__getitem__)) for cell in distances}
