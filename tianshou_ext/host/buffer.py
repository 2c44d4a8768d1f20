"""Vector replay buffers without the stock ones' costly habits."""

from typing import Any

import numpy as np
from tianshou.data import PrioritizedVectorReplayBuffer, ReplayBufferManager, VectorReplayBuffer


class _Rings(ReplayBufferManager):
    def _compile(self) -> None:
        """Leave numba's five seconds to the first call of `prev`, if there is one."""

    def next(self, index: np.ndarray) -> np.ndarray:
        ring = np.searchsorted(self.subbuffer_edges, index, side="right") - 1
        start, moves = self.subbuffer_edges[ring], ~(self.done[index] | (index == self.last_index[ring]))
        return start + (index - start + moves) % np.maximum(self._lengths[ring], 1)

    def hasnull(self) -> bool:
        return False


class PrioritizedBuffer(PrioritizedVectorReplayBuffer, _Rings):
    """The stock prioritised buffer, quicker to start and never scanned for nulls."""


class UniformVectorReplayBuffer(_Rings, VectorReplayBuffer):
    """A `VectorReplayBuffer` that draws rows independently and is never scanned for nulls.

    The stock buffer gives every environment's ring a generator with the same seed, so a batch repeats the
    same few time offsets; and the online trainers of Tianshou 2.x copy all of it after every collect.
    Without `random_seed`, the seed comes from NumPy's global generator.
    """

    def __init__(self, total_size: int, buffer_num: int, random_seed: int | None = None, **options: Any):
        super().__init__(total_size, buffer_num, **options)
        self._random_state = np.random.RandomState(
            np.random.randint(2**31) if random_seed is None else random_seed
        )

    def sample_indices(self, batch_size: int | None) -> np.ndarray:
        if batch_size is None or batch_size <= 0 or self.options["sample_avail"]:
            return super().sample_indices(batch_size)
        ends = self._lengths.cumsum()
        draws = self._random_state.randint(ends[-1], size=batch_size)
        ring = ends.searchsorted(draws, side="right")
        return self.subbuffer_edges[ring] + draws - (ends - self._lengths)[ring]
