"""Gymnasium's spaces as plain data."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch


def space_to_data(space: gym.Space, boxes_only: bool = True) -> dict[str, Any]:
    """Of a Dict, by default only the Boxes: no policy reads the other parts of an observation."""
    if isinstance(space, gym.spaces.MultiDiscrete):
        starts = {"start": space.start.tolist()} if np.any(getattr(space, "start", 0)) else {}
        return {"nvec": space.nvec.tolist(), **starts}
    if isinstance(space, gym.spaces.MultiBinary):
        return {"bits": np.asarray(space.n).tolist()}
    if isinstance(space, gym.spaces.Tuple):
        return {"items": [space_to_data(part, boxes_only) for part in space]}
    if isinstance(space, gym.spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    if isinstance(space, gym.spaces.Box):
        low, high = (torch.tensor(bound.astype(np.float64)) for bound in (space.low, space.high))
        return {"low": low, "high": high, "dtype": str(space.dtype)}
    assert isinstance(space, gym.spaces.Dict)
    kept = (gym.spaces.Box, gym.spaces.Dict) if boxes_only else gym.Space
    return {"parts": {key: space_to_data(x, boxes_only) for key, x in space.items() if isinstance(x, kept)}}


def space_from_data(data: dict[str, Any]) -> gym.Space:
    if "n" in data:
        return gym.spaces.Discrete(data["n"], start=data["start"])
    if "nvec" in data:
        return gym.spaces.MultiDiscrete(**data)
    if "bits" in data:
        return gym.spaces.MultiBinary(data["bits"])
    if "items" in data:
        return gym.spaces.Tuple(map(space_from_data, data["items"]))
    if "parts" in data:
        return gym.spaces.Dict([(key, space_from_data(part)) for key, part in data["parts"].items()])
    low, high = (_cast_bound(data[bound].numpy(), np.dtype(data["dtype"])) for bound in ("low", "high"))
    return gym.spaces.Box(low, high, dtype=data["dtype"])


def _cast_bound(bound: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "iu":
        return bound.astype(dtype)
    largest = np.iinfo(dtype).max
    rounded_up = bound >= float(largest)  # float64 cannot hold 2**63 - 1
    cast = np.where(rounded_up, 0, bound).astype(dtype)
    cast[rounded_up] = largest
    return cast
