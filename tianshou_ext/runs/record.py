"""What a run was made with: versions, the seed, and a hash of each input."""

import hashlib
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tianshou_ext import __version__
from tianshou_ext.data.formats import located
from tianshou_ext.runs.folder import INPUTS, checkpoint_of

PACKAGES = ("tianshou", "torch", "gymnasium", "numpy")


def describe(config: dict[str, Any]) -> dict[str, Any]:
    versions = {"tianshou-ext": __version__, "python": platform.python_version()}
    hashes = {}
    for name in INPUTS:
        if config.get(name) and (path := located(Path(str(config[name])).expanduser())).exists():
            hashes[name] = digest(path if name == "data" else checkpoint_of(path))
    return {
        "versions": versions | {name: version(name) for name in PACKAGES},
        "platform": platform.platform(),
        "seed": config.get("seed"),
        "sha256": hashes,
    }


def digest(path: Path) -> str:
    """A file's SHA-256. For a folder, that of its files' digests, without videos and hidden files."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    parts = [digest(one) for one in sorted(path.iterdir()) if one.name[0] != "." and one.name != "videos"]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
