"""Steps that several recipes take."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import gymnasium as gym

from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.make import make_env, step_limit
from tianshou_ext.errors import InputError, require
from tianshou_ext.policies.skills.vae import SkillVAEPolicy
from tianshou_ext.recipes.configs import OverSkills
from tianshou_ext.runs.config import OfflineConfig, RunConfig
from tianshou_ext.runs.folder import environment_for
from tianshou_ext.runs.load import load

P = TypeVar("P")


def env_factory(config: RunConfig) -> Callable[[], gym.Env]:
    require(config.env, "this recipe needs --env")
    return partial(make_env, str(config.env), config.env_kwargs)


def read_data(config: OfflineConfig) -> Episodes:
    return load_episodes(
        config.data,
        keys=config.data_keys,
        episode_length=config.episode_length,
        action_units=config.action_units,
    )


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


def load_skills(config: OverSkills) -> SkillVAEPolicy:
    """The run's skills. Its environment defaults to theirs."""
    path = str(config.skills)
    require(Path(path).exists(), f"{path}: no such run")
    config.env, saved_kwargs = environment_for(path, config.env)
    config.env_kwargs = saved_kwargs | config.env_kwargs
    return load_for_env(path, SkillVAEPolicy, config)


def discount_for(config: RunConfig, horizon: int) -> float | None:
    """A discount that looks 40% of an episode ahead, for decisions of `horizon` steps; None if no limit."""
    with closing(env_factory(config)()) as env:
        limit = step_limit(env)
    return None if limit is None else round(min(max(1 - 2.5 * horizon / limit, 0.95), 0.995), 4)
