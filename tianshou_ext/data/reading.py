"""What the user said about a source, and arrays that are measured before they are read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tianshou_ext.data.arrays import Columns, map_parts
from tianshou_ext.data.columns import Keys, find_columns
from tianshou_ext.errors import require
from tianshou_ext.nn.observations import leaves


@dataclass
class Stored:
    """An array that is still in its file. An HDF5 dataset serves as one too."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.read()


@dataclass
class Reading:
    """The options of `load_episodes` that every reader takes."""

    keys: Keys = field(default_factory=dict)
    episode_length: int | None = None
    max_gb: float = math.inf

    def check_size(self, n_bytes: int) -> None:
        require(
            n_bytes <= self.max_gb * 1e9,
            f"the data would take {n_bytes / 1e9:.3g} GB, over the limit of {self.max_gb:g}: "
            "raise max_gb, or choose fewer arrays with keys",
        )

    def columns(self, source: Mapping[str, Any], **defaults: Any) -> Columns:
        return self.read_all([source], **defaults)[0]

    def read_all(self, sources: Sequence[Mapping[str, Any]], **defaults: Any) -> list[Columns]:
        """Each source's arrays by role. `defaults` are a format's own keys, and the user's replace them."""
        found = [find_columns(source, defaults | dict(self.keys)) for source in sources]
        if self.max_gb < math.inf:
            parts = (part for columns in found for part in leaves(columns).values())
            self.check_size(sum(math.prod(part.shape) * part.dtype.itemsize for part in parts))
        return [{role: map_parts(column, np.asarray) for role, column in one.items()} for one in found]
