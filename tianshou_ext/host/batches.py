"""Making a `Batch` where every microsecond counts."""

from contextlib import suppress
from typing import Any

import numpy as np
from tianshou.data import Batch


def batch_of(**entries: Any) -> Batch:
    """From arrays, batches and None, without the constructor's checks and conversions."""
    batch = Batch.__new__(Batch)
    vars(batch).update(entries)
    return batch


def stacked(items: np.ndarray) -> Any:
    """What a `Batch` makes of a vector environment's observations or infos, which may be dicts."""
    if items.dtype.kind in "biuf":
        return items
    first = items[0]
    if all(type(item) is dict and item.keys() == first.keys() for item in items):
        with suppress(ValueError):  # an entry's shape differs between environments
            columns = {key: np.array([item[key] for item in items]) for key in first}
            if all(type(key) is str and column.dtype.kind in "biuf" for key, column in columns.items()):
                return batch_of(**columns)
    return Batch(column=items).column
