"""NumPy's npy and npz files, among them those that `Episodes.save` writes."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tianshou_ext.data.episodes.arrays import Recording, count_rows, take
from tianshou_ext.data.episodes.columns import LABELS
from tianshou_ext.data.episodes.episode import SAVED_MARK, SAVED_VERSION, Episode, RecordedEnv
from tianshou_ext.data.episodes.reading import Members, Reading, Source, Stored, refuse_lfs_pointer
from tianshou_ext.data.formats.flat import Holds, read_arrays
from tianshou_ext.errors import InputError, require


def read(path: Path, reading: Reading, holds: Holds) -> list[Recording]:
    with numpy_errors():
        file = np.load(path, allow_pickle=False)
    with file:
        arrays = members(file)
        return _read_saved(arrays, reading) if SAVED_MARK in arrays else read_arrays(arrays, reading, holds)


def members(file: Any) -> Members:
    """Looking a member of an open npz file up reads its header alone."""

    def open_member(name: str) -> Stored:
        with numpy_errors(), file.zip.open(f"{name}.npy") as member:
            return _stored(member, partial(file.__getitem__, name))

    names = [name.removesuffix(".npy") for name in file.zip.namelist() if name.endswith(".npy")]
    return Members(names, open_member)


def npy_members(files: Mapping[str, Path]) -> Members:
    """An array for each file, by the name given."""
    return Members(list(files), lambda name: _open_npy(files[name]))


def read_npy(path: Path, reading: Reading, holds: Holds) -> list[Recording]:
    """A plain array is observations, and a structured one has a field for each role."""
    array = _open_npy(path)
    if not array.dtype.names:
        return [Recording(reading.columns({"obs": array}), holds)]
    fields = {
        name: Stored(array.shape + kind.shape, kind.base, partial(_field, array, name))
        for name in array.dtype.names
        for kind in [array.dtype[name]]
    }
    return read_arrays(fields, reading, holds)


def _field(array: Stored, name: str) -> np.ndarray:
    return np.asarray(array)[name].copy()


def _open_npy(path: Path) -> Stored:
    refuse_lfs_pointer(path)
    with numpy_errors(), path.open("rb") as file:
        array = _stored(file, partial(np.load, path, allow_pickle=False))
    require(
        not array.dtype.hasobject,
        f"{path.name} holds a pickle, which can run code and is never loaded: load it yourself",
    )
    return array


def _stored(file: IO[bytes], read: Any) -> Stored:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return Stored(shape, dtype, numpy_errors()(read))


@contextmanager
def numpy_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"an array is damaged, cut short or pickled, and pickles are never loaded ({error})"
        ) from None


def _read_saved(arrays: Source, reading: Reading) -> list[Recording]:
    require(np.asarray(arrays[SAVED_MARK]) <= SAVED_VERSION, "a newer tianshou-ext wrote this: upgrade it")
    require("action_units" in arrays, "a part of these saved episodes is missing")
    columns = reading.columns(arrays, ends="obs_ends", splits="step_ends", terminated="is_terminated")
    count = len(columns["ends"])
    rows = {role: count_rows(columns[role]) for role in ("obs", "act", "rew") if role in columns}
    require(
        all(count == columns["ends" if role == "obs" else "splits"][-1] for role, count in rows.items()),
        f"the rows of these saved episodes, {rows}, are not those that were saved",
    )
    notes = ("action_units", "recorded_env", "column_names", "fps", "tasks", "task_numbers")
    text = {name: np.asarray(arrays[name]).item() for name in notes if name in arrays}
    try:
        env = RecordedEnv(*json.loads(text["recorded_env"])) if "recorded_env" in text else None
        column_names = (
            json.loads(text.get("column_names", "{}")) if not reading.keys.keys() - set(LABELS) else {}
        )
        tasks = json.loads(text.get("tasks", "[null]")) if "task" not in reading.keys else [None]
        tasks = np.broadcast_to(np.array(tasks, object), count).tolist()
        task_names = {number: name for name, number in json.loads(text.get("task_numbers", "{}")).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"the notes of these saved episodes are damaged ({error})") from None
    episodes = []
    spans = (pairwise([0, *columns[role].tolist()]) for role in ("ends", "splits"))
    labels = zip(
        columns["terminated"].astype(bool).tolist(), tasks, columns.get("goal", [None] * count), strict=True
    )
    for observed, stepped, known in zip(*spans, labels, strict=True):
        act, rew = (columns[role][slice(*stepped)] if role in columns else None for role in ("act", "rew"))
        episodes.append(Episode(take(columns["obs"], slice(*observed)), act, rew, *known))
    episodes = _with_marks(episodes, arrays)
    units = text["action_units"] or None
    recording = Recording({}, action_units=units, env=env, column_names=column_names, episodes=episodes)
    recording.fps, recording.task_names, reading.unread = text.get("fps"), task_names, []
    return [recording]


def _with_marks(episodes: list[Episode], arrays: Source) -> list[Episode]:
    """The verdicts and take-overs of saved episodes."""
    if "verdicts" in arrays:
        verdicts = [None if flag < 0 else bool(flag) for flag in np.ravel(arrays["verdicts"]).tolist()]
        require(len(verdicts) == len(episodes), "the verdicts of these saved episodes are damaged")
        episodes = [replace(one, success=flag) for one, flag in zip(episodes, verdicts, strict=True)]
    if "takeovers" in arrays:
        flags = np.split(
            np.ravel(arrays["takeovers"]) != 0, np.cumsum([one.n_steps for one in episodes])[:-1]
        )
        episodes = [
            replace(one, takeover=x if x.any() else None) for one, x in zip(episodes, flags, strict=True)
        ]
    return episodes
