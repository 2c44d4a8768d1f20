"""The usual ranges of some columns, and what shows that other numbers are in other units.

Being outside a range shows nothing, as a cube may lie anywhere. Other units multiply everything about a
column at once, and one of the two is then in degrees, millimetres or percent, which makes large numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CONVERSIONS = {
    180 / math.pi: ("degrees", "radians"),
    1000.0: ("millimetres", "metres"),
    100.0: ("centimetres or percent", "metres or fractions"),
}
FACTORS = np.array([*CONVERSIONS, *(1 / factor for factor in CONVERSIONS)])
FAR = 12  # times a column's usual size
WIDE_GAP = 30  # between its sizes in two sets of episodes, of which one may be calm
LARGE = 2 * math.pi  # beyond angles in radians, and an arm's reach in metres
STANDS_OUT = 3  # times the largest of the columns beside it
CLOSE = 1.3  # to a conversion's factor
TAIL = 0.005  # the share of the rows at either end that is not usual
MOST_ROWS = 50_000


class Rescaled(NamedTuple):
    """A column whose numbers are about `factor` times the usual ones."""

    column: int
    factor: float

    @property
    def units(self) -> str:
        for factor, (small, large) in CONVERSIONS.items():
            for wanted, pair in ((factor, (small, large)), (1 / factor, (large, small))):
                if 1 / CLOSE < self.factor / wanted < CLOSE:
                    return "{} in place of {}".format(*pair)
        return "other units"


@dataclass(frozen=True)
class Ranges:
    """For each column: its usual range, that at the start of an episode, and its mean change in a step.

    All are rounded outwards to two digits, so they give no recorded row away.
    """

    low: list[float]
    high: list[float]
    start_low: list[float]
    start_high: list[float]
    change: list[float]

    @classmethod
    def of(cls, episodes: Sequence[np.ndarray]) -> "Ranges":
        """From the rows [T, ...] of each episode, of which none is empty."""
        episodes = [one.reshape(len(one), -1) for one in episodes]
        stride = sum(map(len, episodes)) // MOST_ROWS + 1
        rows = np.concatenate([one[::stride] for one in episodes], dtype=float)
        changes = np.concatenate([one[1::stride].astype(float) - one[:-1:stride] for one in episodes])
        starts = np.array([one[0] for one in episodes], float)
        low, high = np.quantile(rows, [TAIL, 1 - TAIL], axis=0)
        change = abs(changes).sum(0) / max(len(changes), 1)
        return cls(
            _rounded(low, np.floor),
            _rounded(high, np.ceil),
            _rounded(starts.min(0), np.floor),
            _rounded(starts.max(0), np.ceil),
            _rounded(change, np.ceil),
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def start_sizes(self) -> np.ndarray:
        return np.maximum(np.abs(self.start_low), np.abs(self.start_high))

    def describe(self, column: int) -> str:
        return f"{self.low[column]:g} to {self.high[column]:g}"

    def rescaled_in(self, other: "Ranges") -> Rescaled | None:
        """A column of other recordings whose size, start and change have all grown, or all shrunk."""
        with np.errstate(divide="ignore", invalid="ignore"):  # NaN is zero in both, which says nothing
            factors = other.sizes / self.sizes
            more = np.array([other.start_sizes / self.start_sizes, np.divide(other.change, self.change)])
            follow = ~(abs(np.log(more / factors)) > math.log(WIDE_GAP) / 2).any(0)
            scaled = np.isfinite(np.log(factors)) & (abs(np.log(factors)) > math.log(WIDE_GAP)) & follow
            converts = (abs(np.log(factors / FACTORS[:, None])) < math.log(CLOSE)).any(0)
        larger = np.maximum(self.sizes, other.sizes)
        stands_out = larger > STANDS_OUT * np.where(factors > 1, self.sizes.max(), other.sizes.max())
        signs = np.sum([converts, stands_out, np.greater(self.change, 0)], axis=0)
        found = scaled & (larger > LARGE) & (signs >= 2)
        if not found.any() and _most_of(scaled & converts, larger > 0):
            found = scaled
        return _first(found, factors)

    def rescaled_at_start(self, values: np.ndarray) -> Rescaled | None:
        """A column of an episode's first observation [C] that is far too large, or a converted home pose."""
        values, sizes = np.ravel(values).astype(float), self.sizes
        low, high = np.array(self.start_low), np.array(self.start_high)
        margin = (CLOSE - 1) / 2 * self.start_sizes
        has_home = (low * high > 0) & (high - low < np.minimum(abs(low), abs(high)))
        leaves_home = np.subtract(self.high, self.low) > 2 * (high - low)  # as a joint does, and no target
        is_unusual = (values < np.array(self.low) - margin) | (values > np.array(self.high) + margin)
        is_large = np.maximum(abs(values), self.start_sizes) > LARGE
        for factor in FACTORS:
            at_home = has_home & (low - margin <= values / factor) & (values / factor <= high + margin)
            joints = at_home & leaves_home & is_large
            found = at_home if _most_of(at_home, has_home) else joints & (is_unusual | (joints.sum() > 1))
            if found.any():
                return Rescaled(int(found.argmax()), float(factor))
        limit = np.maximum(FAR * sizes, max(LARGE, STANDS_OUT * sizes.max()))
        return _first((sizes > 0) & (abs(values) > limit), abs(values) / np.where(sizes > 0, sizes, 1))

    def beyond(self, low: np.ndarray, high: np.ndarray) -> Rescaled | None:
        """A column that is far larger than the bounds [C] of a space let it be."""
        bounds, sizes = np.maximum(abs(low), abs(high)).ravel().astype(float), self.sizes
        return _first((sizes > LARGE) & (sizes / FAR > bounds), bounds / np.maximum(sizes, LARGE))


def _most_of(found: np.ndarray, telling: np.ndarray) -> bool:
    """Whether most of the `telling` columns agree, and are several."""
    return bool(found.sum() > max(1, 2 / 3 * telling.sum()))


def _first(found: np.ndarray, factors: np.ndarray) -> Rescaled | None:
    return Rescaled(int(found.argmax()), float(factors[found.argmax()])) if found.any() else None


def _rounded(values: np.ndarray, direction: np.ufunc) -> list[float]:
    digit = 10 ** (np.floor(np.log10(np.where(abs(values) > 1e-30, abs(values), 1))) - 1)
    return [float(f"{value:.3g}") for value in direction(values / digit) * digit]
