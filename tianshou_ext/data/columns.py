"""Finding the arrays of a file or dict by the names that people give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tianshou_ext.errors import require
from tianshou_ext.nn.observations import leaves

ALIASES = {
    "obs": ("obs", "observation", "observations", "obs_old"),
    "act": ("act", "acts", "action", "actions"),
    "rew": ("rew", "rews", "reward", "rewards"),
    "obs_next": ("obs_next", "next_obs", "next_observation", "next_observations", "obs_new", "next_states"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index"),
    "lengths": ("lengths", "episode_lengths"),
    "ends": ("ends", "episode_ends"),
    "splits": ("indices",),
    "starts": ("starts", "episode_start", "episode_starts", "is_first"),
    "terminated": ("terminated", "terminations", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "done": ("done", "dones", "terminal"),
    "step": ("step", "steps", "t", "timestep", "timesteps", "frame_index"),
}
# Beside real observations these are the simulator's state, so they count only in their absence.
STATE_ALIASES = ("state", "states")


def find_columns(source: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """The arrays of `source` by role, touching no others. `keys` maps roles to names and always wins."""
    for role in keys:
        require(role in ALIASES, f"{role!r} is not a role; the roles are: {', '.join(ALIASES)}")
    names, columns = ", ".join(source), {}
    stems = {name: name.replace(".", "/").split("/")[0] for name in source}
    unclaimed = {stem for name, stem in stems.items() if not {name, stem} & set(keys.values())}
    for role, aliases in ALIASES.items():
        found = [keys[role]] if role in keys else sorted(s for s in unclaimed if s.lower() in aliases)
        if role == "obs" and not found:
            found = sorted(stem for stem in unclaimed if stem.lower() in STATE_ALIASES)
        require(len(found) < 2, f"{' and '.join(found)} could both be {role!r}: choose one with keys")
        if found:
            parts = _read(source, found[0])
            require(parts, f"there is no array {found[0]!r}; found: {names}")
            if not all(part.ndim for part in parts.values()):
                require(role not in keys, f"{found[0]!r} must be an array, not a single value")
                continue  # a note such as steps=1000
            require("" in parts or role.startswith("obs"), f"{found[0]!r} must be one array, not a dict")
            columns[role] = parts.get("", parts)
    require("obs" in columns, f"no observations among: {names}. Name them with keys={{'obs': NAME}}")
    return columns


def _read(source: Mapping[str, Any], stem: str) -> dict[str, np.ndarray]:
    """The array or dict `stem`, or the dict that is spread over names such as "stem/a" and "stem.b"."""
    parts: dict[str, Any] = {}
    for name in source:
        if name == stem or name.startswith((f"{stem}/", f"{stem}.")):
            parts |= leaves(source[name], name[len(stem) + 1 :])
    return {path: np.asarray(part) for path, part in parts.items()}
