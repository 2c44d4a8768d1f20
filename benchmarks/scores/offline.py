"""`train refine` with no environment, and then its policy and its own clone on the same new starts."""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import gymnasium as gym

import tianshou_ext.algorithms.bc.recipe  # so that importing is not timed
import tianshou_ext.algorithms.refine.recipe  # noqa: F401
from benchmarks.tasks.kitchen import TASKS as MIXED_TASKS
from tianshou_ext import evaluate, train
from tianshou_ext.envs.make import make_env
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.storage.files import write_text


def kitchen(tasks: tuple[str, ...]) -> gym.Env:
    """With only the part of the observation that was recorded."""
    env = make_env("FrankaKitchen-v1", {"tasks_to_complete": list(tasks)})
    return gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(env, ["observation"]))


def named(name: str, **arguments: int) -> partial:
    return partial(make_env, name, arguments)


# The environment, and the episodes of an evaluation.
TASKS = {
    "pendulum": (named("Pendulum-v1"), 100),
    "maze": (named("TianshouExt/Maze-v0"), 30),
    "mixed": (partial(kitchen, MIXED_TASKS), 20),
    "pusht": (named("examples.pusht:make"), 50),
    "square": (named("benchmarks.tasks.square:make"), 50),
    "door": (named("AdroitHandDoorSparse-v1"), 50),
    "relocate": (named("AdroitHandRelocateSparse-v1", max_episode_steps=450), 30),
    "kitchen": (partial(kitchen, ("microwave", "kettle", "light switch", "slide cabinet")), 20),
    "car": (named("benchmarks.tasks.variants:mountain_car"), 100),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--data", required=True)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    run, began = args.out / "run", time.process_time()
    if (run / "result.json").exists() or (run / "bc").exists():
        raise SystemExit(f"{run} has begun before, so its CPU time is unknown: remove it")
    train("refine", data=args.data, out=run, seed=args.seed, progress=False, policy={"samples": args.samples})
    result = {"cpu_seconds": time.process_time() - began}
    env, episodes = TASKS[args.task]
    for prefix, path in {"": run, "clone_": run / "bc"}.items():
        played = evaluate(path, env=env, episodes=episodes, seed=RunConfig(seed=args.seed).final_seed)
        kept = {name: played[name] for name in ("return", "return_std", "success_last") if name in played}
        result |= {prefix + name: x for name, x in kept.items()} | {f"{prefix}steps": played["length"]}
    write_text(args.out / "result.json", json.dumps(result))


if __name__ == "__main__":
    main()
