"""`load_episodes`: from whatever holds the data to `Episodes`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer as StableBaselinesBuffer
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.data.arrays import listed_episode
from tianshou_ext.data.buffers import read_stable_baselines, read_tianshou
from tianshou_ext.data.columns import Keys, check_keys
from tianshou_ext.data.episodes import ActionUnits, Episode, Episodes
from tianshou_ext.data.formats import read_path
from tianshou_ext.data.formats.flat import read_arrays
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import InputError, require


def load_episodes(
    source: Any,
    *,
    keys: Keys | None = None,
    episode_length: int | None = None,
    action_units: ActionUnits | None = None,
    max_gb: float = 8.0,
) -> Episodes:
    """Read a file, a dataset's folder, a Minari id, a dict of arrays, a list of episodes or a replay buffer.

    The format is recognised from the layout, and nothing is unpickled.

    Args:
        keys: the arrays' names by role, such as {"obs": "qpos", "done": "last"}. They replace the names that
            would be found. A list chooses several observations or CSV columns, and None leaves a role out.
        episode_length: the step limit, for data that does not mark every ending.
        action_units: "env", or "unit" for [-1, 1], in place of what the format says. Where it does not say,
            as in a Tianshou buffer, training asks for this unless both are the same.
        max_gb: a file whose wanted arrays are larger is refused before they are read.
    """
    check_keys(keys := keys or {})
    require(episode_length is None or episode_length > 0, "episode_length must be positive")
    require(max_gb > 0, f"max_gb must be positive, not {max_gb}")
    if isinstance(source, str | os.PathLike):
        try:
            episodes = read_path(Path(source).expanduser(), Reading(keys, episode_length, max_gb))
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    else:
        episodes = _read_object(source, Reading(keys, episode_length))
    if action_units in (None, episodes.action_units):
        return episodes
    return Episodes(episodes, action_units, episodes.env)


def _read_object(source: Any, reading: Reading) -> Episodes:
    if isinstance(source, Episodes):
        return source
    if isinstance(source, ReplayBuffer):
        return read_tianshou(source, reading)
    if isinstance(source, StableBaselinesBuffer):
        return read_stable_baselines(source, reading)
    if isinstance(source, Mapping | Batch):
        return Episodes(read_arrays(dict(source.items()), reading))
    if isinstance(source, list | tuple) and all(isinstance(one, Episode | Mapping) for one in source):
        return Episodes(
            one if isinstance(one, Episode) else listed_episode(reading.columns(one), reading.episode_length)
            for one in source
        )
    raise InputError(
        f"cannot read episodes from {type(source).__name__}: give a path, a dict of arrays, "
        "a list with one dict an episode, or a replay buffer of Tianshou or Stable-Baselines3"
    )
