"""Minari datasets. Minari's own reader may build the environment, and splits long Arrow episodes wrongly."""

import io
import json
from collections.abc import Generator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tianshou_ext.data.episodes.arrays import Camera, ImageSize, Recording
from tianshou_ext.data.episodes.cameras import choose_cameras
from tianshou_ext.data.episodes.episode import RecordedEnv
from tianshou_ext.data.episodes.frames import resized
from tianshou_ext.data.episodes.reading import Reading, Stored
from tianshou_ext.data.formats.arrow import arrow_errors, table_arrays
from tianshou_ext.data.formats.groups import read_groups
from tianshou_ext.data.formats.hdf5 import datasets, numbered, opened
from tianshou_ext.errors import InputError, require
from tianshou_ext.storage.files import read_mapping

HDF5_FILE, METADATA = "main_data.hdf5", "metadata.json"
OURS = "tianshou_ext"  # the entry of the metadata in which `record` keeps the columns' names and the rate
TAKEOVERS = "is_intervention"  # among the infos, as in gym-hil


class _Metadata(NamedTuple):
    spaces: dict[str, dict[str, Any]]  # the leaves of both, by path
    env: RecordedEnv | None
    ours: dict[str, Any]  # fields of a `Recording`, if `record` wrote the set


def read(folder: Path, reading: Reading) -> list[Recording]:
    if (folder / HDF5_FILE).exists():
        with opened(folder / HDF5_FILE) as file:
            metadata = _metadata(folder, file.attrs)
            groups = {
                name.replace("_", " "): _decoded(datasets(file[name]), metadata.spaces, padding=0)
                for name in numbered(file, "episode_")
            }
            recordings = _recordings(groups, metadata, reading)
    else:
        with arrow_errors():
            metadata, groups, numbers = _metadata(folder, {}), {}, episode_numbers(folder)
            for name in numbers:
                tables = list((folder / name).glob("part-*"))
                require(len(tables) == 1, f"episode {name} should be one table, not {len(tables)}")
                with arrow_errors(f"the table of episode {name}"):
                    groups[f"episode {name}"] = _decoded(table_arrays(tables[0]), metadata.spaces, padding=1)
            recordings = _recordings(groups, metadata, reading)
        for recording, name in zip(recordings, numbers if metadata.ours else (), strict=False):
            recording.marks |= _marks(folder / name / METADATA, reading)
    if texts := [path for path, space in metadata.spaces.items() if space["type"] == "Text"]:
        reading.notes.append(f"text is left out: {', '.join(texts)}")
    return recordings


def episode_numbers(folder: Path) -> list[str]:
    return numbered([entry.name for entry in folder.iterdir()], "")


def _recordings(groups: dict[str, dict[str, Any]], metadata: _Metadata, reading: Reading) -> list[Recording]:
    keys, known, cameras = dict(reading.keys), dict(metadata.ours), dict[str, dict[str, Camera]]()
    if known:
        if parts := [path for path in metadata.spaces if path.startswith("actions/")]:
            keys.setdefault("act", parts)
        if "obs" not in keys:
            cameras = _take_cameras(groups, metadata, reading)
        known["column_names"] = {
            key: names for key, names in known["column_names"].items() if key[:3] not in reading.keys
        }
    recordings = []
    for recording, arrays in zip(read_groups(groups, reading, keys), groups.values(), strict=True):
        if (flags := arrays.get(f"infos/{TAKEOVERS}")) is not None:
            steered, steps = np.asarray(flags).ravel() != 0, recording.n_steps
            require(len(steered) - steps in (0, 1), f"{recording.name} has no {TAKEOVERS} for each step")
            recording.marks = {"takeover": steered[len(steered) - steps :]} if steered[-steps:].any() else {}
        own = cameras.get(recording.name, {})
        recordings.append(replace(recording, env=metadata.env, cameras=own, **known))
    read = [f"infos/{TAKEOVERS}", *(["infos/success"] if known else [])]
    reading.unread = reading.unread and [name for name in reading.unread if name not in read]
    return recordings


def _take_cameras(
    groups: dict[str, dict[str, Any]], metadata: _Metadata, reading: Reading
) -> dict[str, dict[str, Camera]]:
    """Each group's chosen cameras, whose arrays become row numbers. Without an environment, that is all."""
    found = {
        path.removeprefix("observations/"): path
        for path, space in metadata.spaces.items()
        if path.startswith("observations/")
        and space["dtype"] == "uint8"
        and (space["shape"] or [])[2:] == [3]
    }
    if found and reading.cameras is None and not reading.observation_space():
        reading = replace(reading, cameras=True)
    sizes, cameras = choose_cameras(list(found), reading), {}
    for group, arrays in groups.items():
        require(arrays.keys() >= set(found.values()), f"{group} lacks a camera")
        frames = {name: arrays.pop(path) for name, path in found.items()}
        arrays |= {found[name]: np.arange(frames[name].shape[0]) for name in sizes}
        cameras[group] = {name: Camera(name, sizes[name], partial(_frames, frames[name])) for name in sizes}
    return cameras


def _frames(stored: Stored, rows: np.ndarray, size: ImageSize | None) -> Generator[np.ndarray, None, None]:
    frames = np.asarray(stored)
    for row in rows:
        yield resized(Image.fromarray(frames[row]), size) if size else frames[row]


def _marks(file: Path, reading: Reading) -> dict[str, Any]:
    """The verdict and the task in an episode's own metadata."""
    metadata = read_mapping(file) if file.is_file() else None
    require(metadata is not None, f"the {METADATA} of episode {file.parent.name} is damaged or missing")
    kinds = {"success": bool} | ({} if "task" in reading.keys else {"task": str})
    return {name: x for name, x in (metadata or {}).items() if type(x) is kinds.get(name)}


def _metadata(folder: Path, attributes: Mapping[str, Any]) -> _Metadata:
    """Before Minari 0.5, it was in HDF5 attributes."""
    file = folder / METADATA
    try:
        metadata = json.loads(file.read_bytes()) if file.exists() else attributes
        names = {"observations": "observation_space", "actions": "action_space"}
        spaces = {
            path: leaf
            for root, key in names.items()
            if key in metadata
            for path, leaf in space_leaves(metadata[key], root)
        }
        # A maze is recorded in one endless episode, and names another environment to be scored in.
        spec = metadata.get("eval_env_spec") or metadata.get("env_spec")
        if ours := metadata.get(OURS, {}):
            columns = {key: list(map(str, one)) for key, one in ours["column_names"].items()}
            ours = {"column_names": columns, "fps": ours["fps"] and float(ours["fps"])}
        return _Metadata(spaces, _environment(json.loads(spec)) if spec else None, ours)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{METADATA} is damaged ({error!r})") from None


def _environment(spec: dict[str, Any]) -> RecordedEnv | None:
    """None if it has wrappers. They name code, as does the entry point, which is ignored."""
    if spec.get("additional_wrappers"):
        return None
    kwargs = {name: value for name, value in (spec.get("kwargs") or {}).items() if name != "render_mode"}
    if limit := spec.get("max_episode_steps"):
        kwargs["max_episode_steps"] = int(limit)
    return RecordedEnv(str(spec["id"]), kwargs)


def space_leaves(space: Any, path: str) -> list[tuple[str, dict[str, Any]]]:
    space = json.loads(space) if isinstance(space, str) else space
    if "subspaces" not in space:
        shape = space.get("shape")
        if space["type"] == "MultiBinary":
            shape = np.ravel(space["n"]).tolist()
        elif space["type"] == "MultiDiscrete":
            shape = list(np.shape(space["nvec"]))
        return [(path, {"type": space["type"], "shape": shape, "dtype": space.get("dtype")})]
    parts = space["subspaces"]
    named = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return [leaf for key, part in named for leaf in space_leaves(part, f"{path}/{key}")]


def _decoded(arrays: Mapping[str, Any], spaces: dict[str, dict[str, Any]], padding: int) -> dict[str, Any]:
    """With the spaces' shapes, and no text. In a table, every column but the observations ends in padding."""
    decoded = {}
    for name, array in arrays.items():
        name = name.replace("/_index_", "/")
        space = spaces.get(name, {})
        if space.get("type") != "Text" and array.shape:
            rows = array.shape[0] - padding * (not name.startswith(("observations", "infos")))
            shape = (rows, *(space.get("shape") or array.shape[1:]))
            dtype = np.dtype(np.uint8) if array.dtype == object else array.dtype
            decoded[name] = Stored(shape, dtype, partial(_read, array, rows, space.get("shape")))
    return decoded


def _read(array: Any, rows: int, shape: list[int] | None) -> np.ndarray:
    values = np.asarray(array)[:rows]
    if shape is None:
        return values
    try:
        if values.dtype == object or values[:1].size not in (0, np.prod(shape)):
            values = np.array([Image.open(io.BytesIO(bytes(frame)), formats=["JPEG"]) for frame in values])
        return values.reshape(rows, *shape)
    except (OSError, ValueError) as error:
        raise InputError(f"an array does not have its space's shape {shape} ({error})") from None
