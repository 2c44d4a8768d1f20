"""Where a report's episodes come from, and the recordings beside which it sets them."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tianshou_ext import registry
from tianshou_ext.config.inputs import input_runs
from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.folder import RunFolder, folder_of
from tianshou_ext.runs.record import describe
from tianshou_ext.runs.task import read_data


def recordings_of(run: str | os.PathLike[str], policy: Learner) -> tuple[Episodes, bool]:
    """The data of `run`, or of the run that it builds on, and whether that has changed since."""
    folder, saved = _run_with_data(folder_of(run))
    require(not str(saved["data"]).startswith("<"), "the run was given them as objects, not as files")
    options = DataConfig(**{one.name: saved[one.name] for one in fields(DataConfig) if one.name in saved})
    data = policy.matched_data(read_data(options, observation_space=lambda: policy.frame_preprocessor.spaces))
    then = folder.read(folder.record).get("sha256", {}).get("data") if folder.record.exists() else None
    now = describe({"data": options.data, "cameras": options.cameras})["sha256"].get("data")
    return data, then not in (None, now)


def _run_with_data(folder: RunFolder) -> tuple[RunFolder, dict[str, Any]]:
    saved = folder.saved_config()
    inputs = (
        input_runs(registry.config_class(saved["recipe"]))
        if saved.get("recipe") in registry.recipes()
        else {}
    )
    below = [folder_of(saved[name]) for name, one in inputs.items() if one.gives_env and saved.get(name)]
    for one in (folder, *below):
        if (saved := one.saved_config()).get("data"):
            return one, saved
    raise InputError("the run names none")


def replay_command(run: str | os.PathLike[str], options: Mapping[str, Any], seed: int) -> str:
    """What plays one episode again, with the `options` of `evaluate` that are not None.

    It is a call in Python if any is an object that a shell cannot name, for which its keyword then stands.
    """
    options = {"episodes": 1, "seed": seed} | {name: x for name, x in options.items() if x is not None}
    if not all(map(_is_plain, options.values())):
        arguments = [f"{name}={repr(x) if _is_plain(x) else name}" for name, x in options.items()]
        return f"tianshou_ext.evaluate({os.fspath(run)!r}, {', '.join(arguments)})"
    words = ["tianshou-ext", "eval", _word(os.fspath(run))]
    for name, value in options.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        words += [flag] if isinstance(value, bool) else [flag, _word(value)]
    return shlex.join(words)


def _word(value: Any) -> str:
    """A file whose name begins with a dash would be taken for a flag."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"./{text}" if text.startswith("-") else text


def _is_plain(value: Any) -> bool:
    """Whether JSON gives it back as it is."""
    try:
        return json.loads(json.dumps(value)) == value
    except (TypeError, ValueError):
        return False
