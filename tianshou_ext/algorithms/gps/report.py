"""The three results that tell where MDGPS stands."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch

from tianshou_ext.algorithms.gps.policy import MDGPSPolicy
from tianshou_ext.envs.conditions import CONDITION, TIME, Conditions
from tianshou_ext.errors import InputError


def condition_report(
    policy: MDGPSPolicy, env: gym.Env, train: Sequence[Any], test: Sequence[Any]
) -> dict[str, float]:
    """The mean cost and return, without noise, of the `controllers` and of the network on `train` and `test`.

    `env` is not wrapped. A gap between the first two points at the network's fit; one between the last two
    calls for more conditions.
    """
    groups = {
        "controllers": (train, True),
        "train_conditions": (train, False),
        "test_conditions": (test, False),
    }
    report = {}
    for name, (conditions, local) in groups.items():
        wrapped = Conditions(policy.checked(env), conditions)
        totals = np.mean([_play(policy, wrapped, local) for _ in conditions], 0)
        report[f"{name}_cost"], report[f"{name}_return"] = totals.tolist()
    return report


@torch.no_grad()
def _play(policy: MDGPSPolicy, env: Conditions, local: bool) -> tuple[float, float]:
    if policy.cost is None:
        raise InputError("this policy has no cost to report: set policy.cost")
    (obs, info), seen, acts, total, done = env.reset(), [], [], 0.0, False
    while not done:
        seen.append(obs)
        place = {key: np.array([info[key]]) for key in (CONDITION, TIME)}  # a Batch of all of it is slow
        acts.append(policy(Batch(obs=np.array([obs]), info=place), deterministic=True, local=local).act[0])
        obs, reward, terminated, truncated, info = env.step(policy.map_action(acts[-1]))
        total, done = total + float(reward), terminated or truncated
    x = policy.observations.flatten(np.array(seen)).double()
    u, t = x.new_tensor(np.array(acts)).reshape(len(x), -1), torch.arange(len(x), device=x.device)
    return torch.vmap(policy.cost)(x, u, t).sum().item(), total
