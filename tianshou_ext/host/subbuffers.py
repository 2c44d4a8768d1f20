"""Finding rows in any Tianshou replay buffer, which is one circular sub-buffer for each environment."""

from collections.abc import Iterator

import numpy as np
from tianshou.data import ReplayBuffer


def _subbuffers(buffer: ReplayBuffer) -> Iterator[tuple[int, int, int, int]]:
    """Each sub-buffer's first row, its capacity, the rows that it holds, and its newest row."""
    subbuffers = getattr(buffer, "buffers", [buffer])
    for offset, subbuffer, newest in zip(buffer.subbuffer_edges, subbuffers, buffer.last_index, strict=False):
        yield int(offset), subbuffer.maxsize, len(subbuffer), int(newest)


def rows_added(buffer: ReplayBuffer, last_index: np.ndarray) -> np.ndarray:
    """The rows written since the buffer had this `last_index`, if no sub-buffer went all the way round."""
    return np.concatenate(
        [
            offset + (before - offset + 1 + np.arange((newest - before) % capacity)) % capacity
            for (offset, capacity, _, newest), before in zip(_subbuffers(buffer), last_index, strict=True)
        ]
    )


def finished_episodes(buffer: ReplayBuffer) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the episodes that the buffer holds whole, back to back, and each episode's length."""
    rows, lengths = [], []
    for offset, capacity, held, newest in _subbuffers(buffer):
        in_order = offset + (newest - offset + 1 + np.arange(-held, 0)) % capacity
        ends = np.flatnonzero(buffer.done[in_order]) + 1 if held else np.empty(0, int)
        # A full sub-buffer may have lost the start of its oldest episode.
        edges = ends if held == capacity and len(ends) else np.insert(ends, 0, 0)
        rows.append(in_order[edges[0] : edges[-1]])
        lengths.append(np.diff(edges))
    return np.concatenate(rows), np.concatenate(lengths)
