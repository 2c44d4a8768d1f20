"""How often a skill prior does each of Franka Kitchen's seven tasks, beside the people."""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

import tianshou_ext as ext
from tianshou_ext.envs.make import make_env

EPISODES = 50


def tasks_done(agent: ext.Agent, env: gym.Env, seed: int) -> list[str]:
    agent.reset()
    (obs, info), over = env.reset(seed=seed), False
    while not over:
        obs, _, terminated, truncated, info = env.step(agent.act(obs))
        over = terminated or truncated
    return list(info["episode_task_completions"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("skills")
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    agent, env, data = ext.Agent(ext.load(args.skills)), make_env("FrankaKitchen-v1", {}), np.load(args.data)
    torch.manual_seed(args.seed)
    episodes = [tasks_done(agent, env, EPISODES * args.seed + number) for number in range(EPISODES)]
    shown = data["task_completions"].sum(0) / data["timeouts"].sum()
    result = {}
    for task, share in zip(data["task_names"].tolist(), shown.tolist(), strict=True):
        result |= {
            f"prior {task}": float(np.mean([task in done for done in episodes])),
            f"people {task}": share,
        }
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "result.json").write_text(json.dumps(result))
