"""How far an episode strays from the recorded states, beside how far the recordings stray from each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from tianshou_ext.data.episodes.outliers import filled_forward, wild_readings
from tianshou_ext.data.sampling.scaling import fit_scales
from tianshou_ext.nn.normalizers import RunningNormalizer

MOST_ROWS, MOST_PROBES = 20_000, 50  # to compare with, and episodes that set the scales and the limit
USUAL = 0.9  # the share of the recordings that stay within the limit
LEAST_LIMIT = 0.1  # standard deviations, for recordings that are all alike
EXPLAINED, MOST_COLUMNS = 2 / 3, 3  # columns are named until they make up that share of the squared distance
BLOCK = 256  # rows that are compared at once


class Departure(NamedTuple):
    """The first step beyond the limit. Its `columns` are each with their value and the nearest recorded."""

    step: int
    columns: list[tuple[int, float, float]]


class Coverage:
    """The states of two or more recorded episodes, each [T, C]. Of large logs it keeps an even sample.

    A state's distance is the Euclidean one to the nearest of them, in standard deviations. The `limit` is the
    distance from all other recordings that nine in ten of the recordings never pass.
    """

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        probes = np.unique(np.linspace(0, len(episodes) - 1, MOST_PROBES).astype(int))
        lengths = np.array([len(episodes[number]) for number in probes])
        rows = np.concatenate([episodes[number] for number in probes], dtype=np.float32)
        rows = filled_forward(rows, wild_readings(rows, lengths))
        fit_scales(torch.from_numpy(rows), lengths, scales := RunningNormalizer(rows.shape[1]))
        self._mean, self._std = scales.mean.numpy(), scales.std.numpy()

        stride = sum(map(len, episodes)) // MOST_ROWS + 1
        kept = [one[number % stride :: stride] for number, one in enumerate(episodes)]
        self._rows, ends = np.concatenate(kept), np.cumsum([0, *map(len, kept)])
        standardized = self._standardized(self._rows)
        self._terms = np.vstack([-2 * standardized.T, np.square(standardized).sum(1)])

        stride = len(rows) // MOST_ROWS + 1
        farthest = [
            np.linalg.norm(self._compare(one[::stride], slice(*ends[number : number + 2]))[1], axis=1).max()
            for number, one in zip(probes, np.split(rows, lengths.cumsum()[:-1]), strict=True)
        ]
        self.limit = max(float(np.quantile(farthest, USUAL, method="higher")), LEAST_LIMIT)

    def follow(self, episode: np.ndarray) -> tuple[np.ndarray, Departure | None]:
        """The distances [T] of `episode` [T, C] as multiples of the limit, and where it first passed that."""
        nearest, gaps = self._compare(episode)
        distances = np.linalg.norm(gaps, axis=1) / self.limit
        if distances.max() <= 1:
            return distances, None
        step = int(np.argmax(distances > 1))
        shares = np.square(gaps[step]) / np.square(gaps[step]).sum()
        order = np.argsort(-shares, kind="stable")
        named = order[: min(np.searchsorted(shares[order].cumsum(), EXPLAINED) + 1, MOST_COLUMNS)].tolist()
        return distances, Departure(
            step, [(i, float(episode[step, i]), float(nearest[step, i])) for i in named]
        )

    def _standardized(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self._mean) / self._std).astype(np.float32)

    def _compare(self, rows: np.ndarray, left_out: slice = slice(0)) -> tuple[np.ndarray, np.ndarray]:
        """The nearest recorded rows, and the standardised differences to them."""
        padded, found = np.pad(self._standardized(rows), ((0, 0), (0, 1)), constant_values=1), []
        for first in range(0, len(rows), BLOCK):
            squares = padded[first : first + BLOCK] @ self._terms  # ‖x − r‖² − ‖x‖²
            squares[:, left_out] = np.inf
            found.append(squares.argmin(1))
        nearest = self._rows[np.concatenate(found)]
        return nearest, self._standardized(rows) - self._standardized(nearest)
