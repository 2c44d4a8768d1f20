"""Reading replay buffers, which are circular: Tianshou's and Stable-Baselines3's."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.data import HERReplayBuffer, ReplayBuffer

from tianshou_ext.data.episodes.arrays import Columns, Recording
from tianshou_ext.data.episodes.episode import ActionUnits
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.errors import require


def from_rings(columns: Columns, lengths: Sequence[int], units: ActionUnits | None) -> Recording:
    """From sub-buffers of `lengths` transitions, one for each environment, each in time order."""
    env = np.repeat(np.arange(len(lengths)), lengths)
    return Recording(columns | {"env": env}, action_units=units, is_buffer=True)


def read_tianshou(buffer: ReplayBuffer, reading: Reading) -> Recording:
    require(len(buffer), "the buffer is empty")
    require(not buffer.options["sample_avail"], "a buffer with sample_avail hides rows and cannot be read")
    subbuffers = getattr(buffer, "buffers", [buffer])
    for subbuffer in subbuffers:
        if isinstance(subbuffer, HERReplayBuffer):
            subbuffer._restore_cache()  # its last sample's goals and rewards stand in for the true ones
    # The base class's order, as a subclass may rewrite the rows that it samples.
    orders = [
        ReplayBuffer.sample_indices(subbuffer, 0) + first
        for subbuffer, first in zip(subbuffers, buffer.subbuffer_edges[:-1], strict=True)
    ]
    names = ["obs", "act", "rew", "terminated", "done"]
    if not buffer.options["ignore_obs_next"]:
        names.append("obs_next")
    order = np.concatenate(orders)
    columns = reading.columns({name: getattr(buffer, name)[order] for name in names})
    return from_rings(columns, [len(rows) for rows in orders], None)


def read_stable_baselines(buffer: Any, reading: Reading) -> Recording:
    """Its arrays are [rows, environments, ...], and its algorithms store Box actions scaled to [-1, 1]."""
    size, shared = buffer.buffer_size, buffer.optimize_memory_usage
    # When observations are shared, the oldest row's has been overwritten by the newest next one.
    rows = np.arange(buffer.pos + shared, buffer.pos + size) % size if buffer.full else np.arange(buffer.pos)
    require(len(rows), "the buffer is empty")

    def in_order(array: np.ndarray, space: gym.Space | None = None) -> np.ndarray:
        shape = array.shape[2:] if space is None else space.shape
        return array[rows].swapaxes(0, 1).reshape(len(rows) * buffer.n_envs, *shape)  # type: ignore[misc]

    def observations(stored: Any) -> Any:
        if isinstance(stored, dict):
            return {key: in_order(part, buffer.observation_space[key]) for key, part in stored.items()}
        return in_order(stored, buffer.observation_space)

    done, act = in_order(buffer.dones), in_order(buffer.actions, buffer.action_space)
    arrays = {
        "obs": observations(buffer.observations),
        "act": act,
        "rew": in_order(buffer.rewards),
        "done": done,
    }
    if buffer.handle_timeout_termination:
        arrays["terminated"] = done * (1 - in_order(buffer.timeouts))
    if not shared:
        arrays["obs_next"] = observations(buffer.next_observations)
    is_scaled = act.dtype.kind == "f" and abs(act).max() <= 1.001
    return from_rings(reading.columns(arrays), [len(rows)] * buffer.n_envs, "unit" if is_scaled else "env")
