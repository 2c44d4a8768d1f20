"""robomimic's HDF5 files: a group for each demonstration."""

import json
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from tianshou_ext.data.episodes.arrays import Camera, Recording
from tianshou_ext.data.episodes.cameras import candidates, choose_cameras, choose_extras
from tianshou_ext.data.episodes.columns import listed
from tianshou_ext.data.episodes.frames import observation_names, with_row_numbers
from tianshou_ext.data.episodes.reading import Reading, Source
from tianshou_ext.data.formats.groups import read_groups
from tianshou_ext.data.formats.hdf5 import datasets, frame_decoder, is_camera, numbered
from tianshou_ext.errors import require


def demos(file: h5py.Group) -> list[str]:
    return numbered(file["data"], "demo_") if isinstance(file.get("data"), h5py.Group) else []


def read(file: h5py.Group, reading: Reading) -> list[Recording]:
    """`dones` marks success in some exports, so it is not used."""
    groups: dict[str, Source] = {name: datasets(file["data"][name]) for name in _chosen_demos(file, reading)}
    first = next(iter(groups.values()))
    seen = [name for name in first if name.startswith("obs/")]
    require(
        seen or "obs" in reading.keys,
        "this raw robomimic recording has no observations: run robomimic's dataset_states_to_obs.py first",
    )
    small = [name for name in seen if len(first[name].shape) <= 2]
    cameras = [name for name in seen if is_camera(first[name])]
    extras = choose_extras([name for name in seen if name not in (*small, *cameras)], reading)
    chosen = reading.keys.get("obs") or small + extras
    sizes = choose_cameras(candidates(cameras, reading), reading)
    require(
        chosen or sizes or "obs" in reading.keys,
        f"all observations are images: choose among {seen} with --cameras or keys",
    )
    paths = observation_names(chosen, first, sizes) if sizes else {}
    if sizes:
        chosen = list(paths)
        groups = {name: _with_row_numbers(group, name, list(sizes)) for name, group in groups.items()}
    following = f"next_{chosen}" if isinstance(chosen, str) else [f"next_{name}" for name in chosen]
    extracted = any(name.startswith("next_obs/") for name in first) and "obs" in str(chosen)
    defaults = {"obs": chosen, "obs_next": following if extracted else None, "done": None}
    keys = {**defaults, **reading.keys, "mask": None}
    recordings = read_groups(groups, reading, keys | {"obs": chosen} if sizes else keys)
    for recording in recordings if sizes else ():
        demo = file["data"][recording.name]
        recording.cameras = {
            paths[name]: Camera(name, size, frame_decoder(demo, name, f"next_{name}"))
            for name, size in sizes.items()
        }
    # robosuite's controllers take changes scaled to [-1, 1], but absolute targets in metres and radians.
    # Isaac Lab writes the same groups, with each action as the environment got it.
    settings = _settings(file)
    is_isaac = "sim_args" in settings or str(settings.get("env_name")).startswith("Isaac-")
    is_isaac |= any(name.startswith("initial_state/") for name in first)
    is_scaled = not (is_isaac or "abs" in str(reading.keys.get("act"))) and all(
        np.abs(one.columns.get("act", 0)).max(initial=0) <= 1.001 for one in recordings
    )
    for recording in recordings:
        recording.action_units, recording.fps = "unit" if is_scaled else "env", _fps(settings)
    return recordings


def _settings(file: h5py.Group) -> dict[str, Any]:
    with suppress(KeyError, ValueError, TypeError):  # the arrays can be read without them
        return dict(json.loads(file["data"].attrs["env_args"]))
    return {}


def _fps(settings: dict[str, Any]) -> float | None:
    with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
        if "sim_args" in settings:
            return 1 / (settings["sim_args"]["dt"] * settings["sim_args"]["decimation"])
        return float(settings["env_kwargs"]["control_freq"])
    return None


def _with_row_numbers(demo: Source, demo_name: str, cameras: list[str]) -> Source:
    numbers = {}
    for name in cameras:
        require(name in demo and is_camera(demo[name]), f"{demo_name} has no camera {name}")
        numbers[name] = np.arange(demo[name].shape[0])
        if (following := f"next_{name}") in demo:
            require(is_camera(demo[following]), f"{following} of {demo_name} holds no frames")
            numbers[following] = np.arange(demo[following].shape[0]) + 1
    return with_row_numbers(demo, numbers)


def _chosen_demos(file: h5py.Group, reading: Reading) -> list[str]:
    """All, or those that any of the chosen masks lists."""
    names = demos(file)
    masks: Source = datasets(file["mask"]) if isinstance(file.get("mask"), h5py.Group) else {}
    if "success" in file["data"][names[0]].attrs:  # Isaac Lab's
        succeeded = [name for name in names if np.all(file["data"][name].attrs.get("success", True))]
        require(
            "mask" in reading.keys or len(succeeded) in (0, len(names)),
            f"{len(names) - len(succeeded)} of the demonstrations are marked as failed: pass "
            "keys={'mask': 'success'} to leave them out, or keys={'mask': None} to read all",
        )
        masks = {"success": succeeded, **masks} if reading.keys.get("mask") else masks
    if not reading.keys.get("mask"):
        if masks:
            reading.notes.append(
                f"all demonstrations are read: to choose by a mask ({', '.join(masks)}), "
                f"pass keys={{'mask': {next(iter(masks))!r}}}"
            )
        return names
    chosen: set[str] = set()
    for given in listed(reading.keys["mask"]):
        mask = given.removeprefix("mask/")
        require(mask in masks, f"there is no mask {mask!r}; found: {', '.join(masks) or 'none'}")
        chosen.update(np.asarray(masks[mask]).astype(str).ravel().tolist())
    require(chosen, "the mask lists no demonstrations")
    require(chosen <= set(names), f"the mask lists {sorted(chosen - set(names))[:5]}, which the file lacks")
    return [name for name in names if name in chosen]
