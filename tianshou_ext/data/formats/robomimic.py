"""robomimic's HDF5 files: a group for each demonstration."""

from dataclasses import replace

import h5py
import numpy as np

from tianshou_ext.data.arrays import Camera, Recording
from tianshou_ext.data.cameras import candidates, choose_cameras
from tianshou_ext.data.columns import listed
from tianshou_ext.data.formats.hdf5 import datasets, frame_decoder, is_camera, numbered
from tianshou_ext.data.frames import observation_names, with_row_numbers
from tianshou_ext.data.groups import read_groups
from tianshou_ext.data.reading import Reading, Source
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
    chosen = reading.keys.get("obs") or small
    sizes = choose_cameras(candidates([name for name in seen if is_camera(first[name])], reading), reading)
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
    # Its controllers take changes scaled to [-1, 1], but absolute targets in metres and radians.
    is_scaled = "abs" not in str(reading.keys.get("act")) and all(
        np.abs(one.columns.get("act", 0)).max(initial=0) <= 1.001 for one in recordings
    )
    return [replace(one, action_units="unit") for one in recordings] if is_scaled else recordings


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
    masks = datasets(file["mask"]) if isinstance(file.get("mask"), h5py.Group) else {}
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
