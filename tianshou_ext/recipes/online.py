"""The steps of a recipe that learns from rewards: shaping, the discount, and the skills beneath."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tianshou.data import Batch, Collector

from tianshou_ext.algorithms.icvf.policy import ICVFPolicy
from tianshou_ext.algorithms.skills.seeding import add_segments, skill_segments
from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy
from tianshou_ext.envs.make import step_limit
from tianshou_ext.envs.shaping import GoalPotential, ShapedCollector
from tianshou_ext.errors import InputError, require
from tianshou_ext.recipes.common import env_factory, read_data
from tianshou_ext.recipes.configs import Shaped, SkillSACRecipe, SkillTDMPCRecipe
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.runs.folder import RunFolder, environment_for
from tianshou_ext.runs.load import load
from tianshou_ext.runs.online import replay, train_off_policy

P = TypeVar("P")


def train_over_skills(
    kind: type, config: SkillSACRecipe | SkillTDMPCRecipe, folder: RunFolder
) -> dict[str, Any]:
    """Train a policy of class `kind`. The environment defaults to that of the skills."""
    path = str(config.skills)
    require(Path(path).exists(), f"{path}: no such run")
    config.env, saved_kwargs = environment_for(path, config.env)
    config.env_kwargs = saved_kwargs | config.env_kwargs
    skills = load_for_env(path, SkillVAEPolicy, config)
    if config.policy.gamma is None:
        config.policy.gamma = discount_for(config, skills.horizon)
    policy = kind(skills=skills, device=config.device, **asdict(config.policy))
    seeds = skill_segments(policy, read_data(config)) if config.data else []
    buffer = replay(
        config, skills.horizon, spare=sum(map(len, seeds)) + config.n_envs * max(map(len, seeds), default=0)
    )
    add_segments(buffer, seeds)
    return train_off_policy(policy, env_factory(config), config, folder, collector_for(config), buffer)


def load_for_env(path: str, kind: type[P], config: RunConfig) -> P:
    """The policy saved at `path`, which must be a `kind` made for the spaces of the run's environment."""
    policy = load(path, device=config.device)
    require(isinstance(policy, kind), f"{path} holds a {type(policy).__name__}, not a {kind.__name__}")
    with closing(env_factory(config)()) as env:
        try:
            policy.check_env(env)
        except InputError as error:
            raise InputError(f"{path} was made for other spaces than {config.env}'s: {error}") from None
    return policy


def episode_limit(config: RunConfig) -> int | None:
    with closing(env_factory(config)()) as env:
        return step_limit(env)


def discount_for(config: RunConfig, horizon: int) -> float | None:
    """A discount that looks 40% of an episode ahead, for decisions of `horizon` steps; None if no limit."""
    limit = episode_limit(config)
    return None if limit is None else round(min(max(1 - 2.5 * horizon / limit, 0.95), 0.995), 4)


def collector_for(config: Shaped) -> Callable[..., Collector]:
    """The stock collector, or with `--icvf` one that shapes the rewards. The goal is checked here."""
    if config.icvf is None:
        return Collector
    shaping, icvf = config.shaping, load_for_env(config.icvf, ICVFPolicy, config)
    potential = GoalPotential(icvf, shaping.goal, shaping.scale, shaping.zero_at)
    with closing(icvf.checked(env_factory(config)(), *config.info_keys)) as env:
        env.reset(seed=config.seed)
        obs, *_, info = env.step(env.action_space.sample())
    potential(np.array([obs]), Batch([info]))
    return partial(ShapedCollector, potential=potential, discounted=shaping.discounted)
