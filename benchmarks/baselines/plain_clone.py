"""The baseline that a user could write in twenty lines: an MLP from an observation to its action.

It has the width, depth and batch of `bc`'s regression, and plays the starts of a run with the same seed.
"""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import yaml
from torch import nn

from tianshou_ext import load_episodes
from tianshou_ext.data.episodes.validation import matching_keys
from tianshou_ext.envs.make import make_env
from tianshou_ext.envs.monitor import Outcome, summarize
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.config import RunConfig

UPDATES, BATCH, EPISODES = 4_000, 256, 100


def clone(obs: torch.Tensor, act: torch.Tensor, space: gym.Space):
    mean, std, discrete = obs.mean(0), obs.std(0) + 1e-3, isinstance(space, gym.spaces.Discrete)
    if not discrete:
        center, half = (torch.tensor(x / 2) for x in (space.high + space.low, space.high - space.low))
        act = (act - center) / half
    size = space.n if discrete else act.shape[1]
    layers = nn.Linear(obs.shape[1], 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, size)
    network, loss = nn.Sequential(*layers), nn.CrossEntropyLoss() if discrete else nn.MSELoss()
    optim = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for _ in range(UPDATES):
        rows = torch.randint(len(obs), (BATCH,))
        optim.zero_grad()
        loss(network((obs[rows] - mean) / std), act[rows]).backward()
        optim.step()

    def policy(seen: torch.Tensor) -> np.ndarray:
        output = network((seen - mean) / std).detach()
        return (output.argmax() if discrete else center + half * output.clamp(-1, 1)).numpy()[()]

    return policy


def play(env: gym.Env, policy, seed: int) -> Outcome:
    obs, rewards, flags, done = env.reset(seed=seed)[0], [], [], False
    while not done:
        obs, reward, terminated, truncated, info = env.step(policy(obs))
        rewards.append(float(reward))
        flags.append(info.get("success", info.get("is_success")))
        done = terminated or truncated
    successes = () if flags[-1] is None else (any(flags), bool(flags[-1]))
    return Outcome(sum(rewards), len(rewards), *successes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", required=True)
    parser.add_argument("--env-kwargs", type=yaml.safe_load, default={})
    parser.add_argument("--data", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    env, data = make_env(args.env, args.env_kwargs), load_episodes(args.data)
    flatten = ObservationPreprocessor(
        env.observation_space, matching_keys(data, env.observation_space)
    ).flatten
    obs = torch.cat([flatten(one.obs)[: one.n_steps] for one in data])
    act = torch.tensor(np.concatenate([one.act for one in data]))
    policy = clone(obs, act.float() if act.is_floating_point() else act, env.action_space)
    first = RunConfig(seed=args.seed).final_seed
    outcomes = [play(env, lambda seen: policy(flatten(seen)), first + i) for i in range(EPISODES)]
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "result.json").write_text(json.dumps(summarize(outcomes)))


if __name__ == "__main__":
    main()
