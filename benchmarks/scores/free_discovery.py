"""Discover objects that move freely, with default settings, and score them against their true centres."""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from matplotlib.image import imsave
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from benchmarks.tasks import free_errand
from encoders import Detector
from encoders.detection import PRESENT
from tianshou_ext import discover_objects

TOLERANCE = 2  # pixels
Truth = tuple[np.ndarray, np.ndarray]  # the objects' centres [n, 2] in pixels, and their kinds [n]


def errand_frames(count: int) -> tuple[torch.Tensor, list[Truth]]:
    """Starts with 2 to 8 objects beside the walker."""
    env, frames, truths = free_errand.make(range(2, 9)).unwrapped, [], []
    for number in range(count):
        frames.append(env.reset(seed=10**6 + number)[0]["image"])
        truths.append((env.places, env.kinds))
    return torch.tensor(np.array(frames)).movedim(-1, 1), truths


def pusht() -> gym.Env:
    return gym.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels")


def pusht_frames(count: int) -> tuple[torch.Tensor, list[Truth]]:
    """Each from an episode of its own, after up to nine random steps. Centres are of the shapes' areas."""
    env, frames, truths = pusht().unwrapped, [], []
    env.action_space.seed(10**6)
    for number in range(count):
        frame = env.reset(seed=10**6 + number)[0]
        for _ in range(number % 10):
            frame = env.step(env.action_space.sample())[0]
        parts = list(env.block.shapes)
        middle = np.average([part.center_of_gravity for part in parts], 0, [part.area for part in parts])
        centres = np.array([env.agent.position, env.block.local_to_world(tuple(middle))])
        frames.append(frame)
        truths.append((centres * len(frame) / 512, np.arange(2)))
    return torch.tensor(np.array(frames)).movedim(-1, 1), truths


def score(detector: Detector, frames: torch.Tensor, truths: list[Truth]) -> dict[str, float]:
    """An object is found if a detection of its own lies within `TOLERANCE`.

    A frame is `exact` if all its objects are found, in as many categories as it has kinds, and nothing else.
    """
    with torch.no_grad():
        objects = detector(frames)
    pairs, exact = [], []
    for presence, centre, label, (places, kinds) in zip(*objects[:3], truths, strict=True):
        present = presence >= PRESENT
        found, labels = (centre[present].numpy() + 1) * frames.shape[:1:-1] / 2, label[present].numpy()
        distances = np.linalg.norm(places[:, None] - found, axis=-1)
        true, ours = linear_sum_assignment(distances.clip(max=2 * TOLERANCE))
        near = distances[true, ours] <= TOLERANCE
        pairs += zip(kinds[true[near]], labels[ours[near]], strict=True)
        exact.append(near.sum() == len(places) == len(found) and len(set(labels)) == len(set(kinds)))
    n_true, n_found = sum(len(kinds) for _, kinds in truths), int((objects.presence >= PRESENT).sum())
    return {
        "f1": 2 * len(pairs) / (n_true + n_found),
        "ari": adjusted_rand_score(*np.reshape(pairs, (-1, 2)).T),
        "exact": float(np.mean(exact)),
        "categories": detector.n_categories,
        "true_categories": len({kind for _, kinds in truths for kind in kinds}),
    }


def main() -> None:
    scenes = {"pusht": (pusht, pusht_frames), "errand": (free_errand.make, errand_frames)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", choices=scenes)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.set_num_threads(1)
    (make, new_frames), began = scenes[args.scene], time.monotonic()
    detector = discover_objects(make(), seed=args.seed)
    seconds = time.monotonic() - began
    frames, truths = new_frames(500)
    result = {"discovery_seconds": seconds, **score(detector, frames, truths)}
    args.out.mkdir(parents=True, exist_ok=True)
    imsave(args.out / "found.png", detector.draw(frames[6:7])[0].numpy())
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
