"""Arrays by name, in any container: D4RL's, OGBench's, Diffusion Policy's and people's own."""

from dataclasses import replace
from typing import Literal

import h5py
import numpy as np

from tianshou_ext.data.episodes.arrays import Recording
from tianshou_ext.data.episodes.columns import LABELS, find_columns
from tianshou_ext.data.episodes.reading import Members, Reading, Source
from tianshou_ext.data.formats import aloha
from tianshou_ext.data.formats.groups import find_groups, read_groups
from tianshou_ext.errors import InputError

SHARED_NAMES = {"observations", "actions", "terminals"}  # of D4RL and OGBench
Holds = Literal["many", "either"]


def read_arrays(
    arrays: Source, reading: Reading, holds: Holds = "many", file: h5py.Group | None = None
) -> list[Recording]:
    """`file` is the one that holds the arrays, if that is HDF5."""
    if "meta/episode_ends" in arrays:  # Diffusion Policy keeps its steps under data/
        short = {name.partition("/")[2]: name for name in arrays if name.startswith(("data/", "meta/"))}
        arrays = Members({name: name for name in arrays} | short, arrays.__getitem__)
    if groups := find_groups(arrays, reading.keys):
        return read_groups(groups, reading, reading.keys)
    if "observations/qpos" in arrays and "action" in arrays:
        return [aloha.read(arrays, reading, file)]
    if not all(name in arrays for name in SHARED_NAMES):
        return [Recording(reading.columns(arrays), holds)]
    # OGBench has D4RL's names, but no time limits, and no rewards or else masks.
    roles = find_columns(arrays, reading.keys).keys()
    limits_or_keys = roles & {"truncated", "done"} or reading.keys.keys() - {"obs", "act", "rew", *LABELS}
    is_d4rl = limits_or_keys or ("rew" in roles and "masks" not in arrays)
    return [(_read_d4rl if is_d4rl else _read_ogbench)(arrays, reading, holds)]


def with_d4rl_units(recordings: list[Recording], arrays: Source) -> list[Recording]:
    """D4RL's own actions are in [-1, 1], but its layout is used for other environments too."""
    if not all(name in arrays for name in (*SHARED_NAMES, "rewards")):
        return recordings
    act = recordings[0].columns.get("act")
    unsure = (
        act is not None and act.dtype.kind in "biuf" and -1 <= act.min(initial=0) <= act.max(initial=0) <= 1
    )
    return [replace(recordings[0], action_units=None)] if unsure else recordings


def _read_ogbench(arrays: Source, reading: Reading, holds: Holds) -> Recording:
    """Its `terminals` only end a recording, on the row of the final observation."""
    compact = "valids" in arrays  # there `terminals` marks the last two rows
    columns = reading.columns(arrays, terminated=None, done="valids" if compact else "terminals")
    if compact:
        columns["done"] = 1 - columns["done"].astype(float)
    return Recording(columns, holds, ends_with_final_row=True, autoreset="disabled")


def _read_d4rl(arrays: Source, reading: Reading, holds: Holds) -> Recording:
    columns = reading.columns(arrays)
    flags = columns.get("terminated", np.empty(0))
    if holds == "many" and "terminated" not in reading.keys and flags.shape[1:] in ((), (1,)):
        flags = flags.ravel() == 1
        if (twice := flags[1:] & flags[:-1]).any():
            raise InputError(
                f"`terminals` is set on row {twice.argmax()} and the next. If it marks success without a "
                "reset, as in AntMaze, pass keys={'terminated': None}; if those are episodes of one step, "
                "keys={'terminated': 'terminals'}"
            )
    # In the output of D4RL's `qlearning_dataset`, a terminal row leads to the next episode's start.
    is_qlearning = "obs_next" in columns and "truncated" not in columns
    return Recording(columns, holds, autoreset="same-step" if is_qlearning else None)
