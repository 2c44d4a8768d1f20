"""Opening an HDF5 file, and listing its arrays without reading them."""

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np
from PIL import Image

from tianshou_ext.data.episodes.arrays import Decode, ImageSize
from tianshou_ext.data.episodes.frames import decode_picture, resized
from tianshou_ext.data.episodes.reading import Members, Stored, refuse_lfs_pointer
from tianshou_ext.errors import InputError, require

BLOCK_BYTES = 2**23  # of frames, read at once


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    refuse_lfs_pointer(path)
    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"the HDF5 file is damaged, incomplete or was cut short ({error})") from None


def datasets(group: h5py.Group) -> Members:
    """By path, through every link within the file. A link that leads out of it fails when it is read."""
    found = dict(_walk(group.id, "", ()))

    def open_member(path: str) -> Stored:
        if (dataset := found[path]) is None:
            return Stored((0,), np.dtype(float), partial(_refuse_link, path))
        shape, dtype = dataset.shape or (), dataset.dtype
        return Stored(shape, dtype, partial(_read, dataset, shape, dtype, path))

    return Members(list(found), open_member)


def _walk(group: Any, path: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """With h5py's low-level objects: `visititems` is slower, and skips all but one name of an object."""
    for name in group:
        member = path + name.decode(errors="replace")
        kind = group.links.get_info(name).type
        if kind == h5py.h5l.TYPE_EXTERNAL or (kind == h5py.h5l.TYPE_SOFT and not _exists(group, name)):
            yield member, None
        elif isinstance(item := h5py.h5o.open(group, name), h5py.h5d.DatasetID):
            yield member, item
        elif isinstance(item, h5py.h5g.GroupID) and item not in (*above, group):
            yield from _walk(item, f"{member}/", (*above, group))


def _exists(group: Any, name: bytes) -> bool:
    return h5py.Group(group).get(name) is not None


def _refuse_link(path: str) -> NoReturn:
    raise InputError(f"{path!r} is a link to another file or to nothing, and is not followed: give that file")


def _read(identifier: Any, shape: tuple[int, ...], dtype: np.dtype, path: str) -> np.ndarray:
    if identifier.get_offset() is None and identifier.get_create_plist().get_layout() == h5py.h5d.VIRTUAL:
        _check_sources(h5py.Dataset(identifier), path)
    if dtype.kind not in "biuf" or not shape:
        return h5py.Dataset(identifier)[()]
    values = np.zeros(shape, dtype)
    identifier.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def _check_sources(dataset: h5py.Dataset, path: str) -> None:
    """HDF5 reads zeros in place of a virtual dataset's missing parts."""
    own = Path(dataset.file.filename)
    for source in dataset.virtual_sources():
        file = own if source.file_name == "." else own.parent / source.file_name
        missing = (
            f"{path!r} is a virtual dataset, and its part {source.dset_name!r} in {file.name} is missing"
        )
        require(file.is_file(), missing)
        with h5py.File(file) as other:
            require(source.dset_name in other, missing)


def is_camera(array: Stored) -> bool:
    return array.dtype == np.uint8 and len(array.shape) == 4 and array.shape[-1] == 3


def frame_decoder(group: h5py.Group, path: str, final: str | None = None) -> Decode:
    """For an array of frames or of JPEG files. The last row of the array `final` follows its own."""
    filename, above = Path(group.file.filename), group.name

    def decode(rows: np.ndarray, size: ImageSize | None) -> Generator[np.ndarray, None, None]:
        with nullcontext(group.file) if group else opened(filename) as file:  # a closed group is false
            dataset = file[above][path]
            own = rows[rows < len(dataset)]
            yield from _frames(dataset, path, own, size)
            if len(own) < len(rows):
                following = file[above][final]
                yield from _frames(following, str(final), np.array([len(following) - 1]), size)

    return decode


def _frames(
    dataset: h5py.Dataset, path: str, rows: np.ndarray, size: ImageSize | None
) -> Iterator[np.ndarray]:
    if dataset.is_virtual:
        _check_sources(dataset, path)
    # Whole chunks are read at a time, as a compressed one is unpacked anew for each read.
    chunk = dataset.chunks[0] if dataset.chunks else 1
    row_bytes = dataset.nbytes // len(dataset) if not dataset.dtype.hasobject else BLOCK_BYTES // 16
    step = chunk * max(BLOCK_BYTES // max(chunk * row_bytes, 1), 1)
    first, block = -step, np.empty(0)
    for row in rows.tolist():
        if not first <= row < first + step:
            first = row - row % step
            block = dataset[first : min(first + step, rows.max() + 1)]
        frame = block[row - first]
        if dataset.ndim == 4:
            yield resized(Image.fromarray(frame), size) if size else frame
        else:  # ALOHA encodes with OpenCV, which takes the first channel for blue
            yield decode_picture(frame, size, f"{path} at row {row}")[..., ::-1]


def numbered(group: Any, prefix: str) -> list[str]:
    """The members named by `prefix` and a number, in the numbers' order."""
    names = [name for name in group if re.fullmatch(rf"{prefix}\d+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix(prefix)))
