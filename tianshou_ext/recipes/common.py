"""Steps that several recipes take."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.make import make_env
from tianshou_ext.envs.recorded import usable_env
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.config import DataConfig, RunConfig
from tianshou_ext.runs.folder import RunFolder


def env_factory(config: RunConfig) -> Callable[[], gym.Env]:
    require(config.env, "this recipe needs --env")
    return partial(make_env, str(config.env), config.env_kwargs)


def default_to_recorded_env(config: RunConfig, data: Episodes, folder: RunFolder) -> None:
    """Without `--env`, take the data's own. A run that began with none goes on with none."""
    began_without = folder.config.exists() and not folder.environment()[0]
    if not config.env and not began_without and (env := usable_env(data)):
        config.env, config.env_kwargs = env.id, env.kwargs | config.env_kwargs


def spaces_of(env: gym.Env) -> dict[str, Any]:
    return {"observation_space": env.observation_space, "action_space": env.action_space}


def read_data(config: DataConfig) -> Episodes:
    try:
        return load_episodes(
            config.data,
            keys=config.data_keys,
            episode_length=config.episode_length,
            action_units=config.action_units,
            max_gb=config.max_gb,
        )
    except InputError as error:
        hint = """ (here, keys is --data-keys, as in '{"obs": ["a", "b"]}')""" * (" keys" in str(error))
        raise InputError(f"{error}{hint}") from None
