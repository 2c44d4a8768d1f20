"""ALOHA's HDF5 files: one for each episode, with its cameras as frames or as rows of JPEG bytes."""

import h5py
import numpy as np

from tianshou_ext.data.episodes.arrays import Camera, Recording
from tianshou_ext.data.episodes.cameras import candidates, choose_cameras, choose_extras
from tianshou_ext.data.episodes.frames import observation_names, with_row_numbers
from tianshou_ext.data.episodes.reading import Members, Reading, Source, Stored
from tianshou_ext.data.formats.hdf5 import frame_decoder, is_camera


def read(arrays: Source, reading: Reading, file: h5py.Group | None) -> Recording:
    """Where the arrays are not those of an HDF5 `file`, images are read only if `keys` names them."""
    images = [name for name in arrays if "/images/" in name]
    found = [name for name in images if file and (is_camera(arrays[name]) or _is_compressed(arrays[name]))]
    sizes = choose_cameras(candidates(found, reading), reading)
    if "obs" not in reading.keys:
        kept = choose_extras([name for name in images if name not in found], reading)
        images = [name for name in images if name not in kept]
        arrays = Members([name for name in arrays if name not in images], arrays.__getitem__)
    # Mobile ALOHA keeps the speeds of its wheels apart, and its own policies put them after the arms'.
    usual = {"act": ["action", "base_action"]} if "base_action" in arrays else {}
    if not (file and sizes):
        return Recording(reading.columns(arrays, **usual), "either")
    arrays = with_row_numbers(arrays, {name: np.arange(len(file[name])) for name in sizes})
    paths = observation_names(reading.keys.get("obs", "observations"), arrays, sizes)
    cameras = {paths[name]: Camera(name, size, frame_decoder(file, name)) for name, size in sizes.items()}
    columns = reading.read_all({"": arrays}, {**usual, **reading.keys, "obs": list(paths)})[0]
    return Recording(columns, "either", cameras=cameras)


def _is_compressed(array: Stored) -> bool:
    """Rows of bytes that are padded to one length, or strings of them."""
    is_padded = len(array.shape) == 2 and array.dtype == np.uint8
    return is_padded or (len(array.shape) == 1 and array.dtype.kind in "OS")
