"""Episodes back to back in named arrays: D4RL's HDF5 files, OGBench's npz files, and people's own."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import h5py
import numpy as np

from tianshou_ext.data.arrays import Columns, map_parts, split_episodes, take
from tianshou_ext.data.columns import find_columns
from tianshou_ext.data.episodes import Episode, Episodes
from tianshou_ext.data.formats.hdf5 import datasets
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import require
from tianshou_ext.nn.observations import differ

SHARED_NAMES = {"observations", "actions", "terminals"}


def read_arrays(arrays: Mapping[str, Any], reading: Reading) -> list[Episode]:
    """OGBench has D4RL's names, but no time limits, and no rewards or else masks."""
    if not arrays.keys() >= SHARED_NAMES:
        return split_episodes(reading.columns(arrays), reading.episode_length)
    roles = find_columns(arrays, reading.keys).keys()
    limits_or_keys = roles & {"truncated", "done"} or reading.keys.keys() - {"obs", "act", "rew"}
    is_d4rl = limits_or_keys or ("rew" in roles and "masks" not in arrays)
    return (_read_d4rl if is_d4rl else _read_ogbench)(arrays, reading)


def read_hdf5(file: h5py.File, reading: Reading) -> Episodes:
    episodes = read_arrays(arrays := datasets(file), reading)
    # D4RL's own actions are in [-1, 1], but its layout is used for other environments too.
    unsure = arrays.keys() >= SHARED_NAMES | {"rewards"} and all(
        one.act is not None and np.abs(one.act).max(initial=0) <= 1 for one in episodes
    )
    return Episodes(episodes, None if unsure else "env")


def _read_ogbench(arrays: Mapping[str, Any], reading: Reading) -> list[Episode]:
    """Its `terminals` only end a recording."""
    compact = "valids" in arrays  # there `terminals` marks the last two rows
    columns = reading.columns(arrays, terminated=None, done="valids" if compact else "terminals")
    if compact:
        columns["done"] = columns["done"] == 0
    episodes = split_episodes(columns, reading.episode_length)
    # The row of the final observation has an action, but it leads nowhere.
    return episodes if "obs_next" in columns else [one.first(one.n_observations - 1) for one in episodes]


def _read_d4rl(arrays: Mapping[str, Any], reading: Reading) -> list[Episode]:
    columns = reading.columns(arrays)
    require("terminated" in reading.keys or not _terminals_linger(columns), _ANT_MAZE)
    episodes = split_episodes(columns, reading.episode_length)
    if "obs_next" in columns and "truncated" not in columns:
        return [_without_reset(one, after) for one, after in pairwise(episodes)] + episodes[-1:]
    return episodes


_ANT_MAZE = (
    "`terminals` is set on consecutive rows. If it marks success without a reset, as in AntMaze, pass "
    "keys={'terminated': None}; if those are episodes of one step, keys={'terminated': 'terminals'}"
)


def _terminals_linger(columns: Columns) -> bool:
    flags = np.ravel(columns.get("terminated", [])) != 0
    return bool((flags[1:] & flags[:-1]).any())


def _without_reset(episode: Episode, following: Episode) -> Episode:
    """In the output of D4RL's `qlearning_dataset`, a terminal row leads to the next episode's start."""
    if episode.terminated and not differ(take(episode.obs, [-1]), take(following.obs, [0]), leading=1)[0]:
        return replace(episode, obs=map_parts(episode.obs, lambda part: part[:-1]))
    return episode
