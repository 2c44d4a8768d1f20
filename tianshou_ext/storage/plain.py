"""Arrays and batches as tensors and plain data, which load without unpickling."""

from typing import Any

import numpy as np
import torch
from tianshou.data import Batch

KIND = "__kind__"


def to_plain(value: Any) -> Any:
    """Any other object, such as an environment may put in its `info`, becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        array, scalar = np.asarray(value), isinstance(value, np.generic)
        if array.dtype.hasobject:
            return {KIND: "objects", "items": to_plain(list(array.flat)), "shape": array.shape}
        content = torch.from_numpy(array.flatten().view(np.uint8))
        kind = "scalar" if scalar else "array"
        return {KIND: kind, "bytes": content, "dtype": array.dtype.str, "shape": array.shape}
    if isinstance(value, Batch):
        return {KIND: "batch", "items": to_plain(dict(value.items()))}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    return value if type(value) in (bool, int, float, str, torch.Tensor) else None


def from_plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    if KIND not in value:
        return {key: from_plain(item) for key, item in value.items()}
    if value[KIND] == "batch":
        return Batch(from_plain(value["items"]))
    if value[KIND] == "objects":
        return np.fromiter(from_plain(value["items"]), object).reshape(value["shape"])
    array = value["bytes"].numpy().view(value["dtype"]).reshape(value["shape"])
    return array[()] if value[KIND] == "scalar" else array
