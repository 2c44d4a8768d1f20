"""`load_episodes`: from whatever holds the data to `Episodes`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache
from numbers import Real
from typing import Any, get_args

import gymnasium as gym
import h5py
import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer as StableBaselinesBuffer
from tianshou.data import ReplayBuffer

from tianshou_ext.data.episodes.actions import OutOfBounds
from tianshou_ext.data.episodes.arrays import Autoreset, ImageSize, Recording
from tianshou_ext.data.episodes.cameras import check_camera_options, takes_names, with_names_of
from tianshou_ext.data.episodes.columns import LABELS, Keys, check_keys
from tianshou_ext.data.episodes.episode import ActionUnits, Episode, Episodes
from tianshou_ext.data.episodes.joining import join
from tianshou_ext.data.episodes.reading import Layout, Reading, TaskChoice
from tianshou_ext.data.episodes.tasks import check_choice, chosen
from tianshou_ext.data.formats import read_hdf5, read_paths
from tianshou_ext.data.formats.buffers import read_stable_baselines, read_tianshou
from tianshou_ext.data.formats.flat import read_arrays, with_d4rl_units
from tianshou_ext.data.formats.mappings import by_path, is_mapping
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import without_task

MOST_WARNINGS = 3  # a folder of a thousand files may give the same one for each


def load_episodes(
    source: Any,
    *,
    keys: Keys | None = None,
    tasks: TaskChoice = None,
    episode_length: int | None = None,
    layout: Layout | None = None,
    autoreset: Autoreset | None = None,
    action_units: ActionUnits | None = None,
    out_of_bounds: OutOfBounds | None = None,
    cameras: bool | str | Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    observation_space: gym.Space | Callable[[], Any] | None = None,
    max_gb: float = 8.0,
) -> Episodes:
    """Read files (a path, folder, pattern or list), a Minari id, arrays, episodes or a replay buffer.

    The format is recognised from the layout, and nothing is unpickled.

    Args:
        keys: the arrays' names by role, such as {"obs": "qpos", "done": "last"}. They replace the names that
            would be found. A list chooses several arrays or CSV columns, and None leaves a role out.
        tasks: the names or numbers of the tasks to read, which may be those of folders or files; True if
            each folder or file holds a task; False if all is one task. By default, those that an array names.
        episode_length: the step limit, for data that does not mark every ending.
        layout: "stacked" for [episodes, steps, ...], "vector" for [steps, environments, ...] or "flat" for a
            row a step, where the arrays do not show which.
        autoreset: how the vector environment of a log reset itself, where the rows do not show it.
        action_units: "env", or "unit" for [-1, 1], in place of what the format says. Where it does not say,
            as in a Tianshou buffer, training asks for this unless both are the same.
        out_of_bounds: what to do with actions outside the environment's bounds: "clip" them, or "rescale"
            their dimension's range to the bounds. By default a few are clipped, and many refused.
        cameras: those of LeRobot, robomimic or ALOHA to read beside the numbers: True for all, or their
            names. By default, those that `observation_space` has, and without one, none.
        image_size: what their frames are resized to: the shorter side, or (height, width).
        observation_space: an environment's, or a function that gives it. Cameras are read at its sizes, and
            they and the numbers beside them get its names. It changes nothing where no camera is read.
        max_gb: files whose wanted arrays are larger are refused before they are read. Cameras are not:
            their frames are kept on disk if they pass it.
    """
    check_keys(keys := keys or {})
    require(not {"act", "prev_act"} <= keys.keys(), "keys may name 'act' or 'prev_act', not both")
    require(
        episode_length is None
        or (isinstance(episode_length, Real) and episode_length > 0 == episode_length % 1),
        f"episode_length must be a positive, whole number, not {episode_length!r}",
    )
    require(isinstance(max_gb, Real) and max_gb > 0, f"max_gb must be positive, not {max_gb!r}")
    for name, value, kind in (
        ("layout", layout, Layout),
        ("autoreset", autoreset, Autoreset),
        ("action_units", action_units, ActionUnits),
        ("out_of_bounds", out_of_bounds, OutOfBounds),
    ):
        require(value in (None, *get_args(kind)), f"{name} must be one of {get_args(kind)}, not {value!r}")
    check_camera_options(cameras, image_size)
    check_choice(tasks)
    require(
        isinstance(observation_space, gym.Space | None) or callable(observation_space),
        f"observation_space must be a Gymnasium space, not {type(observation_space).__name__}",
    )
    space = cache(
        lambda: without_task(observation_space() if callable(observation_space) else observation_space)
    )
    roles = {"act" if role == "prev_act" else role: names for role, names in keys.items()}
    reading = Reading(
        roles, episode_length and int(episode_length), layout, autoreset, cameras, image_size, space, max_gb
    )
    reading.actions_lead_to_row, reading.tasks = bool(keys.get("prev_act")), tasks
    if isinstance(source, Episodes):
        require(reading == Reading(), "these episodes are already read: give such options where they were")
        if tasks is not None:
            source = source.with_episodes(chosen(list(source), tasks, source.task_numbers).values())
        if not (action_units or out_of_bounds or (takes_names(source) and space())):
            return source
        episodes = copy(source)
        episodes.action_units = action_units or source.action_units
    else:
        if tasks is False:
            reading.keys = {**roles, **dict.fromkeys(LABELS)}
        episodes = _read(source, reading, action_units, max_gb)
    if takes_names(episodes) and space():
        episodes = with_names_of(space(), episodes)
    episodes.out_of_bounds = out_of_bounds or episodes.out_of_bounds
    for warning in reading.warnings[:MOST_WARNINGS]:
        warnings.warn(warning, stacklevel=2)
    return episodes


def _read(source: Any, reading: Reading, units: ActionUnits | None, max_gb: float) -> Episodes:
    is_path = isinstance(source, str | os.PathLike)
    paths = source if isinstance(source, list | tuple) else [source]
    try:
        with reading.within(str(source) if is_path else ""):
            if paths and all(isinstance(path, str | os.PathLike) for path in paths):
                reading.max_gb = max_gb
                recordings = read_paths(source, reading)
            else:
                recordings = _read_object(source, reading)
            require(
                not (reading.cameras or reading.image_size) or any(one.cameras for one in recordings),
                "no camera is read here: cameras and image_size are for those of robomimic, ALOHA and "
                "LeRobot (its videos from version 2), and other images are chosen with keys",
            )
            episodes = join(recordings, reading, units)
    except MemoryError:
        raise InputError(
            f"memory ran out while reading {reading.n_bytes / 1e9:.3g} GB of data, which max_gb={max_gb:g} "
            "allows: choose fewer files, or fewer arrays with keys"
        ) from None
    episodes.notes = list(dict.fromkeys(reading.notes))
    episodes.unread = reading.unread or []
    return episodes


def _read_object(source: Any, reading: Reading) -> list[Recording]:
    if isinstance(source, ReplayBuffer):
        return [read_tianshou(source, reading)]
    if isinstance(source, StableBaselinesBuffer):
        return [read_stable_baselines(source, reading)]
    if isinstance(source, h5py.Group):
        return read_hdf5(source, reading)
    if is_mapping(source):
        recordings = read_arrays(arrays := by_path(source), reading)
        return recordings if isinstance(source, np.lib.npyio.NpzFile) else with_d4rl_units(recordings, arrays)
    if isinstance(source, list | tuple) and all(isinstance(one, Episode | Mapping) for one in source):
        return [_listed(one, f"episode {number}", reading) for number, one in enumerate(source)]
    raise InputError(
        f"cannot read episodes from {type(source).__name__}: give a path or several, a dict of arrays, "
        "a list with one dict an episode, or a replay buffer of Tianshou or Stable-Baselines3"
    )


def _listed(entry: Episode | Mapping[str, Any], name: str, reading: Reading) -> Recording:
    if isinstance(entry, Episode):
        return Recording({}, episodes=[entry])
    require(
        not any(isinstance(entry.get(rew), Real) for rew in ("rew", "reward"))
        or np.ndim(entry.get("obs", entry.get("observation", entry.get("state")))) != 1,
        f"{name} looks like one step: a list holds an episode an entry, so stack the steps into arrays",
    )
    return Recording(reading.read_all({name: by_path(entry)}, reading.keys)[0], "one", name)
