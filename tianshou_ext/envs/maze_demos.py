"""Demonstrations for the maze: short trips between random cells, none of which shows the task."""

import numpy as np

from tianshou_ext.envs.maze import Cell, Maze

LONGEST_TRIP = 10  # cells; the task's start and goal are 15 apart
TRIP_STEP_LIMIT = 800


def maze_demonstrations(steps: int, seed: int) -> dict[str, np.ndarray]:
    """Whole trips of a noisy waypoint controller, `steps` steps or a few more, for `load_episodes`."""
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
    return {
        "obs": np.array(observations, np.float32),
        "act": np.array(actions, np.float32),
        "lengths": np.array(lengths),
    }


def _waypoints(maze: Maze, distances: dict[Cell, int]) -> dict[Cell, np.ndarray]:
    """For each cell, the centre of the neighbour that is nearest to the goal."""
    return {cell: maze.centre_of(min(maze.neighbours(cell), key=distances.__getitem__)) for cell in distances}
