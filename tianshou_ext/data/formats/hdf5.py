"""Opening an HDF5 file, and listing its arrays without reading them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from tianshou_ext.errors import InputError


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"the HDF5 file is damaged, incomplete or was cut short ({error})") from None


def datasets(group: h5py.Group) -> dict[str, Any]:
    """By path. Links, which may lead to other files, are not followed."""
    found: dict[str, Any] = {}
    group.visititems(
        lambda path, item: found.update({path: item}) if isinstance(item, h5py.Dataset) else None
    )
    return found


def numbered(group: Any, prefix: str) -> list[str]:
    """The members named by `prefix` and a number, in the numbers' order."""
    names = [name for name in group if re.fullmatch(rf"{prefix}\d+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix(prefix)))
