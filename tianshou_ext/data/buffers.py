"""Reading a live Tianshou buffer."""

from typing import Any

import numpy as np
from tianshou.data import ReplayBuffer

from tianshou_ext.errors import require


def buffer_arrays(buffer: ReplayBuffer) -> dict[str, Any]:
    """The stored columns in time order, one environment after another, with open episodes truncated."""
    require(len(buffer), "the buffer is empty")
    require(not buffer.options["sample_avail"], "a buffer with sample_avail hides rows and cannot be read")
    order = buffer.sample_indices(0)
    # Each ring's newest row ends an episode. `unfinished_index` is stale in a loaded vector buffer.
    ring = np.searchsorted(buffer.subbuffer_edges, order, side="right")
    newest = np.diff(ring, append=-1) != 0
    names = ["obs", "act", "rew", "terminated", *([] if buffer.options["ignore_obs_next"] else ["obs_next"])]
    return {name: getattr(buffer, name)[order] for name in names} | {"done": buffer.done[order] | newest}
