"""The returns of a random and a scripted player on Hunter, between which the docs' scores are scaled."""

import argparse
import json
from collections import deque
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np

import tianshou_ext  # noqa: F401
from tianshou_ext.envs.hunter import COW, DIRECTIONS, EMPTY, PLAYER, ZOMBIE, find, neighbour

TASKS, EPISODES = {"train": "Z4C0/Z0C4", "mixed": "Z4C4"}, 2000


def scripted(grid: np.ndarray) -> int:
    """Shoot a zombie in line. Else walk to the nearest cow or firing line, and never next to a zombie."""
    (player,), zombies = find(grid, PLAYER), find(grid, ZOMBIE)
    for row, column in zombies:
        if row == player[0] or column == player[1]:
            return 5 + DIRECTIONS.index((np.sign(row - player[0]), np.sign(column - player[1])))
    seen = {player} | {neighbour(zombie, direction) for zombie in zombies for direction in DIRECTIONS}
    paths = deque([(player, 0)])
    while paths:
        cell, first_move = paths.popleft()
        if grid[cell] == COW or any(row == cell[0] or column == cell[1] for row, column in zombies):
            return first_move
        for move, direction in enumerate(DIRECTIONS, 1):
            if (ahead := neighbour(cell, direction)) not in seen and grid[ahead] in (EMPTY, COW):
                seen.add(ahead)
                paths.append((ahead, first_move or move))
    return 0


def mean_return(spawn: str, player: Callable[[np.ndarray], int]) -> float:
    env, total = gym.make("TianshouExt/Hunter-v0", spawn=spawn), 0.0
    for seed in range(EPISODES):
        env.reset(seed=seed)
        done = False
        while not done:
            _, reward, terminated, truncated, _ = env.step(player(env.unwrapped.grid))
            total, done = total + reward, terminated or truncated
    return total / EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed + EPISODES)
    players = {"random": lambda _: rng.integers(9), "scripted": scripted}
    result = {f"{name}_{task}": mean_return(TASKS[task], players[name]) for name in players for task in TASKS}
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
