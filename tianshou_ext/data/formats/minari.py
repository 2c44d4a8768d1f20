"""Minari datasets. Minari's own reader may build the environment, and splits long Arrow episodes wrongly."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tianshou_ext.data.episodes.arrays import Recording
from tianshou_ext.data.episodes.episode import RecordedEnv
from tianshou_ext.data.episodes.reading import Reading, Stored
from tianshou_ext.data.formats.arrow import arrow_errors, table_arrays
from tianshou_ext.data.formats.groups import read_groups
from tianshou_ext.data.formats.hdf5 import datasets, numbered, opened
from tianshou_ext.errors import InputError, require

HDF5_FILE = "main_data.hdf5"


def read(folder: Path, reading: Reading) -> list[Recording]:
    if (folder / HDF5_FILE).exists():
        with opened(folder / HDF5_FILE) as file:
            spaces, env = _metadata(folder, file.attrs)
            names = numbered(file, "episode_")
            groups = {
                name.replace("_", " "): _decoded(datasets(file[name]), spaces, padding=0) for name in names
            }
            recordings = read_groups(groups, reading, reading.keys)
    else:
        with arrow_errors():
            (spaces, env), groups = _metadata(folder, {}), {}
            for name in numbered([entry.name for entry in folder.iterdir()], ""):
                tables = list((folder / name).glob("part-*"))
                require(len(tables) == 1, f"episode {name} should be one table, not {len(tables)}")
                with arrow_errors(f"the table of episode {name}"):
                    groups[f"episode {name}"] = _decoded(table_arrays(tables[0]), spaces, padding=1)
            recordings = read_groups(groups, reading, reading.keys)
    if texts := [path for path, space in spaces.items() if space["type"] == "Text"]:
        reading.notes.append(f"text is left out: {', '.join(texts)}")
    return [replace(recording, env=env) for recording in recordings]


def _metadata(
    folder: Path, attributes: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Any]], RecordedEnv | None]:
    """The two spaces' leaves by path, and the environment. Before Minari 0.5 they were HDF5 attributes."""
    file = folder / "metadata.json"
    try:
        metadata = json.loads(file.read_bytes()) if file.exists() else attributes
        names = {"observations": "observation_space", "actions": "action_space"}
        spaces = {
            path: leaf
            for root, key in names.items()
            if key in metadata
            for path, leaf in _leaves(metadata[key], root)
        }
        # A maze is recorded in one endless episode, and names another environment to be scored in.
        spec = metadata.get("eval_env_spec") or metadata.get("env_spec")
        return spaces, _environment(json.loads(spec)) if spec else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"metadata.json is damaged ({error!r})") from None


def _environment(spec: dict[str, Any]) -> RecordedEnv | None:
    """None if it has wrappers. They name code, as does the entry point, which is ignored."""
    if spec.get("additional_wrappers"):
        return None
    kwargs = {name: value for name, value in (spec.get("kwargs") or {}).items() if name != "render_mode"}
    if limit := spec.get("max_episode_steps"):
        kwargs["max_episode_steps"] = int(limit)
    return RecordedEnv(str(spec["id"]), kwargs)


def _leaves(space: Any, path: str) -> list[tuple[str, dict[str, Any]]]:
    space = json.loads(space) if isinstance(space, str) else space
    if "subspaces" not in space:
        shape = space.get("shape")
        if space["type"] == "MultiBinary":
            shape = np.ravel(space["n"]).tolist()
        elif space["type"] == "MultiDiscrete":
            shape = list(np.shape(space["nvec"]))
        return [(path, {"type": space["type"], "shape": shape})]
    parts = space["subspaces"]
    named = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return [leaf for key, part in named for leaf in _leaves(part, f"{path}/{key}")]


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
