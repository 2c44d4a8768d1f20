"""From numbers to places in the page's SVG charts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

MOST_POINTS = 100  # of a curve
MARGIN = 0.04  # of an axis, at either end
LOG_TICKS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Axis:
    """Spans `values`, which it places from 0 to 100. On a `log` axis, they are clipped to its ticks."""

    def __init__(self, values: Sequence[Any], log: bool = False) -> None:
        self._log = log
        warped = self._warped(np.concatenate(list(map(np.ravel, values))))
        low, high = warped.min(), warped.max()
        margin = MARGIN * (high - low) or 0.5
        self._low, self._span = low - margin, high - low + 2 * margin
        ticks = (
            LOG_TICKS if log else MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low - margin, high + margin)
        )
        self.ticks = [(place, f"{tick + 0:.6g}") for tick in ticks if 0 < (place := self.at(tick)) < 100]

    def at(self, values: Any) -> Any:
        return (100 * (self._warped(values) - self._low) / self._span).clip(0, 100).round(2)

    def _warped(self, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        return np.log(values.clip(LOG_TICKS[0], LOG_TICKS[-1])) if self._log else values


def side_by_side(a: float, b: float) -> list[str]:
    """Two different numbers, rounded to the same place, which shows two digits of their difference."""
    places = 1 - math.floor(math.log10(abs(a - b)))
    return [f"{round(x, places) + 0:.8g}" for x in (a, b)]


def points(curve: np.ndarray, x: Axis, y: Axis) -> str:
    """Those of a polyline through `curve` [T] by its steps."""
    steps = np.unique(np.linspace(0, len(curve) - 1, MOST_POINTS).round().astype(int))
    return " ".join(f"{a:g},{b:.4g}" for a, b in zip(x.at(steps), 100 - y.at(curve[steps]), strict=True))
