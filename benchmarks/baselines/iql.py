"""d3rlpy's IQL, trained for the CPU time of an offline run of ours, and played on the same starts.

d3rlpy pins another Gymnasium, so it trains in an environment of its own: see `make d3rlpy`.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import torch

from benchmarks.scores.offline import TASKS
from tianshou_ext import load_episodes
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.storage.files import write_text

PYTHON = os.environ.get("D3RLPY_PYTHON", ".venv/d3rlpy/bin/python")


def train(ours: Path, out: Path, seed: int, bound: np.ndarray) -> int:
    """On the data of `ours`, with its discount. Returns the number of updates."""
    config, arrays = RunFolder(ours / "run").saved_config(), {}
    for i, one in enumerate(load_episodes(config["data"])):
        arrays |= {
            f"obs{i}": one.obs,
            f"act{i}": one.act / bound,
            f"rew{i}": one.rew,
            f"end{i}": one.terminated,
        }
    out.mkdir(parents=True, exist_ok=True)
    np.savez(out / "logs.npz", **arrays)
    seconds = json.loads((ours / "result.json").read_text())["cpu_seconds"]
    script = Path(__file__).with_name("iql_training.py")
    command = [PYTHON, "-P", script, out, *map(str, (seed, seconds, config["policy"]["gamma"]))]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("ours", type=Path, help="a folder that benchmarks.scores.offline wrote")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    make_env, episodes = TASKS[args.task]
    env = make_env()
    updates = train(args.ours, args.out, args.seed, env.action_space.high)
    actor, returns = torch.jit.load(args.out / "actor.pt"), np.zeros(episodes)
    for episode in range(episodes):
        obs, done = env.reset(seed=RunConfig(seed=args.seed).final_seed + episode)[0], False
        while not done:
            act = actor(torch.as_tensor(obs, dtype=torch.float32)[None])[0].numpy(force=True)
            obs, reward, terminated, truncated, _ = env.step(act * env.action_space.high)
            returns[episode] += reward
            done = terminated or truncated
    write_text(args.out / "result.json", json.dumps({"return": returns.mean(), "iql_updates": updates}))


if __name__ == "__main__":
    main()
