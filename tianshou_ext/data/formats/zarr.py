"""zarr stores of format 2 or 3, as a folder or a zip file."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_ext.data.episodes.arrays import FLAGS, Recording
from tianshou_ext.data.episodes.columns import ROLE_OF, listed
from tianshou_ext.data.episodes.reading import Members, Reading, Stored, refuse_lfs_pointer
from tianshou_ext.data.formats.flat import Holds, read_arrays
from tianshou_ext.errors import InputError, import_extra, require

METADATA = (".zgroup", "zarr.json", ".zarray")


def is_store(folder: Path) -> bool:
    return any((folder / name).exists() for name in METADATA)


def zipped_root(names: list[str]) -> str | None:
    """The folder within a zip file that is a store, if there is one."""
    roots = [name.rpartition("/")[0] for name in names if name.rpartition("/")[2] in METADATA]
    return min(roots, key=len, default=None)


def read(path: Path, reading: Reading, holds: Holds) -> list[Recording]:
    zarr = import_extra("zarr", "data")
    with ExitStack() as stack:
        top: Any = path
        store: Any = str(path)
        root = ""
        if path.is_file():
            archive = stack.enter_context(zipfile.ZipFile(path))
            root = zipped_root(archive.namelist()) or ""
            top = zipfile.Path(archive, f"{root}/" if root else "")
            store = zarr.storage.ZipStore(path, mode="r")
            stack.callback(_close, store)
        found = dict(_walk(top, ""))

        def open_member(name: str) -> Stored:
            # A store can name pickle as its codec, and zarr would run it.
            codecs = [found[name].get(key) for key in ("filters", "compressor", "codecs")]
            require("pickle" not in json.dumps(codecs).lower(), f"{name!r} is pickled, and is never loaded")
            try:
                array = zarr.open_array(store, path=f"{root}/{name}".strip("/"), mode="r")
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"zarr cannot open {name!r} ({error})") from None
            return Stored(array.shape, array.dtype, partial(_read, array, path, name, reading))

        return read_arrays(Members({name or "obs": name for name in found}, open_member), reading, holds)


def _close(store: Any) -> None:
    with suppress(AttributeError):  # a ZipStore that was never read has nothing to close, and fails
        store.close()


def _walk(folder: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each array's metadata. zarr's own listing fails on a codec that it lacks, even of an unused array."""
    for file in (folder / ".zarray", folder / "zarr.json"):
        if file.exists():
            if isinstance(file, Path):
                refuse_lfs_pointer(file)
            try:
                metadata = dict(json.loads(file.read_bytes()))
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}/{file.name} is damaged ({error})") from None
            if "shape" in metadata:
                yield path, metadata
                return
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _walk(entry, f"{path}/{entry.name}".strip("/"))


def _read(array: Any, store: Path, name: str, reading: Reading) -> np.ndarray:
    try:
        values = array[...]
    except MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own
        for chunk in (store / name).rglob("*") if store.is_dir() else ():
            if chunk.is_file():
                refuse_lfs_pointer(chunk)
        raise InputError(f"{name!r} is damaged or was cut short ({error})") from None
    if array.nchunks_initialized < array.nchunks and not _may_be_empty(array, values, name, reading):
        raise InputError(
            f"chunks of {name!r} are missing, and would be read as {array.fill_value}: copy the store again. "
            "If they were left out for holding nothing else, write it with write_empty_chunks, "
            "or in Python, pass the group that zarr.open gives"
        )
    return values


def _may_be_empty(array: Any, values: np.ndarray, name: str, reading: Reading) -> bool:
    """zarr writes no file for a chunk of fill values, of which flags, ids and sparse rewards have many."""
    roles = [role for role, given in reading.keys.items() if any(map(name.endswith, listed(given)))]
    role = roles[0] if roles else ROLE_OF.get(name.rpartition("/")[2].lower())
    if role in (*FLAGS, "episode", "env"):
        return True
    stored = values.size * array.nchunks_initialized / array.nchunks
    return role == "rew" and bool(np.count_nonzero(values != (array.fill_value or 0)) <= stored / 2)
