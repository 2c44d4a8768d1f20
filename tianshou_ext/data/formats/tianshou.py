"""A Tianshou buffer's `save_hdf5` file. Tianshou's own loader unpickles; this reads arrays alone."""

from functools import partial
from typing import Any

import h5py
import numpy as np

from tianshou_ext.data.episodes.arrays import Recording
from tianshou_ext.data.episodes.reading import Reading, Stored
from tianshou_ext.data.formats.buffers import from_rings
from tianshou_ext.data.formats.hdf5 import datasets
from tianshou_ext.errors import require


def read(file: h5py.File, reading: Reading) -> list[Recording]:
    if "_offset" in file:
        subbuffers = zip(file["_offset"][()], file["_lengths"][()], file["last_index"][()] + 1, strict=True)
    else:
        subbuffers = zip(
            [0],
            [file.attrs["_size"]],
            [file.attrs.get("_insertion_idx", file.attrs.get("_index"))],
            strict=True,
        )
    spans, lengths = [], []
    for start, length, oldest in subbuffers:
        if length:
            spans += [slice(oldest, start + length), slice(start, oldest)]
            lengths.append(int(length))
    require(lengths, "the buffer is empty")
    stored = {name: file["_meta"][name] for name in datasets(file["_meta"])}
    arrays = {
        name: Stored((sum(lengths), *rows.shape[1:]), rows.dtype, partial(_joined, rows, spans))
        for name, rows in stored.items()
        if rows.attrs.get("__data_type__") in ("ndarray", "Tensor")  # the others are pickles
    }
    return [from_rings(reading.columns(arrays), lengths, None)]


def _joined(rows: Any, spans: list[slice]) -> np.ndarray:
    return np.concatenate([rows[span] for span in spans])
