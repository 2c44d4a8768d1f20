"""Hunter: catch cows and shoot zombies on a grid, from pixels. The rules are those of OCARL's benchmark."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from tianshou_ext.envs.hunter_tiles import TILES
from tianshou_ext.errors import require

Cell = tuple[int, int]

SIDE = 8
EMPTY, ZOMBIE, PLAYER, COW, WALL = range(5)
UP, DOWN, LEFT, RIGHT = DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))
MOST_CREATURES = 49  # walls take up to 14 cells, and the player one


def ray(start: Cell, direction: Cell) -> list[Cell]:
    """The cells after `start`, up to the border."""
    cells = [(start[0] + n * direction[0], start[1] + n * direction[1]) for n in range(1, SIDE)]
    return [cell for cell in cells if min(cell) >= 0 and max(cell) < SIDE]


def neighbour(cell: Cell, direction: Cell) -> Cell:
    """At the border, the cell itself."""
    return min(max(cell[0] + direction[0], 0), SIDE - 1), min(max(cell[1] + direction[1], 0), SIDE - 1)


def find(grid: np.ndarray, kind: int) -> list[Cell]:
    return [divmod(index, SIDE) for index in np.flatnonzero(grid == kind).tolist()]


def build_walls(anchors: Sequence[Cell], directions: Sequence[Cell]) -> np.ndarray:
    """A wall from each of two anchors to the border. Where they would close off a corner, one is opened."""
    grid = np.zeros((SIDE, SIDE), np.int64)
    for anchor, direction in zip(anchors, directions, strict=True):
        for cell in (anchor, *ray(anchor, direction)):
            grid[cell] = WALL
    first, second = anchors
    if tuple(directions) == (DOWN, LEFT):
        grid[second[0], : first[1]] = EMPTY
    if tuple(directions) == (RIGHT, UP):
        grid[: first[0], second[1]] = EMPTY
    return grid


def play(grid: np.ndarray, action: int, zombie_move: Callable[[Cell], Cell]) -> tuple[float, bool, bool]:
    """One step, in place. Gives the reward, whether the player was bitten, and whether the grid is clear."""
    (player,), reward, bites = find(grid, PLAYER), 0, 0
    if action >= 5:
        for cell in ray(player, DIRECTIONS[action - 5]):
            if grid[cell] == ZOMBIE:
                grid[cell], reward = EMPTY, reward + 1
    elif action:
        ahead = neighbour(player, DIRECTIONS[action - 1])
        reward, bites = int(grid[ahead] == COW), int(grid[ahead] == ZOMBIE)
        if grid[ahead] in (EMPTY, COW):
            grid[player], grid[ahead] = EMPTY, PLAYER
    zombies = find(grid, ZOMBIE)
    for zombie in zombies:
        ahead = neighbour(zombie, zombie_move(zombie))
        bites += int(grid[ahead] == PLAYER)
        if grid[ahead] == EMPTY:
            grid[zombie], grid[ahead] = EMPTY, ZOMBIE
    cleared = not zombies and COW not in grid
    return float(reward - bites + 5 * cleared), bites > 0, cleared


class Hunter(gym.Env):
    """Actions: 0 waits, 1 to 4 move and 5 to 8 shoot, up, down, left and right.

    A cow caught or a zombie shot pays 1, and clearing the grid 5 more. A bite costs 1 and ends the episode.

    Args:
        spawn: "Z4C2" is four zombies and two cows. One of several, joined by "/", is picked for each episode.
        noise: the standard deviation of Gaussian pixel noise, as a fraction of the range.
        labels: observe a dict of the "image" and the true grid as "labels", for an oracle.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 4}  # type: ignore[misc]

    def __init__(
        self,
        spawn: str = "Z4C0/Z0C4",
        noise: float = 0.0,
        labels: bool = False,
        render_mode: str | None = None,
    ) -> None:
        found = [re.fullmatch(r"Z(\d+)C(\d+)", one.strip().upper()) for one in str(spawn).split("/")]
        require(all(found), f"spawn should be like Z4C4 or Z4C0/Z0C4, not {spawn!r}")
        self.spawns = [(int(match[1]), int(match[2])) for match in found if match]
        require(
            all(0 < sum(counts) <= MOST_CREATURES for counts in self.spawns),
            f"a world needs 1 to {MOST_CREATURES} zombies and cows, which {spawn} does not give",
        )
        require(0 <= noise <= 1, f"noise must be between 0 and 1, not {noise}")
        require(render_mode in (None, "rgb_array"), f"render_mode must be rgb_array, not {render_mode!r}")
        self.noise, self.labels, self.render_mode = noise, labels, render_mode
        image = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)
        grid = gym.spaces.Box(EMPTY, WALL, (SIDE, SIDE), np.int64)
        self.observation_space = gym.spaces.Dict({"image": image, "labels": grid}) if labels else image
        self.action_space = gym.spaces.Discrete(9)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        rng = self.np_random
        anchors = [(int(rng.integers(*span)), int(rng.integers(*span))) for span in ((1, 3), (4, 7))]
        self.grid = build_walls(anchors, [self._any_direction(anchor) for anchor in anchors])
        zombies, cows = self.spawns[rng.integers(len(self.spawns))]
        creatures = [PLAYER] + [ZOMBIE] * zombies + [COW] * cows
        self.grid.flat[rng.choice(np.flatnonzero(self.grid == EMPTY), len(creatures), replace=False)] = (
            creatures
        )
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        require(0 <= action <= 8, "Hunter's actions are 0 to 8")
        reward, bitten, cleared = play(self.grid, int(action), self._any_direction)
        return self._observe(), reward, bitten or cleared, False, {"success": cleared}

    def render(self) -> Any:
        return TILES[self.grid].swapaxes(1, 2).reshape(64, 64, 3)

    def _any_direction(self, _: Cell) -> Cell:
        return DIRECTIONS[int(4 * self.np_random.random())]

    def _observe(self) -> Any:
        image = self.render()
        if self.noise:
            image = self.np_random.normal(image, 255 * self.noise).round().clip(0, 255).astype(np.uint8)
        return {"image": image, "labels": self.grid.copy()} if self.labels else image
