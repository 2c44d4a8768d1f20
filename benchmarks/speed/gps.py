"""How an MDGPS iteration, rollouts included, grows with the conditions and the horizon, on one thread."""

from collections.abc import Callable
from functools import partial

import gymnasium as gym
import torch
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.utils import LazyLogger

import tianshou_ext as ext
from benchmarks.speed.timing import Row, in_turns
from tianshou_ext.algorithms.gps import costs
from tianshou_ext.host import epochs

CONDITIONS, HORIZON, ROLLOUTS = 4, 50, 5
FIT_UPDATES = 100  # the network's fit costs the same at any size, so a long one would flatter the ratios


def iteration(n_conditions: int, horizon: int) -> Callable[[], object]:
    new_env = partial(gym.make, "TianshouExt/Navigation-v0", terminate=False, max_episode_steps=horizon)
    env, rows = new_env(), n_conditions * horizon * ROLLOUTS
    policy = ext.MDGPSPolicy(
        observation_space=env.observation_space,
        action_space=env.action_space,
        cost=costs.navigation,
        n_conditions=n_conditions,
        episode_length=horizon,
        fit_updates=FIT_UPDATES,
    )
    envs = DummyVectorEnv([lambda: ext.Conditions(new_env(), range(n_conditions))] * ROLLOUTS)
    collector = Collector(policy, envs, ext.UniformVectorReplayBuffer(rows, ROLLOUTS))
    collector.reset()
    return partial(next, epochs(policy, collector, steps=rows, batch_size=64, logger=LazyLogger()))


def measure() -> list[Row]:
    torch.manual_seed(0)
    sizes = {"usual": (1, 1), "conditions": (10, 1), "horizon": (1, 10)}
    rivals = {name: iteration(m * CONDITIONS, t * HORIZON) for name, (m, t) in sizes.items()}
    seconds = in_turns(rivals, turns=3, calls=1)
    usual = seconds.pop("usual")
    ratios = ", ".join(f"{time / usual:.1f} x as long with 10 x the {name}" for name, time in seconds.items())
    return [Row(f"MDGPS iteration, {CONDITIONS} conditions of {HORIZON} steps", usual, ratios)]
