"""Environments and functions by the name that a command line gives."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from tianshou_ext.errors import InputError, require

UNDECLARED_STEP_LIMIT = 10_000


def make_env(name: str, options: dict[str, Any] | None = None) -> gym.Env:
    """From a Gymnasium id, "module:id" (the module registers the id) or "module:factory"."""
    module, _, attribute = name.rpartition(":")
    try:
        factory = getattr(_import(module), attribute, None) if module else None
        env = factory(**options or {}) if factory else gym.make(attribute, **options or {})
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        raise InputError(f"cannot make the environment {name!r}: {error}") from None
    require(isinstance(env, gym.Env), f"{name} gave {type(env).__name__}, not a Gymnasium environment")
    return env


def import_named(name: str) -> Any:
    """The function "module:function"."""
    module, _, attribute = name.rpartition(":")
    require(module, f"{name!r} should be module:function")
    try:
        function = getattr(_import(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {name!r}: {error}") from None
    require(callable(function), f"{name} is not a function")
    return function


def _import(module: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # an installed command does not look there by itself
    return import_module(module)


def step_limit(env: gym.Env) -> int | None:
    """The steps after which an episode is cut, if the environment says."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def limited(env: gym.Env) -> gym.Env:
    """With a step limit, so that an episode without an end cannot hang an evaluation."""
    return env if step_limit(env) else gym.wrappers.TimeLimit(env, UNDECLARED_STEP_LIMIT)
