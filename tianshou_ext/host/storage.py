"""Keeping a buffer's columns fit for the transitions that it is given.

Tianshou allocates each column with the type and shape of its first value, and then casts all others to those.
"""

from typing import Any

import numpy as np
from tianshou.data import Batch


def with_columns(entries: Any, columns: Any) -> list[tuple[Any, Any]] | None:
    """Each array of some transitions beside its column, or None unless all fit just as they are."""
    if entries.keys() != columns.keys():
        return None
    pairs = []
    for key, new in entries.items():
        if type(old := columns[key]) is type(new) is np.ndarray and _holds(old.dtype, new.dtype):
            inner = [(new, old)] if old.shape[1:] == new.shape[1:] else None
        else:
            inner = with_columns(vars(new), vars(old)) if type(old) is type(new) is Batch else None
        if inner is None:
            return None
        pairs += inner
    return pairs


def widen(columns: Batch, transitions: Batch) -> bool:
    """Widen the type of each column that could not hold the `transitions`, and say whether any changed."""
    widened, stored = False, vars(columns)
    for key, new in vars(transitions).items():
        old = stored.get(key)
        if isinstance(old, Batch) and isinstance(new, Batch):
            widened |= widen(old, new)
        elif isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and not _holds(old.dtype, new.dtype):
            stored[key], widened = old.astype(np.result_type(old, new)), True
    return widened


def _holds(column: np.dtype, new: np.dtype) -> bool:
    return column == new or (column.kind == "f" and new.kind in "biuf") or np.can_cast(new, column)


def drop_unfit_info(columns: Batch, transitions: Batch) -> list[str]:
    """Remove the columns of `info` whose entry has another shape in the `transitions`, and name them."""
    stored, given = columns.get("info"), transitions.get("info")
    if not isinstance(stored, Batch) or not isinstance(given, Batch):
        return []
    unfit = [key for key, new in given.items() if key in stored and not _same_layout(stored[key], new)]
    for key in unfit:
        stored.pop(key)
    return unfit


def _same_layout(old: Any, new: Any) -> bool:
    if isinstance(old, Batch) and isinstance(new, Batch):
        return all(_same_layout(old[key], part) for key, part in new.items() if key in old)
    return type(old) is type(new) and old.shape[1:] == new.shape[1:]
