"""A picture of how far recorded states are from a goal, by a value function."""

import os
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from tianshou_ext.algorithms.icvf.policy import ICVFPolicy
from tianshou_ext.data.load import load_episodes
from tianshou_ext.data.sampling.windows import EpisodeBuffer
from tianshou_ext.errors import require

MOST_POINTS = 10_000


def plot_value(
    icvf: ICVFPolicy, data: Any, goal: Any, out: str | os.PathLike[str], dims: tuple[int, int] = (0, 1)
) -> None:
    """Save a picture of V(s, goal, goal) over two dimensions of the observation, pixels not counted.

    The states are those of `data`, which is anything that `load_episodes` reads: the value says nothing
    about states far from them.
    """
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(draw_value(axes, icvf, data, goal, dims), label="value")
    reader = icvf.observations
    axes.plot(*reader.flatten(goal)[reader.n_pixels :][list(dims)].tolist(), "*", color="red", markersize=15)
    axes.set(xlabel=f"observation {dims[0]}", ylabel=f"observation {dims[1]}", title="Value towards the star")
    figure.savefig(out, dpi=120)


def check_dims(icvf: ICVFPolicy, dims: tuple[int, int]) -> None:
    size = icvf.observations.n_numbers
    sound = len(set(dims)) == 2 and all(0 <= dim < size for dim in dims)
    require(sound, f"the picture needs two different dimensions below {size}, not {dims}")


def draw_value(axes: Axes, icvf: ICVFPolicy, data: Any, goal: Any, dims: tuple[int, int]) -> PathCollection:
    """Where states overlap, such as one place at several speeds, the best is on top."""
    check_dims(icvf, dims)
    reader = icvf.observations
    rows = EpisodeBuffer(list(icvf.matched_data(load_episodes(data))))
    obs = rows.view(np.arange(0, len(rows), len(rows) // MOST_POINTS + 1))
    values = icvf.value(obs, goal)
    order = np.argsort(values)
    x, y = reader.flatten(obs)[:, reader.n_pixels :][:, list(dims)].cpu().numpy()[order].T
    return axes.scatter(x, y, c=values[order], s=14, linewidths=0)
