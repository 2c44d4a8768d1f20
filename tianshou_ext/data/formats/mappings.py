"""Dicts of arrays, nested or not, and whatever behaves as one: a `Batch`, an open npz file, a zarr group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tianshou_ext.data.episodes.reading import Source
from tianshou_ext.data.formats import npz


def is_mapping(source: Any) -> bool:
    return callable(getattr(source, "keys", None)) and hasattr(source, "__getitem__")


def by_path(source: Any) -> Source:
    """With names such as "data/state", as in a file."""
    return npz.members(source) if isinstance(source, np.lib.npyio.NpzFile) else dict(_walk(source, ""))


def _walk(source: Any, path: str) -> Iterator[tuple[str, Any]]:
    for key in source.keys():  # noqa: SIM118 (a Batch iterates over its rows)
        member = source[key]
        if is_mapping(member) and not hasattr(member, "dtype"):  # a pandas Series has keys too
            yield from _walk(member, f"{path}{key}/")
        else:
            yield f"{path}{key}", member
