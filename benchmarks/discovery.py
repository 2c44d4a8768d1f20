"""Discover objects with default settings, and score the detector against true labels on new episodes."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from matplotlib.image import imsave
from sklearn.metrics import adjusted_rand_score, f1_score

from encoders import Detector
from encoders.detection import PRESENT
from tianshou_ext import discover_objects


def scene(name: str) -> tuple[gym.Env, Callable[[gym.Env], np.ndarray]]:
    """An environment, and what reads its true grid."""
    if name == "minigrid":
        from benchmarks import babyai

        return babyai.make([7], grey=False), babyai.true_labels
    noise = {"hunter": 0.0, "noisy": 0.1}[name]
    return gym.make("TianshouExt/Hunter-v0", noise=noise), lambda env: env.unwrapped.grid.copy()


def score(detector: Detector, frames: torch.Tensor, truth: np.ndarray) -> dict[str, float]:
    """F1 over cells, and the Rand index over true objects alone: the floor would flatter it."""
    with torch.no_grad():
        objects = detector(frames)
    found, truth = ((objects.label + 1) * (objects.presence >= PRESENT)).numpy().ravel(), truth.ravel()
    return {
        "f1": f1_score(truth > 0, found > 0),
        "ari": adjusted_rand_score(truth[truth > 0], found[truth > 0]),
        "categories": detector.n_categories,
        "true_categories": len(np.unique(truth[truth > 0])),
    }


def starts(env: gym.Env, labels: Callable, count: int = 500) -> tuple[torch.Tensor, np.ndarray]:
    frames, truth = zip(*[(env.reset(seed=10**6 + n)[0], labels(env)) for n in range(count)], strict=True)
    return torch.tensor(np.array(frames)).movedim(-1, 1), np.array(truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", choices=["hunter", "noisy", "minigrid"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.set_num_threads(1)
    (env, labels), began = scene(args.scene), time.monotonic()
    detector = discover_objects(env, seed=args.seed)
    seconds = time.monotonic() - began
    frames, truth = starts(env, labels)
    result = {"discovery_seconds": seconds, **score(detector, frames, truth)}
    args.out.mkdir(parents=True, exist_ok=True)
    imsave(args.out / "found.png", detector.draw(frames[:1])[0].numpy())
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
