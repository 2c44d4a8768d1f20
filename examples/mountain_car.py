"""Stands in for the data that you already have: a sloppy driver on MountainCarContinuous."""

import gymnasium as gym
import numpy as np

TASK = "MountainCarContinuous-v0"


def drives(count: int) -> list[dict[str, np.ndarray]]:
    """One dict an episode. The driver pushes the way that the car is going, most of the time."""
    env, rng, episodes = gym.make(TASK), np.random.default_rng(0), []
    for seed in range(count):
        observations, actions, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            if len(actions) % 10 == 0:
                effort = rng.uniform(-0.6, 1.0)
            actions.append(np.float32([np.copysign(1, observations[-1][1]) * effort]))
            obs, _, terminated, truncated, _ = env.step(actions[-1])
            observations.append(obs)
            done = terminated or truncated
        episodes.append({"obs": np.array(observations), "act": np.array(actions)})
    return episodes
