"""The recipe `icvf`, and the shaping that `--icvf` adds to the online recipes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from tianshou.data import Batch, Collector

from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.fitting import observation_space_of
from tianshou_ext.envs.shaping import GOAL_KEY, GoalPotential, ShapedCollector
from tianshou_ext.nn.observations import leaves
from tianshou_ext.policies.icvf.policy import ICVFPolicy
from tianshou_ext.recipes.common import env_factory, load_for_env, read_data
from tianshou_ext.recipes.configs import ICVFRecipe, OnlineRecipe
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.training import start, train_offline
from tianshou_ext.runs.value_picture import check_dims, plot_value


def train_icvf(config: ICVFRecipe, folder: RunFolder) -> dict[str, Any]:
    """An environment is optional: it gives the space to check the data against, and the picture's goal."""
    start(config, folder)
    data, info = read_data(config), {}
    space = observation_space_of(data)
    if config.env:
        with closing(env_factory(config)()) as env:
            space, info = env.observation_space, env.reset(seed=config.seed)[1]
    policy = ICVFPolicy(observation_space=space, device=config.device, **asdict(config.policy))
    if config.decay_lr:
        policy.lr_scheduler = torch.optim.lr_scheduler.LinearLR(policy.optim, 1.0, 0.02, config.steps)
    buffer = policy.process_buffer(data)

    goal = info.get(GOAL_KEY, _last_observation(data)) if config.goal is None else config.goal
    GoalPotential(policy, goal)  # checks the goal now, not after training
    drawable = policy.observations.size - policy.observations.n_pixels >= 2
    dims = config.picture_dims or ((0, 1) if drawable else None)
    if dims:
        check_dims(policy, dims)
    result = train_offline(policy, buffer, config, folder)
    if dims:
        plot_value(policy, data, goal, folder.path / "value.png", dims)
    return folder.finish(result | {"stride": policy.config.stride})


def _last_observation(data: Episodes) -> dict[str, np.ndarray]:
    return {path: part[-1] for path, part in leaves(data[0].obs).items()}


def collector_for(config: OnlineRecipe) -> Callable[..., Collector]:
    """The stock collector, or with `--icvf` one that shapes the rewards. The goal is checked here."""
    if config.icvf is None:
        return Collector
    shaping, icvf = config.shaping, load_for_env(config.icvf, ICVFPolicy, config)
    potential = GoalPotential(icvf, shaping.goal, shaping.scale, shaping.zero_at)
    with closing(env_factory(config)()) as env:
        env.reset(seed=config.seed)
        obs, *_, info = env.step(env.action_space.sample())
    potential(np.array([obs]), Batch([info]))
    return partial(ShapedCollector, potential=potential, gamma=None if shaping.discounted else 1.0)
