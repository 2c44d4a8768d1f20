"""The checkpoint file: tensors and plain data in torch's zip format, with a format version."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tianshou_ext.errors import InputError, require
from tianshou_ext.storage.files import BEST, CHECKPOINT, CONFIG, REPLAY, read_mapping, replacing
from tianshou_ext.storage.migrations import FORMAT_VERSION, migrated_checkpoint


def write_checkpoint(path: Path, contents: dict[str, Any]) -> int:
    """Returns the file's checksum, which it also ends with, as the zip archive's comment."""
    torch.save(_plain({"format_version": FORMAT_VERSION, **contents}), archive := io.BytesIO())
    body = archive.getbuffer()[:-2]  # all but the length of its empty comment
    with replacing(path) as file:
        file.write(body)
        file.write(_comment(checksum := zlib.crc32(body)))
    return checksum


def _comment(checksum: int) -> bytes:
    return b"\x08\x00%08x" % checksum


def _is_intact(content: bytes, checksum: int | None) -> bool:
    if content[-22:-18] == b"PK\x05\x06" and content.endswith(b"\0\0") and checksum is None:
        # Without a comment, the members' own checksums must do. torch stores those but does not check them.
        return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    found = zlib.crc32(memoryview(content)[:-10])
    return content.endswith(_comment(found)) and checksum in (None, found)


def read_checkpoint(path: Path, checksum: int | None = None) -> dict[str, Any]:
    require(path.is_file(), f"{path}: no such checkpoint")
    content = path.read_bytes()
    try:
        intact = _is_intact(content, checksum)
        contents = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True) if intact else None
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, ValueError, OSError, EOFError):
        contents = None
    if not isinstance(contents, dict) or not isinstance(contents.get("format_version"), int):
        wanted = "a tianshou-ext checkpoint" if checksum is None else f"the file that {CHECKPOINT} names"
        raise InputError(f"{path} is damaged, or is not {wanted}")
    try:
        return migrated_checkpoint(contents, path, lambda: _options_beside(path))
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} does not fit the policy it describes: {error!r}") from None


def _options_beside(path: Path) -> dict[str, Any]:
    config = path.with_name(CONFIG)
    return (path.name in (CHECKPOINT, BEST) and config.is_file() and read_mapping(config)) or {}


def read_with_training(path: Path, required: bool = True) -> dict[str, Any]:
    """A run's checkpoint, with the entries of the file that it names for its recordings and its training."""
    contents = read_checkpoint(path)
    if apart := contents.get("training_file"):
        file = path.parent / REPLAY / Path(apart["name"]).name
        if required or file.exists():
            require(file.exists(), f"{file} is missing, and the run cannot go on without it")
            contents |= read_checkpoint(file, apart["checksum"])
    return contents


def _plain(value: Any) -> Any:
    """NumPy scalars, as options from a grid often are, would be pickled and then refused at load."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def shapes_of(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
