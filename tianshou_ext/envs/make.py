"""Environments and functions by the name that a command line gives."""

import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from tianshou_ext.envs.packages import register_id
from tianshou_ext.errors import InputError, describe_error, require

LONGEST_EPISODE = 120_000  # without a TimeLimit; Atari ends its own after 108,000 frames
TASK_IN_ID = "{task}"  # stands for the option `task`


def make_env(source: str | Callable[..., gym.Env], options: dict[str, Any] | None = None) -> gym.Env:
    """From a Gymnasium id, "module:id" (the module registers the id), "module:factory" or a function.

    The module may also be given as its file, as in "tasks/my_env.py:make".
    """
    name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
    require(not name.endswith(".py"), f"name the function that makes the environment, as in {name}:make")
    try:
        env = _make(source, options or {}) if isinstance(source, str) else source(**options or {})
    except (gym.error.Error, ImportError, InputError) as error:
        raise InputError(f"cannot make the environment {name!r}: {error}") from None
    except Exception as error:
        raise InputError(f"cannot make the environment {name!r}: {describe_error(error)}") from error
    require(isinstance(env, gym.Env), f"{name} gave {type(env).__name__}, not a Gymnasium environment")
    return env


def _make(name: str, options: dict[str, Any]) -> Any:
    if TASK_IN_ID in name:
        require("task" in options, f"nothing names a task to put in place of {TASK_IN_ID}")
        options = dict(options)
        name = name.replace(TASK_IN_ID, str(options.pop("task")))
        require(":" not in name, f"{TASK_IN_ID} is for a plain id, as a file may not name code to import")
    module, _, attribute = name.rpartition(":")
    if module:
        if factory := getattr(_import(module), attribute, None):
            return factory(**options)
        may_be_id = not attribute.isidentifier() or any(x.name == attribute for x in gym.registry.values())
        require(may_be_id, f"{module} has no function {attribute!r}")
    register_id(attribute)
    return gym.make(attribute, **{"disable_env_checker": True} | options)


def import_named(name: str) -> Any:
    """The function "module:function" or "file.py:function"."""
    module, _, attribute = name.rpartition(":")
    require(module, f"{name!r} should be module:function")
    try:
        function = getattr(_import(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {name!r}: {error}") from None
    require(callable(function), f"{name} is not a function")
    return function


def _import(module: str) -> ModuleType:
    _search(Path.cwd())  # an installed command does not look there by itself
    return (
        _import_file(Path(module).expanduser().resolve()) if module.endswith(".py") else import_module(module)
    )


def _import_file(path: Path) -> ModuleType:
    """Under a name of its own, so that it is never confused with another module, or an earlier version."""
    if not path.is_file():
        raise ImportError(f"there is no file {path}")
    source = path.read_bytes()
    name = f"{path.stem}_{zlib.crc32(bytes(path) + source):08x}"
    if name not in sys.modules:
        _search(path.parent)  # for the files beside it, which it may import
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(sys.modules[name]))  # cached bytecode may be stale
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def step_limit(env: gym.Env) -> int | None:
    """The steps after which an episode is cut, if the environment says."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def limited(env: gym.Env) -> gym.Env:
    """So that an episode without an end cannot hang an evaluation."""
    return env if step_limit(env) else _MustEnd(env)


class _MustEnd(gym.Wrapper):
    """Cutting the episode short would report the score of another task."""

    def reset(self, **kwargs: Any) -> Any:
        self._steps = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps > LONGEST_EPISODE:
            raise InputError(
                f"an episode has not ended after {LONGEST_EPISODE:,} steps: give the environment a limit, "
                """with a TimeLimit wrapper, or for an id with --env-kwargs '{"max_episode_steps": 1000}'"""
            )
        return self.env.step(action)
