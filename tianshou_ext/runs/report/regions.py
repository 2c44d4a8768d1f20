"""Where among the starts the failures gather, if they do so more than chance would have it."""

import math
from typing import NamedTuple

import numpy as np
import scipy

LEVEL, SHUFFLES = 0.05, 999  # of the permutation test
MOST_CUTS = 50  # along a column
SECOND_CUT = 2.0  # in log-likelihood: its price, or a lucky episode at the far end would close every range
MOST_REGIONS = 3

Region = dict[int, tuple[float, float]]
"""The open range of each of some columns. One end may be infinite."""


class Range(NamedTuple):
    """A column's range in which failures are densest, and how often shuffled outcomes find one as good."""

    column: int
    low: float
    high: float
    score: float
    p_value: float


def inside(region: Region, starts: np.ndarray) -> np.ndarray:
    """Which of `starts` [N, C] lie in `region`."""
    sides = [(low < starts[:, column]) & (starts[:, column] < high) for column, (low, high) in region.items()]
    return np.all([np.ones(len(starts), bool), *sides], 0)


def find_regions(starts: np.ndarray, failed: np.ndarray, columns: list[int]) -> list[Region]:
    """Boxes in `columns` of `starts` [N, C]. Each is searched for among the episodes outside those before.

    A box gains one column at a time, for as long as that passes the test among the episodes within it.
    """
    regions: list[Region] = []
    while len(regions) < MOST_REGIONS:
        region: Region = {}
        while True:
            within, free = inside(region, starts), [column for column in columns if column not in region]
            ranges = ranked_ranges(starts[within], failed[within], free)
            if not ranges or ranges[0].p_value > LEVEL:
                break
            region[ranges[0].column] = ranges[0].low, ranges[0].high
        if not region:
            break
        regions.append(region)
        starts, failed = starts[~within], failed[~within]
    return regions


def ranked_ranges(starts: np.ndarray, failed: np.ndarray, columns: list[int]) -> list[Range]:
    """The best range of each column that varies, the best first: Kulldorff's (1997) scan statistic.

    Each shuffle's score is its best in any range of any column, so the p-values allow for the whole search.
    """
    if failed.all() or not failed.any():
        return []
    shuffled = np.random.default_rng(0).permuted(np.tile(failed, (SHUFFLES, 1)), axis=1)
    outcomes, by_chance, found = np.vstack([failed, shuffled]).T, np.full(SHUFFLES, -np.inf), []
    for column in columns:
        order = np.argsort(starts[:, column], kind="stable")
        values = np.concatenate([[-np.inf], starts[order, column], [np.inf]])
        cuts = np.flatnonzero(np.diff(values))  # each has that many episodes below it
        if len(cuts) > 2:
            cuts = cuts[np.unique(np.linspace(0, len(cuts) - 1, MOST_CUTS + 1).round().astype(int))]
            first, last = (cuts[side] for side in np.triu_indices(len(cuts), 1))
            below = np.pad(outcomes[order].cumsum(0), ((1, 0), (0, 0)))
            scores = _scores((last - first)[:, None], below[last] - below[first], len(failed), failed.sum())
            scores[(first > 0) & (last < len(failed))] -= SECOND_CUT
            best, by_chance = scores[:, 0].argmax(), np.maximum(by_chance, scores[:, 1:].max(0))
            low, high = (_between(*values[cut : cut + 2]) for cut in (first[best], last[best]))
            found.append((column, low, high, float(scores[best, 0])))
    ranges = [Range(*one, (1 + np.sum(by_chance >= one[-1] - 1e-9)) / (1 + SHUFFLES)) for one in found]
    return sorted(ranges, key=lambda one: -one.score)


def alike_columns(starts: np.ndarray, columns: list[int]) -> dict[int, list[int]]:
    """The first of those that put the starts in one order, or in its reverse, and the others like it."""
    groups: dict[bytes, list[int]] = {}
    for column in columns:
        ranks = np.unique(starts[:, column], return_inverse=True)[1]
        groups.setdefault(min(ranks.tobytes(), (ranks.max() - ranks).tobytes()), []).append(column)
    return {first: others for first, *others in groups.values()}


def farthest_first(starts: np.ndarray, recorded: np.ndarray) -> list[int]:
    """An order of `starts` [N, C] in which each is the farthest from the `recorded` and from those before."""
    gaps, order = scipy.spatial.distance.cdist(starts, recorded).min(1, initial=np.inf), []
    for _ in starts:
        order.append(chosen := int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(starts - starts[chosen], axis=1))
        gaps[chosen] = -1
    return order


def _scores(size: np.ndarray, failures: np.ndarray, count: int, total: int) -> np.ndarray:
    """The log-likelihood that a higher rate of failure within a range gains over one rate for all."""
    xlogx = scipy.special.xlogy(counts := np.arange(count + 1), counts)

    def likelihood(episodes: np.ndarray | int, failed: np.ndarray | int) -> np.ndarray:
        return xlogx[failed] + xlogx[episodes - failed] - xlogx[episodes]

    gain = likelihood(size, failures) + likelihood(count - size, total - failures) - likelihood(count, total)
    return gain * (failures * count > total * size)


def _between(below: float, above: float) -> float:
    """The shortest decimal near the middle of two neighbouring starts, so a bound is exact as printed."""
    middle, reach = float(below + above) / 2, float(above - below) / 4
    if math.isinf(middle):
        return middle
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(one for one in rounded if abs(one - middle) <= reach)
