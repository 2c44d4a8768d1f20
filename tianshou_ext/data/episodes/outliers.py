"""Wild readings, such as a sensor's error code among its measurements."""

from collections.abc import Sequence

import numpy as np

TAIL = 0.01  # the share of the rows at either end that does not count towards a column's range
FAR = 20  # times that range
RARE = 0.2  # of the episodes


def wild_readings(rows: np.ndarray, lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where `rows` [N, C], which are episodes of `lengths`, lie far outside the range of their column.

    What many episodes do, however briefly, is part of the task, as a knock or a tap is.
    """
    tail = max(int(TAIL * len(rows)), 1)
    if len(rows) < 10 * tail:
        return np.zeros(rows.shape, bool)
    low, high = np.partition(rows, [tail, -1 - tail], axis=0)[[tail, -1 - tail]].astype(float)
    margin = FAR * (high - low)
    far = (margin > 0) & ((rows < low - margin) | (rows > high + margin))
    episode = np.repeat(np.arange(len(lengths)), lengths)
    return far & np.array([len(np.unique(episode[at])) <= max(RARE * len(lengths), 1) for at in far.T], bool)


def filled_forward(rows: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """With the last sound value of its column in place of each `wild` one, or else the first."""
    sound = np.where(wild, (~wild).argmax(0), np.arange(len(rows))[:, None])
    return np.take_along_axis(rows, np.maximum.accumulate(sound), 0)
