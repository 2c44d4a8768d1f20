"""Finding episodes in any Tianshou replay buffer, which is one circular sub-buffer for each environment."""

from collections import deque
from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer


class EpisodeTracker:
    """Follows which finished episodes `buffer` holds whole, at a cost that grows only with the new rows.

    They are the same however often it is asked. A full sub-buffer may have lost the start of its oldest
    episode, so that one never counts.
    """

    def __init__(self, buffer: ReplayBuffer) -> None:
        subbuffers = getattr(buffer, "buffers", [buffer])
        self.buffer = buffer
        self._rings = [
            _Ring(int(at), one) for at, one in zip(buffer.subbuffer_edges, subbuffers, strict=False)
        ]

    def changes(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The rows of each episode that was lost since the last call, and of each that is new."""
        lost: list[np.ndarray] = []
        new: list[np.ndarray] = []
        for ring, newest in zip(self._rings, self.buffer.last_index.tolist(), strict=True):
            ring.advance(self.buffer, newest, lost, new)
        return lost, new

    def sample_rows(self, count: int) -> np.ndarray:
        """Uniformly among all rows that are filled."""
        sizes = np.array([len(ring.subbuffer) for ring in self._rings])
        ends = sizes.cumsum()
        drawn = np.random.randint(ends[-1], size=count)
        ring = ends.searchsorted(drawn, side="right")
        return self.buffer.subbuffer_edges[ring] + drawn - (ends - sizes)[ring]


class _Ring:
    """One sub-buffer. Its rows are counted in the order of writing, from the oldest that it first held."""

    def __init__(self, offset: int, subbuffer: ReplayBuffer) -> None:
        self.offset, self.subbuffer, self.capacity = offset, subbuffer, subbuffer.maxsize
        self.origin = self.written = self.open_since = 0
        self.episodes: deque[tuple[int, int]] = deque()  # the first row of each, and the one after its last
        self.fingerprint = b""  # of the newest row

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.offset + (self.origin + np.arange(start, stop)) % self.capacity

    def advance(
        self, buffer: ReplayBuffer, newest: int, lost: list[np.ndarray], new: list[np.ndarray]
    ) -> None:
        held, last = len(self.subbuffer), self.offset + (self.origin + self.written - 1) % self.capacity
        added = (newest - last) % self.capacity
        is_continued = self.written and held == min(self.written + added, self.capacity)
        if not is_continued or self.fingerprint != _fingerprint(buffer, last):  # it went round, or was reset
            lost += [self.rows(*one) for one in self.episodes]
            self.episodes.clear()
            self.origin, self.written, self.open_since, added = newest - self.offset + 1 - held, 0, 0, held
        if not added:
            return
        self.written += added
        self.fingerprint = _fingerprint(buffer, newest)
        oldest = self.written - self.capacity
        while self.episodes and self.episodes[0][0] <= oldest:
            lost.append(self.rows(*self.episodes.popleft()))
        first = max(self.open_since, oldest)
        for stop in (first + 1 + np.flatnonzero(buffer.done[self.rows(first, self.written)])).tolist():
            if self.open_since > oldest:
                self.episodes.append((self.open_since, stop))
                new.append(self.rows(self.open_since, stop))
            self.open_since = stop


def _fingerprint(buffer: ReplayBuffer, row: int) -> bytes:
    stored = vars(buffer._meta)
    return b"".join(_bytes(stored[name], row) for name in ("obs", "act", "rew", "done"))


def _bytes(column: Any, row: int) -> bytes:
    if isinstance(column, Batch):
        return b"".join(_bytes(part, row) for part in vars(column).values())
    return np.asarray(column[row]).tobytes()
