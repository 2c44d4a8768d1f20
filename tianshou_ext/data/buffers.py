"""Reading replay buffers, which are rings: Tianshou's and Stable-Baselines3's."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.data import ReplayBuffer

from tianshou_ext.data.arrays import Columns, split_episodes
from tianshou_ext.data.episodes import Episode, Episodes
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import require


def ring_episodes(columns: Columns, lengths: Sequence[int], episode_length: int | None) -> list[Episode]:
    """From rings of `lengths` rows, each in time order. A ring's newest row ends an episode."""
    done = np.array(columns.get("done", np.zeros(sum(lengths))), bool)
    done[np.cumsum(lengths) - 1] = True
    return split_episodes(columns | {"done": done}, episode_length)


def read_tianshou(buffer: ReplayBuffer, reading: Reading) -> Episodes:
    require(len(buffer), "the buffer is empty")
    require(not buffer.options["sample_avail"], "a buffer with sample_avail hides rows and cannot be read")
    order = buffer.sample_indices(0)
    # Not `unfinished_index`, which is stale in a loaded vector buffer.
    _, lengths = np.unique(np.searchsorted(buffer.subbuffer_edges, order, side="right"), return_counts=True)
    names = ["obs", "act", "rew", "terminated", "done"] + ["obs_next"] * (
        not buffer.options["ignore_obs_next"]
    )
    columns = reading.columns({name: getattr(buffer, name)[order] for name in names})
    return Episodes(ring_episodes(columns, lengths.tolist(), reading.episode_length), None)


def read_stable_baselines(buffer: Any, reading: Reading) -> Episodes:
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
    episodes = ring_episodes(reading.columns(arrays), [len(rows)] * buffer.n_envs, reading.episode_length)
    return Episodes(episodes, "unit" if act.dtype.kind == "f" and abs(act).max() <= 1.001 else "env")
