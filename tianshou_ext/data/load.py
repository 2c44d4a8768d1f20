"""`load_episodes`: from whatever holds the data to `Episodes`."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.data.arrays import listed_episode, split_episodes
from tianshou_ext.data.buffers import buffer_arrays
from tianshou_ext.data.columns import find_columns
from tianshou_ext.data.episodes import ActionUnits, Episode, Episodes
from tianshou_ext.errors import InputError, require


def load_episodes(
    source: Any,
    *,
    keys: Mapping[str, str] | None = None,
    episode_length: int | None = None,
    action_units: ActionUnits | None = None,
) -> Episodes:
    """Read an npz file, a dict of arrays, a list with one dict an episode, or a Tianshou buffer.

    Args:
        keys: the arrays' names by role, where they are unusual, such as {"obs": "qpos", "done": "last"}.
        episode_length: the step limit, for data that does not mark every ending.
        action_units: "env", or "unit" for [-1, 1]. Files and arrays are taken to be in the environment's
            units. A Tianshou buffer may hold either, so there it must be given unless both are the same.
    """
    keys = keys or {}
    require(episode_length is None or episode_length > 0, "episode_length must be positive")
    if isinstance(source, Episodes):
        return Episodes(source, action_units) if action_units else source
    if isinstance(source, ReplayBuffer):
        return Episodes(
            split_episodes(find_columns(buffer_arrays(source), keys), episode_length), action_units
        )
    if isinstance(source, str | os.PathLike):
        try:
            columns = _read_npz(Path(source), keys)
            return Episodes(split_episodes(columns, episode_length), action_units or "env")
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    if isinstance(source, Mapping | Batch):
        episodes = split_episodes(find_columns(dict(source.items()), keys), episode_length)
    elif isinstance(source, list | tuple) and all(isinstance(one, Episode | Mapping) for one in source):
        episodes = [
            one if isinstance(one, Episode) else listed_episode(find_columns(one, keys), episode_length)
            for one in source
        ]
    else:
        raise InputError(
            f"cannot read episodes from {type(source).__name__}: give an npz file, a dict of arrays, "
            "a list with one dict an episode, or a Tianshou buffer"
        )
    return Episodes(episodes, action_units or "env")


def _read_npz(path: Path, keys: Mapping[str, str]) -> dict[str, Any]:
    require(path.exists(), "no such file")
    require(zipfile.is_zipfile(path), "not an npz file, or one that was cut short")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return find_columns(arrays, keys)
    except InputError:
        raise
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"an array is damaged or pickled, and pickles are never loaded ({error})") from None
