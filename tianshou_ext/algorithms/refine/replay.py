"""The replay of a refiner that reads cameras."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor

from tianshou_ext.host.buffer import UniformVectorReplayBuffer


class EncodingBuffer(UniformVectorReplayBuffer):
    """Stores what `encode` makes of observations, rows [N, F], which are far smaller than their frames.

    If it is loaded with frames, it goes on storing those.
    """

    def __init__(self, total_size: int, buffer_num: int, encode: Callable[[Any], Tensor]) -> None:
        super().__init__(total_size, buffer_num)
        self._encode = encode

    def add(self, batch: Batch, buffer_ids: Any = None) -> Any:
        if len(self) and not holds_features(self):
            return super().add(batch, buffer_ids)
        ids = np.arange(self.buffer_num) if buffer_ids is None else np.asarray(buffer_ids)
        obs_next = self._encode(batch.obs_next).numpy(force=True)
        obs, starts = np.empty_like(obs_next), self._lengths[ids] == 0
        if len(self):
            previous = self.last_index[ids]
            obs, starts = self.obs_next[previous], starts | self.done[previous]
        if starts.any():
            obs[starts] = self._encode(batch.obs[starts]).numpy(force=True)
        return super().add(Batch(vars(batch) | {"obs": obs, "obs_next": obs_next}), buffer_ids)


def holds_features(buffer: ReplayBuffer) -> bool:
    return isinstance(buffer, EncodingBuffer) and isinstance(buffer.obs, np.ndarray) and buffer.obs.ndim == 2
