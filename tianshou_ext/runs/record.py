"""What a run was made with: versions, the seed, and a hash of each input."""

import hashlib
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_ext.config.inputs import input_options
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.formats.paths import matches
from tianshou_ext.errors import InputError
from tianshou_ext.runs.folder import checkpoint_of
from tianshou_ext.version import __version__

PACKAGES = ("tianshou", "torch", "gymnasium", "numpy")


def describe(config: dict[str, Any]) -> dict[str, Any]:
    versions = {"tianshou-ext": __version__, "python": platform.python_version()}
    hashes = {}
    for name in input_options():
        if name == "data" and config.get(name):
            with suppress(InputError):  # a label of episodes, or a wrong path that reading will report
                parts = [digest(path, bool(config.get("cameras"))) for path in matches(config[name])]
                hashes[name] = parts[0] if len(parts) == 1 else _combined(parts)
        elif config.get(name) and (path := Path(str(config[name])).expanduser()).exists():
            hashes[name] = digest(checkpoint_of(path))
    return {
        "versions": versions | {name: version(name) for name in PACKAGES},
        "platform": platform.platform(),
        "seed": config.get("seed"),
        "sha256": hashes,
    }


def digest(path: Path, videos: bool = False) -> str:
    """A file's SHA-256. For a folder, that of its files' digests, without hidden files and unread videos."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    entries = [
        one for one in sorted(path.iterdir()) if one.name[0] != "." and (videos or one.name != "videos")
    ]
    return _combined([digest(one, videos) for one in entries])


def _combined(digests: list[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def label(option: Any) -> str:
    """What a run records of an option that no file can hold: a function's or class's name, or a checksum."""
    if not isinstance(option, Episodes):
        option = getattr(option, "func", option)  # of a partial
        return f"<{getattr(option, '__name__', type(option).__name__)}>"
    checksum = hashlib.sha256(f"{option.action_units}{option.out_of_bounds or ''}".encode())
    for episode in option:
        for name, column in episode.columns().items():
            array = np.asarray(column)
            checksum.update(f"{name} {array.shape} {episode.terminated}".encode())
            if not array.dtype.hasobject:  # without a copy, as frames may be on disk
                checksum.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"<{len(option)} episodes {checksum.hexdigest()[:16]}>"
