"""The names of a run's files, and writing one so that an interruption leaves the one that was there."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import yaml

CONFIG, CHECKPOINT, BEST = "config.yaml", "policy.pt", "best.pt"
REPLAY = "replay"  # the folder in a run that holds every recorded row, and all else that only resuming needs
UNFINISHED = ".*.partial"  # what a process that is killed while writing leaves behind


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def read_mapping(path: Path) -> dict[str, Any] | None:
    """The entries of a JSON or YAML file. None if it is damaged."""
    try:
        contents = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
    except (yaml.YAMLError, ValueError):
        return None
    return contents if isinstance(contents, dict) else None
