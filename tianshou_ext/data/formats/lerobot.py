"""LeRobot datasets of versions 1 to 3. The tables present are trusted, not the totals in their metadata."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tianshou_ext.data.episodes.arrays import Camera, Columns, Recording, count_rows, take
from tianshou_ext.data.episodes.cameras import choose_cameras, choose_extras
from tianshou_ext.data.episodes.columns import Keys, listed, part_paths
from tianshou_ext.data.episodes.episode import ColumnNames
from tianshou_ext.data.episodes.frames import observation_names, with_row_numbers
from tianshou_ext.data.episodes.reading import Reading, Source
from tianshou_ext.data.episodes.schema import part_key
from tianshou_ext.data.formats.arrow import arrow_errors, table_arrays
from tianshou_ext.data.formats.lerobot_cameras import Cameras, first_rows
from tianshou_ext.data.formats.lerobot_metadata import Metadata
from tianshou_ext.errors import require
from tianshou_ext.nn.observations import leaves

STATE, SCENE = "observation.state", "observation.environment_state"
BOOKKEEPING = ("index", "timestamp", "task_index")
NAMES = {"episode": "episode_index", "step": "frame_index"}


def tables(folder: Path) -> list[Path]:
    """Not the `._` files that macOS leaves beside them."""
    return sorted(folder.glob("data/**/[!.]*.parquet")) or sorted(folder.glob("train/[!.]*.arrow"))


def is_table(arrays: Source) -> bool:
    return all(name in arrays for name in NAMES.values())


def read(files: list[Path], reading: Reading) -> list[Recording]:
    sources = {}
    for file in files:
        with arrow_errors(f"the table {(name := Path(*file.parts[-2:]).as_posix())}"):
            sources[name] = table_arrays(file)
    return read_tables(sources, files[0], reading)


def read_tables(sources: Mapping[str, Source], file: Path, reading: Reading) -> list[Recording]:
    """`file` is the path of any of them.

    `next.done` is true on several rows of some datasets, so only `episode_index` tells episodes apart.
    """
    metadata, names = Metadata(file), list(sources)
    first = sources[names[0]]
    keys = {**NAMES, **_usual_keys(first, metadata, reading), "env": None, **reading.keys}
    task_names = metadata.tasks()
    if "task" in keys or not all("task_index" in table for table in sources.values()):
        task_names = {}
    else:
        keys["task"] = "task_index"
    sources, all_keys, cameras = _with_cameras(sources, metadata, keys, reading)
    found = reading.read_all(sources, all_keys)
    layouts = [{path: part.shape[1:] for path, part in leaves(columns).items()} for columns in found]
    for name, table, layout in zip(names, found, layouts, strict=True):
        for role in NAMES.keys() & table.keys():
            blank = table[role] != table[role]
            require(not blank.any(), f"row {blank.argmax()} of {name or 'the table'} has no {role}")
        require(layout == layouts[0], f"{name} has {layout}, but {names[0]} has {layouts[0]}")
    columns: Columns = {}
    for role, column in found[0].items():
        parts = {path: np.concatenate([leaves(one[role])[path] for one in found]) for path in leaves(column)}
        columns[role] = parts.get("", parts)
    order = np.arange(count_rows(columns["obs"]))
    if "episode" in columns:
        order = np.lexsort([columns[role].ravel() for role in ("step", "episode") if role in columns])
    fps = metadata.fps(_intervals(first, order))
    columns = {role: take(column, order) for role, column in columns.items()}
    reading.unread = [name for name in reading.unread or () if name not in BOOKKEEPING]
    recording = Recording(columns, autoreset="disabled", cameras=cameras, fps=fps, task_names=task_names)
    recording.column_names = _column_names(columns, all_keys, metadata)
    columns["row"], recording.row_word = (columns["step"], "frame") if "step" in columns else (order, "row")
    return [recording]


def _usual_keys(table: Source, metadata: Metadata, reading: Reading) -> dict[str, str | list[str]]:
    """The observations are those that LeRobot's own policies read, and others that the environment has."""
    keys: dict[str, str | list[str]] = {"rew": "next.reward"} if "next.reward" in table else {}
    choose_extras(metadata.depths, reading, are_readable=False)
    seen = [name for name in (STATE, SCENE) if name in table]
    if "obs" in reading.keys or not seen:
        return keys
    if len(seen) > 1 and (space := reading.observation_space()):
        numbers = [part.shape for part in leaves(space).values() if len(part.shape or ()) < 2]
        seen = [STATE] if numbers == [table[STATE].shape[1:]] else seen  # it has nothing but the robot's
    others = [name for name in table if name.startswith("observation.") and "/" not in name]
    seen += choose_extras([name for name in others if name not in seen], reading)
    return keys | {"obs": seen if len(seen) > 1 else seen[0]}


def _column_names(columns: Columns, keys: Keys, metadata: Metadata) -> ColumnNames:
    obs = keys.get("obs") or "observation"
    paths = {obs: ""} if isinstance(obs, str) else part_paths(obs)
    features = {part_key(path): [name] for name, path in paths.items()}
    features["act"] = list(listed(keys.get("act", "action")))
    names = {
        key: metadata.column_names(features.get(key, []), part.shape[1:])
        for key, part in leaves({role: columns[role] for role in ("obs", "act") if role in columns}).items()
    }
    return {key: found for key, found in names.items() if found}


def _intervals(first: Source, order: np.ndarray) -> np.ndarray:
    """The seconds from row to row. The `first` table shows the rate well enough."""
    if "timestamp" not in first or first["timestamp"].dtype.kind != "f":
        return np.empty(0)
    times = np.asarray(first["timestamp"], float).ravel()
    return np.diff(times[order[order < len(times)]])


def _with_cameras(
    sources: Mapping[str, Source], metadata: Metadata, keys: Keys, reading: Reading
) -> tuple[Mapping[str, Source], Keys, dict[str, Camera]]:
    """The tables and keys with the cameras that are to be read, and those by path."""
    found, given = Cameras(list(sources.values()), metadata), keys.get("obs")
    named = [name for name in listed(given) if name in found.names]
    if named and reading.cameras is None:
        reading = replace(reading, cameras=named)
    if metadata.damage:
        require(not reading.cameras, metadata.damage)
        reading.notes.append(f"{metadata.damage}, so no video is read")
    sizes = choose_cameras(found.names, reading, found.unreadable())
    require(set(named) <= sizes.keys(), f"keys lists the cameras {named}, and cameras leaves some out")
    if not sizes:
        return sources, keys, {}
    firsts = first_rows(found.tables)
    sources = {
        name: with_row_numbers(table, dict.fromkeys(sizes, np.arange(first, end)))
        for (name, table), first, end in zip(sources.items(), firsts, firsts[1:], strict=False)
    }
    paths = observation_names(given, next(iter(sources.values())), sizes)
    if list(paths) == [given]:
        paths = {str(given): ""}
    else:
        keys = {**keys, "obs": list(paths)}
    return sources, keys, {paths[name]: Camera(name, sizes[name], found.decoder(name)) for name in sizes}
