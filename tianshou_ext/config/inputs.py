"""The options that name another run, or data."""

from dataclasses import fields
from typing import NamedTuple

from tianshou_ext import registry


class InputRun(NamedTuple):
    policy: str | None
    recipe: str | None
    gives_env: bool


def input_run(
    policy: str | None, recipe: str | None = None, *, gives_env: bool = False
) -> dict[str, InputRun]:
    """The `metadata` of a config's field that names a run folder or a checkpoint.

    Args:
        policy: the name of the class that it must hold.
        recipe: in a `PretrainConfig`, the recipe that makes that run from the data if it is not given.
        gives_env: whether that run's environment is the default.
    """
    return {"input_run": InputRun(policy, recipe, gives_env)}


def input_runs(kind: type) -> dict[str, InputRun]:
    return {one.name: one.metadata["input_run"] for one in fields(kind) if "input_run" in one.metadata}


def input_options() -> list[str]:
    """The options that name a file or a run, in any recipe."""
    runs = {name for recipe in registry.recipes() for name in input_runs(registry.config_class(recipe))}
    return ["data", *sorted(runs)]
