"""Crafter (Hafner, ICLR 2022) as a Gymnasium environment, and its score. Run, it plays random actions."""

import argparse
import csv
import json
import zlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.runs.config import RunConfig

SIDE = 63  # Crafter's 9 x 9 tiles of 7 pixels, without the blank row and column that pad them to 64
LOG = "achievements.csv"


class Crafter(gym.Env):
    """With a folder `out`, each episode adds a row to its `LOG`: the seed, then 1 for each achievement."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)

    def __init__(self, out: str | None = None) -> None:
        self.action_space, self.out = gym.spaces.Discrete(17), out

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        import crafter  # only here, so that the tables can be made without it

        super().reset(seed=seed)
        self.episode_seed = -1 if seed is None else seed
        self.game = crafter.Env(size=SIDE, seed=int(self.np_random.integers(2**31 - 1)))
        return self.game.reset(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, reward, done, info = self.game.step(int(action))
        if done and self.out:
            Path(self.out).mkdir(parents=True, exist_ok=True)  # discovery plays before the run has a folder
            with Path(self.out, LOG).open("a", newline="") as file:
                unlocked = [int(count > 0) for count in info["achievements"].values()]
                csv.writer(file).writerow([self.episode_seed, *unlocked])
        died = not info["discount"]
        return obs, reward, died, done and not died, {}


def make(out: str | None = None) -> gym.Env:
    return gym.wrappers.TimeLimit(Crafter(out), 10_000)


def true_labels(env: Any) -> np.ndarray:
    """What each cell shows [9, 9]: 0 for grass, and -1 for the inventory and the player, who never moves."""
    game, labels = env.unwrapped.game, np.full((9, 9), -1)
    for row, column in np.ndindex(7, 9):
        material, thing = game._world[game._player.pos + np.array([column - 4, row - 3])]
        name = thing.texture if thing else str(material)
        labels[row, column] = 0 if name == "grass" else zlib.crc32(name.encode())
    labels[3, 4] = -1
    return labels


def time_of_day(env: Any) -> str:
    """`night` is when Crafter adds noise to its frames. In `sleep` they are grey."""
    game = env.unwrapped.game
    return "sleep" if game._player.sleeping else "day" if game._world.daylight >= 0.5 else "night"


def score(unlocked: np.ndarray) -> float:
    """exp(mean ln(1 + sᵢ)) − 1, where sᵢ is the percentage of episodes [N, 22] with achievement i."""
    return float(np.expm1(np.log1p(100 * unlocked.mean(0)).mean()))


def read_log(out: Path) -> tuple[np.ndarray, np.ndarray]:
    """The episodes' seeds [N], and their achievements [N, 22]."""
    rows = np.loadtxt(out / LOG, delimiter=",", ndmin=2)
    return rows[:, 0], rows[:, 1:]


def scores(out: Path, seed: int, final_episodes: int) -> dict[str, float]:
    """Crafter's own `score` is over all training episodes. The seeds tell those from evaluations."""
    (seeds, unlocked), config = read_log(out), RunConfig(seed=seed)
    evaluated = (config.eval_seed <= seeds) & (seeds < config.final_seed + final_episodes)
    final = evaluated & (seeds >= config.final_seed)
    return {"score": score(unlocked[~evaluated]), "final_score": score(unlocked[final])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    (args.out / LOG).unlink(missing_ok=True)
    env = gym.wrappers.RecordEpisodeStatistics(make(args.out), args.episodes)
    env.action_space.seed(args.seed)
    for episode in range(args.episodes):
        env.reset(seed=RunConfig(seed=args.seed).final_seed + episode)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    earned = score(read_log(args.out)[1])
    result = {"return": float(np.mean(env.return_queue)), "score": earned, "final_score": earned}
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
