"""What a command asks of a run folder: a new run, or more of the one that is there."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from tianshou_ext import registry
from tianshou_ext.config.checks import configure
from tianshou_ext.config.inputs import input_options, input_runs
from tianshou_ext.config.merging import given_options, merge
from tianshou_ext.config.paths import as_flag, defaults_of, flattened, groups_of, nested
from tianshou_ext.errors import require
from tianshou_ext.runs.folder import CHANGEABLE, RunFolder, as_json


class Request(NamedTuple):
    config: Any  # that of a run which has begun is resolved already
    options: dict[str, Any]  # what the folder compares with its record
    is_finished: bool


def request(
    recipe: str, options: Mapping[str, Any], folder: RunFolder, labels: Mapping[str, str] | None = None
) -> Request:
    """Raise unless `folder` is free or its run agrees with `options`. `labels` are as for `merge`."""
    labels = dict(labels or {})
    if not folder.record.exists():
        config = merge(recipe, options, labels)
        return Request(config, requested := asdict(config) | labels, folder.check(requested))

    kind, given = registry.config_class(recipe), given_options(recipe, options, labels)
    record = folder.read(folder.record, "asked", "resolved")
    folder.require_same("recipe", record["resolved"].get("recipe"), recipe)
    config = configure(kind, nested(_continued(kind, record, given, folder), groups_of(kind)))
    inputs = {name: given[name] for name in input_options() if given.get(name)}
    requested = asdict(config) | inputs | labels
    is_finished = folder.check(requested, defaults_of(kind))
    for name, value in (record["asked"] | record["resolved"]).items():
        require(
            name in labels or not str(value).startswith("<"),
            f"{folder.path} holds another run, with {name} {value}: a file holds no code, so pass it again",
        )
    if not is_finished:
        _require_code_given(config, given, folder)
    return Request(config, requested, is_finished)


def _require_code_given(config: Any, given: dict[str, Any], folder: RunFolder) -> None:
    """An option such as `--env module:factory` is imported, so the run's files are not trusted with it."""
    for name, value in vars(config).items():
        if isinstance(value, str) and re.search(r":[A-Za-z_]", value) and name not in input_options():
            require(
                given.get(name) == value,
                f"{folder.path} was trained with {value}, and a file may not name code to import: "
                f"pass {as_flag(name)} {value}",
            )


def _continued(
    kind: type, record: dict[str, Any], given: dict[str, Any], folder: RunFolder
) -> dict[str, Any]:
    """The stored options by path, with whatever of those `given` does not just repeat the run's command."""
    groups, inputs = groups_of(kind), input_options()
    known = flattened(defaults_of(kind), groups)
    asked, stored = (flattened(record[name], groups) for name in ("asked", "resolved"))
    folder.require_known(stored, known)
    options = dict(stored)
    for path, value in given.items():
        if path in inputs:  # it may have moved. One that the run has no more use for stays out
            changes = value and stored.get(path)
        elif path in (*CHANGEABLE, "steps"):
            changes = value is not None
        else:
            said, *repeats = (
                flattened({path: x}) for x in (as_json(value), asked.get(path), stored.get(path))
            )
            changes = said not in repeats
        if changes:
            options[path] = value
    options["env_kwargs"] = stored.get("env_kwargs", {}) | given.get("env_kwargs", {})  # any objects
    for name in input_runs(kind):
        if stored.get(name) and not asked.get(name):  # it was trained inside this folder
            options[name] = str(folder.path / name)
    return options
