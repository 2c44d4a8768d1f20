"""What a camera usually shows, so coarsely that it tells cameras apart and gives no frame away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

CELLS = 4  # along a side
SAMPLES = 64  # of frames
NEARER = 2.0  # times as near to another view as to its own
VISIBLE = 8.0  # levels of 255


@dataclass(frozen=True)
class View:
    """The mean colours of a grid of cells, flat, and the share of frames that repeat the one before.

    A depth map has a mean `depth` too, which shows its units. Its colours are in percent of that.
    """

    colours: list[float]
    repeats: float
    depth: float | None = None

    @classmethod
    def of(cls, episodes: Sequence[np.ndarray]) -> "View":
        """From a few of the frames [T, ...] of each episode, as they may be on disk."""
        ends = np.cumsum([len(one) for one in episodes])
        colours, repeats = [], []
        for row in np.unique(np.linspace(0, ends[-1] - 1, SAMPLES).astype(int)):
            number = int(np.searchsorted(ends, row, "right"))
            frames, step = episodes[number], row - ends[number] + len(episodes[number])
            colours.append(_cells(frames[step]))
            if step:
                repeats.append(np.array_equal(frames[step], frames[step - 1]))
        cells = np.mean(colours, 0).ravel()
        depth = None if episodes[0].dtype == np.uint8 else float(f"{abs(cells).mean():.2g}")
        levels = 100 * cells / depth if depth else cells
        return cls(levels.round().tolist(), sum(repeats) / max(len(repeats), 1), depth)

    def distance(self, other: "View") -> float:
        if len(self.colours) != len(other.colours):
            return np.inf
        return float(np.sqrt(np.mean(np.square(np.subtract(self.colours, other.colours)))))


def swapped(views: Mapping[str, View], usual: Mapping[str, View]) -> dict[str, str]:
    """For cameras that have changed places, whose usual view each shows.

    One camera that looks like another may only be in the dark, so their places must all be filled.
    """
    shows = {}
    for key, view in views.items():
        distances = {name: view.distance(other) for name, other in usual.items()}
        nearest = min(distances, key=distances.__getitem__)
        if distances[key] > max(NEARER * distances[nearest], VISIBLE):
            shows[key] = nearest
    return shows if shows.keys() == set(shows.values()) else {}


def is_image(shape: Sequence[int], dtype: Any) -> bool:
    """Whether one observation of this kind is a frame."""
    return dtype == np.uint8 and len(shape) >= 2 and sorted(shape)[-2] >= 2 * CELLS


def _cells(frame: np.ndarray) -> np.ndarray:
    """The means over the two longest axes, which are the height and width wherever the channels are."""
    for axis in np.argsort(frame.shape, kind="stable")[-2:]:
        bands = np.array_split(frame, CELLS, axis)
        frame = np.concatenate([band.mean(axis, keepdims=True) for band in bands], axis)
    return frame
