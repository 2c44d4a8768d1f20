"""From the folders that `learning_runs` wrote to the small CSV files in docs/results."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks.learning_runs import ROOT
from benchmarks.tasks import crafter_world
from benchmarks.tasks.kitchen import OTHER_TASKS, task_shares
from tianshou_ext import evaluate, load, load_episodes
from tianshou_ext.envs.maze import GOAL, Maze

CURVES, FINALS = Path("docs/results/curves.csv"), Path("docs/results/finals.csv")
KITCHEN = CURVES.with_name("kitchen.csv")
PEG_ENV = "TianshouExt/PegInsertion-v0"
DROPPED = ("seconds", "updates", "eval_steps", "episodes", "length", "return_std", "stride", "spread")
# Evaluations in another environment than the training one: its name, its arguments and the episodes.
TRANSFERS = {
    "hunter": (None, {"spawn": "Z4C4"}, 500),
    "babyai": ("benchmarks.tasks.babyai:make", {"distractors": [7]}, 200),
    "errand": ("benchmarks.tasks.errand:make", {"counts": [8]}, 200),
    "free-errand": ("benchmarks.tasks.free_errand:make", {"counts": [8]}, 200),
}


def rank_correlations(run: Path) -> dict[str, float]:
    """Of the value with the shortest path to the goal cell: at rest in each cell, and in the trips."""
    maze, icvf = Maze(), load(run)
    trips = load_episodes(run.with_name(run.name.replace("icvf", "trips")) / "data.npz")
    distances, goal = maze.distances_to(GOAL), np.append(maze.centre_of(GOAL), [0, 0])
    states = {
        "rank_at_rest": np.array([[*maze.centre_of(cell), 0, 0] for cell in distances]),
        "rank_moving": np.concatenate([trip.obs for trip in trips])[::10],
    }
    return {
        name: spearmanr(-icvf.value(obs, goal), [distances[maze.cell_at(one)] for one in obs])[0]
        for name, obs in states.items()
    }


def numbers(result: dict, prefix: str = "") -> dict[str, float]:
    kept = {name: x for name, x in result.items() if isinstance(x, int | float) and name not in DROPPED}
    return {prefix + name: float(x) for name, x in kept.items()}


def mixed_worlds_read_whole(run: Path) -> dict:
    """Hunter's test, with `familiar_scenes` off."""
    policy, (_, arguments, episodes) = load(run), TRANSFERS["hunter"]
    policy.config = replace(policy.config, familiar_scenes=False)
    policy.save(whole := run / "whole_scenes.pt")
    return evaluate(whole, env="TianshouExt/Hunter-v0", env_kwargs=arguments, episodes=episodes)


def measures(run: str, seed: int, folder: Path) -> dict[str, float]:
    if run == "cloning/fetch-demos":  # a reward of 0 is a success
        return {"success": np.mean([episode.rew[-1] == 0 for episode in load_episodes(folder / "data.npz")])}
    if run.endswith("-demos"):
        return {"success": np.mean([episode.terminated for episode in load_episodes(folder / "data.npz")])}
    result, group = json.loads((folder / "result.json").read_text()), run.split("/")[0]
    found = numbers(result)
    if run.startswith("cloning/car-"):  # every episode succeeds, so its speed tells
        found["length"] = result["length"]
    if run == "cloning/square-refine":  # the largest simulator, and a clone that takes the most updates
        found["peak_gigabytes"] = json.loads((folder / "usage.json").read_text())["peak_gigabytes"]
        found["clone_seconds"] = json.loads((folder / "bc/result.json").read_text())["seconds"]
    if group == "control":
        found["cpu_minutes"] = json.loads((folder / "usage.json").read_text())["cpu_minutes"]
    if isinstance(result.get("detector"), dict):  # of successes; one of objects is only named
        found |= numbers(result["detector"])
    if group in TRANSFERS and (folder / "policy.pt").exists():
        env, arguments, episodes = TRANSFERS[group]
        found |= numbers(evaluate(folder, env=env, env_kwargs=arguments, episodes=episodes), "transfer_")
    if group == "peg":
        for name in ("policy", "best"):
            between = evaluate(folder / f"{name}.pt", env=PEG_ENV, env_kwargs={"between": True}, episodes=100)
            found[f"{name}_between"] = between["success"]
    if run == "hunter/ocarl":
        found |= numbers(mixed_worlds_read_whole(folder), "whole_")
    if group == "crafter" and "score" not in found:
        found |= crafter_world.scores(folder, seed, result["episodes"])
    if run == "maze/demo":
        found |= numbers(json.loads((folder.parent / "skills/result.json").read_text()), "prior_")
    if run == "maze/icvf":
        return rank_correlations(folder)
    if run.startswith("pendulum/") or run == "pixels/skills":  # the same 200 starts for prior and policy
        env = "benchmarks.tasks.dot:make" if run == "pixels/skills" else None
        longer = evaluate(folder, env=env, episodes=200)
        found |= numbers(longer) | numbers(longer.get("random", {}), "random_")
    return found


def update(file: Path, rows: pd.DataFrame) -> None:
    """Replace the runs that `rows` has. Others stay, so that a few can be made again alone."""
    kept = pd.read_csv(file)
    kept = kept[~kept.set_index(["run", "seed"]).index.isin(rows.set_index(["run", "seed"]).index)]
    pd.concat([kept, rows]).sort_values(["run", "seed"], kind="stable").round(3).to_csv(file, index=False)


def main() -> None:
    curves, finals, kitchen = [], [], []
    for out in sorted(ROOT.glob("*/*")):
        name, _, number = out.relative_to(ROOT).as_posix().rpartition("-")
        seed = int(number)
        run = name.removesuffix("-short")  # the same method on a smaller budget
        folder = out / "policy" if (out / "policy").is_dir() else out
        if not (folder / ("data.npz" if run.endswith("-demos") else "result.json")).exists():
            continue
        if not (kept := folder / "measures.json").exists():  # some take a while
            kept.write_text(json.dumps(measures(run, seed, folder)))
        found = json.loads(kept.read_text())
        finals += [
            {"run": run, "seed": seed, "measure": name, "value": value} for name, value in found.items()
        ]
        if (folder / "tasks.csv").exists() and not run.endswith(tuple(OTHER_TASKS)):
            episodes = json.loads((folder / "result.json").read_text())["episodes"]
            kitchen.append(task_shares(folder / "tasks.csv", seed, episodes).assign(run=run, seed=seed))
        if not (folder / "progress.csv").exists():
            continue
        log = pd.read_csv(folder / "progress.csv")
        if "eval/candidate_return" in log:  # `refine` is evaluated by its training episodes
            log = log[1::3].filter(["env_steps", "train/return", "train/success_last"])
            log = log.rename(columns={"train/success_last": "success"})
        else:
            log = log.filter(["env_steps", "eval/return", "eval/success"])
        curves.append(
            log.dropna().rename(columns=lambda name: name.split("/")[-1]).assign(run=run, seed=seed)
        )
    if curves:
        table = pd.concat(curves).dropna(subset="env_steps").astype({"env_steps": int})
        update(CURVES, table.reindex(columns=["run", "seed", "env_steps", "return", "success"]))
    update(FINALS, pd.DataFrame(finals))
    if kitchen:
        update(KITCHEN, pd.concat(kitchen))


if __name__ == "__main__":
    main()
