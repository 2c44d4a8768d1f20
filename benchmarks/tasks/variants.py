"""Variants of stock tasks and of their recordings."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext import load_episodes


class PaidAtTheFlag(gym.Wrapper):
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, _, reached, truncated, _ = self.env.step(action)
        return obs, float(reached), reached, truncated, {"success": reached}


class WithoutVelocity(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-1, 1, (2,))

    def observation(self, obs: np.ndarray) -> np.ndarray:
        return obs[:2]


def mountain_car() -> gym.Env:
    return PaidAtTheFlag(gym.make("MountainCar-v0"))


def blind_pendulum() -> gym.Env:
    return WithoutVelocity(gym.make("Pendulum-v1"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a part of a recording as data.npz.")
    parser.add_argument("--data", required=True)
    parser.add_argument("--every", type=int, default=1, help="keep one episode in this many")
    parser.add_argument("--columns", type=int, help="keep this many numbers of the observation")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    data = load_episodes(args.data)
    kept = (replace(one, obs=one.obs[:, : args.columns]) for one in list(data)[:: args.every])
    data.with_episodes(kept).save(args.out / "data.npz")


if __name__ == "__main__":
    main()
