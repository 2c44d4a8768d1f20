"""One reader for each format of file or folder, and the choice among them by layout."""

import os
import zipfile
from pathlib import Path

import h5py

from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.formats import csv, flat, lerobot, minari, npz, robomimic, tianshou
from tianshou_ext.data.formats.hdf5 import opened
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import InputError, require

PICKLES = (".pkl", ".pickle", ".pt", ".pth")


def located(path: Path) -> Path:
    """`path`, or if there is none, the folder of the Minari dataset with that id."""
    dataset = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
    return dataset if not path.exists() and dataset.is_dir() else path


def read_path(path: Path, reading: Reading) -> Episodes:
    require((path := located(path)).exists(), "no such file, folder or local Minari dataset")
    if path.is_dir():
        return _read_folder(path, reading)
    suffix = path.suffix.lower()
    if h5py.is_hdf5(path):
        return _read_hdf5(path, reading)
    require(
        suffix not in PICKLES,
        "pickles are never loaded, as they can run code: load it yourself, and pass that",
    )
    require(suffix not in (".xlsx", ".ods"), "a spreadsheet cannot be read: save it as CSV")
    require(suffix not in (".parquet", ".arrow"), "give the folder of the dataset that this table belongs to")
    if zipfile.is_zipfile(path):
        return npz.read(path, reading)
    require(
        suffix not in (".npz", ".npy", ".h5", ".hdf5"), "not an npz or HDF5 file, or one that was cut short"
    )
    return csv.read(path, reading)


def _read_folder(folder: Path, reading: Reading) -> Episodes:
    for data in (folder / "data", folder):
        if (data / "metadata.json").exists() or (data / minari.HDF5_FILE).exists():
            return minari.read(data, reading)
    if files := lerobot.tables(folder):
        return lerobot.read(files, reading)
    names = ", ".join(sorted(entry.name for entry in folder.iterdir())[:20])
    raise InputError(f"not the folder of a Minari or LeRobot dataset. It holds: {names or 'nothing'}")


def _read_hdf5(path: Path, reading: Reading) -> Episodes:
    if path.name == minari.HDF5_FILE:
        return minari.read(path.parent, reading)
    with opened(path) as file:
        if "_meta" in file and "maxsize" in file.attrs:
            return tianshou.read(file, reading)
        if robomimic.demos(file):
            return robomimic.read(file, reading)
        return flat.read_hdf5(file, reading)
