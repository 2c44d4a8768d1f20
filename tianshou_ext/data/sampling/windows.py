"""Buffers over recorded episodes, for Tianshou's offline trainer."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor

from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.host.batches import batch_of
from tianshou_ext.nn.observations import ObservationPreprocessor, leaves


class JoinedImages:
    """Arrays that are indexed as if joined, and stay where they are, which may be on disk."""

    def __init__(self, parts: list[np.ndarray]) -> None:
        self.parts = [np.asarray(part) for part in parts]
        self.first_rows = np.cumsum([0, *map(len, parts)])

    def take(self, rows: np.ndarray, axis: Literal[0]) -> np.ndarray:
        flat, first = np.ravel(rows), self.parts[0]
        owners = np.searchsorted(self.first_rows, flat, "right") - 1
        images = np.empty((len(flat), *first.shape[1:]), first.dtype)
        for at, (owner, row) in enumerate(zip(owners, flat - self.first_rows[owners], strict=True)):
            images[at] = self.parts[owner][row]
        return images.reshape(*np.shape(rows), *first.shape[1:])


class JoinedObservations:
    """The observations of episodes back to back, indexed by an array of rows. Images are not copied."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        observations = [leaves(episode.obs) for episode in episodes]
        self.parts: dict[str, np.ndarray | JoinedImages] = {}
        for path in observations[0]:
            parts = [one[path] for one in observations]
            is_image = all(np.ndim(part) > 2 and np.asarray(part).dtype == np.uint8 for part in parts)
            self.parts[path] = JoinedImages(parts) if is_image else np.concatenate(parts)

    def __getitem__(self, rows: np.ndarray) -> Any:
        taken = {path: part.take(rows, 0) for path, part in self.parts.items()}  # sooner than indexing
        return taken[""] if "" in taken else Batch(taken)


class EpisodeBuffer(ReplayBuffer):
    """Episodes back to back, one row an observation. A subclass says what a sample is.

    It is read-only, and seeded from NumPy's global generator.
    """

    def __init__(self, episodes: Sequence[Episode]) -> None:
        super().__init__(size=0)
        self.rng = np.random.default_rng(np.random.randint(2**31))
        self.lengths = np.array([episode.n_observations for episode in episodes])
        self.first_rows = np.cumsum(self.lengths) - self.lengths
        self.observations = JoinedObservations(episodes)

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def view(self, rows: np.ndarray) -> Any:
        """The observations at `rows`, as a policy sees them."""
        return self.observations[rows]

    def flattened(self, observations: ObservationPreprocessor) -> Iterator[Tensor]:
        """Every row in order, as `observations` flattens it, a few megabytes at a time."""
        n_parts = min(len(self), len(self) * observations.size // 2**22 + 1)
        for rows in np.array_split(np.arange(len(self)), n_parts):
            yield observations.flatten(self.view(rows))

    def numbers_of(self, observations: ObservationPreprocessor) -> Tensor:
        """Every row without its pixels, flat and not standardised."""
        return torch.cat([flat[:, observations.n_pixels :].clone() for flat in self.flattened(observations)])

    def fit(self, observations: ObservationPreprocessor) -> None:
        """Fit the standardiser to every row."""
        for flat in self.flattened(observations):
            observations.update(flat)


class WindowBuffer(EpisodeBuffer):
    """Draws `length` consecutive (obs, act) pairs: an episode uniformly, then a start that fits in it.

    Every episode must have `length` actions or more. With two `frames`, each observation is the pair
    `previous` and `current`, and an episode's first is doubled.
    """

    def __init__(self, episodes: Sequence[Episode], length: int, frames: int = 1) -> None:
        super().__init__(episodes)
        actions = [np.asarray(episode.act) for episode in episodes]
        self.length, self.frames = length, frames
        self.n_starts = np.array([len(act) - length + 1 for act in actions])
        self.actions = np.zeros((len(self), *actions[0].shape[1:]), np.float32)
        for first, act in zip(self.first_rows, actions, strict=True):
            self.actions[first : first + len(act)] = act

    def sample(self, batch_size: int | None) -> tuple[Batch, np.ndarray]:
        """Windows, with `obs` and `act` of shape [B, length, ...], and their first rows."""
        episode = self.rng.integers(len(self.lengths), size=batch_size or len(self))
        starts = self.first_rows[episode] + self.rng.integers(self.n_starts[episode])
        rows = starts[:, None] + np.arange(self.length)
        return batch_of(obs=self.view(rows), act=self.actions.take(rows, 0)), starts

    def view(self, rows: np.ndarray) -> Any:
        if self.frames == 1:
            return self.observations[rows]
        previous = rows - ~np.isin(rows, self.first_rows)
        return Batch(previous=self.observations[previous], current=self.observations[rows])
