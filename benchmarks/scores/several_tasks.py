"""One clone of three Meta-World tasks beside a clone of each, and what one does when told another task."""

import argparse
import json
from functools import cache, reduce
from itertools import permutations, product
from operator import add
from pathlib import Path

from benchmarks.learning_runs import ALIKE, ARMS
from examples.robot_arm import demonstrate, make
from tianshou_ext import evaluate, train
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.storage.files import write_text

EPISODES, CROSSED_EPISODES = 100, 20


def measure(seed: int, out: Path) -> dict[str, float]:
    @cache
    def demonstrations(task: str):
        return demonstrate(task, seed).as_task(task)

    def clone(*tasks: str) -> Path:
        data, run = reduce(add, map(demonstrations, tasks)), out / "+".join(tasks)
        train("bc", data=data, env=make, seed=seed, final_episodes=0, progress=False, out=run)
        return run

    def success(run: Path, scene: str, told: str, episodes: int) -> float:
        """Every policy meets the same starts."""
        first = RunConfig(seed=seed).final_seed
        result = evaluate(run, env=make, env_kwargs={"task": scene}, task=told, episodes=episodes, seed=first)
        return result["success"]

    shared, found = clone(*ARMS), {}
    for task in ARMS:
        found[f"one_{task}"] = success(shared, task, task, EPISODES)
        found[f"each_{task}"] = success(clone(task), task, task, EPISODES)
    for scene, told in permutations(ARMS[:2]):
        found[f"one_{scene}_told_{told}"] = success(shared, scene, told, CROSSED_EPISODES)
    alike = clone(*ALIKE)
    for scene, told in product(ALIKE, repeat=2):
        found[f"alike_{scene}_told_{told}"] = success(alike, scene, told, CROSSED_EPISODES)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    write_text(args.out / "result.json", json.dumps(measure(args.seed, args.out)))
