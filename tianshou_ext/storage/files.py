"""Writing a file so that an interruption leaves the one that was there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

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
