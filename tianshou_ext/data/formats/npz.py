"""NumPy's npz files, among them those that `Episodes.save` writes."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tianshou_ext.data.arrays import take
from tianshou_ext.data.episodes import SAVED_MARK, SAVED_VERSION, Episode, Episodes, RecordedEnv
from tianshou_ext.data.formats.flat import read_arrays
from tianshou_ext.data.reading import Reading, Stored
from tianshou_ext.errors import InputError, require


def read(path: Path, reading: Reading) -> Episodes:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = _Members(file)
            return (
                _read_saved(arrays, reading)
                if SAVED_MARK in arrays
                else Episodes(read_arrays(arrays, reading))
            )
    except InputError:
        raise
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"an array is damaged or pickled, and pickles are never loaded ({error})") from None


class _Members(Mapping[str, Stored]):
    """Looking a member up reads its header alone."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix(".npy") for name in self.file.zip.namelist() if name.endswith(".npy"))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Stored:
        with self.file.zip.open(f"{name}.npy") as member:
            read_header = (
                npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
            )
            shape, _, dtype = read_header(member)
        return Stored(shape, dtype, partial(self.file.__getitem__, name))


def _read_saved(arrays: _Members, reading: Reading) -> Episodes:
    require(np.asarray(arrays[SAVED_MARK]) <= SAVED_VERSION, "a newer tianshou-ext wrote this: upgrade it")
    require("action_units" in arrays, "a part of these saved episodes is missing")
    columns = reading.columns(arrays, ends="obs_ends", splits="step_ends", terminated="is_terminated")
    episodes, first_obs, first_step = [], 0, 0
    for obs_end, step_end, terminated in zip(
        columns["ends"], columns["splits"], columns["terminated"], strict=True
    ):
        act, rew = (
            columns[role][first_step:step_end] if role in columns else None for role in ("act", "rew")
        )
        episodes.append(Episode(take(columns["obs"], slice(first_obs, obs_end)), act, rew, bool(terminated)))
        first_obs, first_step = obs_end, step_end
    env = None
    if "recorded_env" in list(arrays):
        env = RecordedEnv(*json.loads(np.asarray(arrays["recorded_env"]).item()))
    return Episodes(episodes, np.asarray(arrays["action_units"]).item() or None, env)
