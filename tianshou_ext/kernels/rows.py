"""Getting rows of data ready for a network."""

from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.jit import f32, jit
from tianshou_ext.kernels.scalars import clamp


class Normalizer(NamedTuple):
    """The statistics of a `RunningNormalizer`."""

    seen: np.ndarray  # [1]: the `count` of rows
    mean: np.ndarray
    variance: np.ndarray
    std: np.ndarray
    clip: np.ndarray  # [1]


@jit
def gather(source: np.ndarray, rows: np.ndarray, out: np.ndarray, column: int) -> None:
    """Copy the `rows` of `source` [N, n] into `out`, from `column` on."""
    for i in range(len(rows)):
        row, target = source[rows[i]], out[i, column:]
        for j in range(len(row)):
            target[j] = row[j]


@jit
def paste(source: np.ndarray, out: np.ndarray, column: int) -> None:
    """Copy all rows of `source` into `out`, from `column` on."""
    for i in range(len(source)):
        row, target = source[i], out[i, column:]
        for j in range(len(row)):
            target[j] = row[j]


@jit
def standardize(normalizer: Normalizer, x: np.ndarray) -> None:
    """Rows [N, O], in place."""
    mean, std, clip = normalizer.mean, normalizer.std, normalizer.clip[0]
    for i in range(len(x)):
        for j in range(len(mean)):
            x[i, j] = clamp((x[i, j] - mean[j]) / std[j], -clip, clip)


@jit
def observe(normalizer: Normalizer, x: np.ndarray) -> None:
    """`RunningNormalizer.update`"""
    count, means, variances, stds, _ = normalizer
    count[0] += len(x)
    share = len(x) / count[0]
    for j in range(len(means)):
        mean = x[:, j].mean()
        variance = 0.0
        for i in range(len(x)):
            variance += (x[i, j] - mean) ** 2 / len(x)
        variances[j] += share * (variance + (1 - share) * (mean - means[j]) ** 2 - variances[j])
        means[j] += share * (mean - means[j])
        std = np.sqrt(variances[j])
        stds[j] = std if std > 1e-6 * (1 + abs(means[j])) else f32(1)
