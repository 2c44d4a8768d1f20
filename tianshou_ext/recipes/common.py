"""Steps that several recipes take."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.make import make_env
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.config import DataConfig, RunConfig


def env_factory(config: RunConfig) -> Callable[[], gym.Env]:
    require(config.env, "this recipe needs --env")
    return partial(make_env, str(config.env), config.env_kwargs)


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
