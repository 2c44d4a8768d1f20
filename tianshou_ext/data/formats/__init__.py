"""One reader for each format of file or folder, and the choice among them by layout."""

import os
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from tianshou_ext.data.episodes.arrays import Recording
from tianshou_ext.data.episodes.columns import ALIASES
from tianshou_ext.data.episodes.reading import Measured, Reading, refuse_lfs_pointer
from tianshou_ext.data.formats import csv, flat, lerobot, minari, npz, robomimic, tianshou, zarr
from tianshou_ext.data.formats.arrow import arrow_errors, episode_rows, table_arrays
from tianshou_ext.data.formats.flat import Holds
from tianshou_ext.data.formats.groups import find_groups, has_observations, read_groups, without_numbers
from tianshou_ext.data.formats.hdf5 import datasets, opened
from tianshou_ext.data.formats.paths import (
    RLDS,
    Paths,
    contents,
    is_data_set,
    located,
    matches,
    minari_folder,
    require_episodes_in_each,
)
from tianshou_ext.errors import require

PICKLES = (".pkl", ".pickle", ".pt", ".pth")
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".7z", ".rar")


def read_paths(source: Paths, reading: Reading) -> list[Recording]:
    named = matches(source)
    files = [
        one for path in named for one in ([path] if path.is_file() or is_data_set(path) else contents(path))
    ]
    if len(named) == 1:
        reading.name = named[0].absolute().name
        if reading.tasks is True and files != named:
            require_episodes_in_each(named[0])
    if isinstance(source, str | os.PathLike) and files == [located(Path(source).expanduser())]:
        return _read_path(files[0], reading, "many")

    top = Path(os.path.commonpath([file.absolute().parent for file in files]))
    names = [file.absolute().relative_to(top).as_posix() for file in files]
    if all(file.suffix == ".npy" for file in files):  # obs.npy beside actions.npy, unless each is an episode
        arrays = npz.npy_members(
            {name.removesuffix(".npy"): file for name, file in zip(names, files, strict=True)}
        )
        is_named = has_observations(arrays, reading.keys) or find_groups(arrays, reading.keys)
        if is_named or len(set(map(without_numbers, names))) > 1:
            return flat.read_arrays(arrays, reading)
    if sum(file.stat().st_size for file in files) > reading.max_gb * 1e9:
        measuring = replace(reading, only_measure=True, warnings=[], notes=[])
        for name, file in zip(names, files, strict=True):
            with suppress(Measured), measuring.within(name):
                _read_path(file, measuring, "either")
    recordings = []
    for name, file in zip(names, files, strict=True):
        with reading.within(name):
            for recording in _read_path(file, reading, "either"):
                recording.file, recording.source = name, f"{name}/{recording.name}".rstrip("/")
                recording.name = f"{recording.name} of {name}" if recording.name else name
                recordings.append(recording)
    return recordings


def read_hdf5(file: h5py.Group, reading: Reading, holds: Holds = "many") -> list[Recording]:
    if "_meta" in file and "maxsize" in file.attrs:
        return tianshou.read(file, reading)
    if robomimic.demos(file):
        return _with_task_attributes(robomimic.read(file, reading), file["data"], reading)
    arrays = datasets(file)
    recordings = flat.with_d4rl_units(flat.read_arrays(arrays, reading, holds, file), arrays)
    return _with_task_attributes(recordings, file, reading)


def _with_task_attributes(recordings: list[Recording], file: h5py.Group, reading: Reading) -> list[Recording]:
    """An episode's group, or the whole file, may name its task in an attribute."""
    for recording in recordings if "task" not in reading.keys else ():
        groups = [file[recording.name], file] if recording.name in file else [file]
        if named := [one.attrs[key] for one in groups for key in ALIASES["task"] if key in one.attrs]:
            recording.columns.setdefault("task", np.asarray(named[0]))
    return recordings


def _read_path(path: Path, reading: Reading, holds: Holds) -> list[Recording]:
    if path.is_dir():
        if zarr.is_store(path):
            return zarr.read(path, reading, holds)
        data = minari_folder(path)
        return minari.read(data, reading) if data else lerobot.read(lerobot.tables(path), reading)
    refuse_lfs_pointer(path)
    suffix = path.suffix.lower()
    if path.name == minari.HDF5_FILE:
        return minari.read(path.parent, reading)
    if h5py.is_hdf5(path):
        with opened(path) as file:
            return read_hdf5(file, reading, holds)
    require(
        suffix not in PICKLES,
        "pickles are never loaded, as they can run code: load it yourself, and pass that",
    )
    require(".tfrecord" not in path.name, RLDS)
    require(suffix not in (".xlsx", ".xls", ".ods"), "a spreadsheet cannot be read: save it as CSV")
    require(suffix not in COMPRESSED, f"a {suffix} archive cannot be read: unpack it first")
    if suffix in (".parquet", ".arrow"):
        return _read_table(path, reading, holds)
    if zipfile.is_zipfile(path):
        return _read_zip(path, reading, holds)
    if suffix == ".npy":
        return npz.read_npy(path, reading, holds)
    require(suffix not in (".npz", ".h5", ".hdf5"), "not an npz or HDF5 file, or one that was cut short")
    require(suffix != ".zip", "not a zip file, or one that was cut short")
    return [csv.read(path, reading, holds)]


def _read_table(path: Path, reading: Reading, holds: Holds) -> list[Recording]:
    with arrow_errors():
        if path.suffix == ".arrow" and (rows := episode_rows(path)):
            return read_groups(rows, reading, reading.keys)
        arrays = table_arrays(path)
        if lerobot.is_table(arrays):
            return lerobot.read_tables({"": arrays}, path, reading)
        return flat.read_arrays(arrays, reading, holds)


def _read_zip(path: Path, reading: Reading, holds: Holds) -> list[Recording]:
    with npz.numpy_errors(), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if zarr.zipped_root(names) is not None:
        return zarr.read(path, reading, holds)
    require(
        not names or any(name.endswith(".npy") for name in names),
        f"this zip archive is neither npz nor zarr: unpack it first ({', '.join(names[:5])})",
    )
    return npz.read(path, reading, holds)
