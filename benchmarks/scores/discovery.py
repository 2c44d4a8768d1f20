"""Discover objects with default settings, and score the detector against true labels on new episodes."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from matplotlib.image import imsave
from sklearn.metrics import adjusted_rand_score, f1_score

from benchmarks.tasks import crafter_world
from encoders import Detector
from encoders.detection import PRESENT
from tianshou_ext import discover_objects


def scene(name: str) -> tuple[gym.Env, Callable[[gym.Env], np.ndarray]]:
    """An environment, and what reads its true grid."""
    if name == "minigrid":
        from benchmarks.tasks import babyai

        return babyai.make([7], grey=False), babyai.true_labels
    if name == "crafter":
        return crafter_world.make(), crafter_world.true_labels
    noise = {"hunter": 0.0, "noisy": 0.1}[name]
    return gym.make("TianshouExt/Hunter-v0", noise=noise), lambda env: env.unwrapped.grid.copy()


def score(detector: Detector, frames: torch.Tensor, truth: np.ndarray) -> dict[str, float]:
    """F1 over cells, and the Rand index over true objects alone: the floor would flatter it.

    Cells whose truth is negative are left out.
    """
    with torch.no_grad():
        objects = detector(frames)
    found = ((objects.label + 1) * (objects.presence >= PRESENT)).numpy().reshape(truth.shape)
    found, truth = found[truth >= 0], truth[truth >= 0]
    return {
        "f1": f1_score(truth > 0, found > 0),
        "ari": adjusted_rand_score(truth[truth > 0], found[truth > 0]),
        "categories": detector.n_categories,
        "true_categories": len(np.unique(truth[truth > 0])),
    }


def starts(env: gym.Env, labels: Callable, count: int = 500) -> tuple[torch.Tensor, np.ndarray]:
    frames, truth = zip(*[(env.reset(seed=10**6 + n)[0], labels(env)) for n in range(count)], strict=True)
    return torch.tensor(np.array(frames)).movedim(-1, 1), np.array(truth)


def scores_by_light(detector: Detector, env: Any, count: int = 2000) -> dict[str, float]:
    """On every fifth frame of random play in Crafter: all of them, and those of each time of day."""
    env.action_space.seed(10**6)
    obs, played = env.reset(seed=10**6)[0], []
    for step in range(5 * count):
        if step % 5 == 0:
            played.append((obs, crafter_world.true_labels(env), crafter_world.time_of_day(env)))
        obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            obs, _ = env.reset()
    images, truth, times = map(np.array, zip(*played, strict=True))
    frames = torch.tensor(images).movedim(-1, 1)
    return score(detector, frames, truth) | {
        f"{when}_{name}": value
        for when in np.unique(times)
        for name, value in score(detector, frames[times == when], truth[times == when]).items()
        if name in ("f1", "ari")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", choices=["hunter", "noisy", "minigrid", "crafter"])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--tile", type=int)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.set_num_threads(1)
    (env, labels), began = scene(args.scene), time.monotonic()
    detector = discover_objects(env, seed=args.seed, method=args.method, tile=args.tile)
    seconds = time.monotonic() - began
    if args.scene == "crafter":  # its episodes all start by day
        scores = scores_by_light(detector, env)
    else:
        scores = score(detector, *starts(env, labels))
    result = {"discovery_seconds": seconds, **scores}
    args.out.mkdir(parents=True, exist_ok=True)
    imsave(args.out / "found.png", detector.draw(starts(env, labels, 1)[0])[0].numpy())
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
