"""A small image task: steer a red dot to a green one. Run as a script, it records demonstrations."""

import argparse
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

SIDE, SPEED, RADIUS, STEP_LIMIT = 24, 0.1, 0.2, 30


class Dot(gym.Env):
    """Both dots start anywhere in the square, and only a 24 x 24 image shows where.

    A step pays the distance gained. Coming within `RADIUS` pays 1 more and ends the episode.
    """

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)

    def __init__(self) -> None:
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.dots[0] - self.dots[1]))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.dots = np.zeros((2, 2))
        while self.distance < 3 * RADIUS:
            self.dots = self.np_random.uniform(-0.9, 0.9, (2, 2))
        return self._draw(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        before = self.distance
        self.dots[0] = np.clip(self.dots[0] + SPEED * action, -1, 1)
        reached = self.distance < RADIUS
        return self._draw(), before - self.distance + reached, reached, False, {"success": reached}

    def _draw(self) -> np.ndarray:
        bumps = np.exp(-(((np.linspace(-1.4, 1.4, SIDE) - self.dots[..., None]) / 0.25) ** 2))
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        image[..., :2] = 255 * np.einsum("dy,dx->yxd", bumps[:, 1], bumps[:, 0])
        return image


def make() -> gym.Env:
    return gym.wrappers.TimeLimit(Dot(), STEP_LIMIT)


def main() -> None:
    """Straight runs between random points, which take no notice of the green dot."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    env, rng, episodes = Dot(), np.random.default_rng(args.seed), 300
    env.reset(seed=args.seed)
    observations, actions = [], []
    for _ in range(episodes):
        observations.append(env.reset()[0])
        waypoint = env.dots[0]
        for _ in range(STEP_LIMIT):
            while np.linalg.norm(waypoint - env.dots[0]) < RADIUS:
                waypoint = rng.uniform(-0.9, 0.9, 2)
            heading = waypoint - env.dots[0]
            actions.append(np.clip(heading / np.abs(heading).max() + 0.1 * rng.normal(size=2), -1, 1))
            observations.append(env.step(actions[-1])[0])
    args.out.mkdir(parents=True)
    np.savez_compressed(args.out / "data.npz", obs=observations, act=actions, lengths=[STEP_LIMIT] * episodes)


if __name__ == "__main__":
    main()
