"""Finding the arrays of a file or dict by the names that people give them."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves

Keys = Mapping[str, str | Sequence[str] | None]

ALIASES = {
    "obs": ("obs", "observation", "observations", "obs_old"),
    "act": ("act", "acts", "action", "actions"),
    "rew": ("rew", "rews", "reward", "rewards"),
    "obs_next": (
        "obs_next",
        "next_obs",
        "next_observation",
        "next_observations",
        "obs_new",
        "next_state",
        "next_states",
    ),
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
BOUNDARIES = ("episode", "lengths", "ends", "splits", "starts")  # a key for one settles them all
# Beside real observations these are the simulator's state, so they count only in their absence.
STATE_ALIASES = ("state", "states")


def check_keys(keys: Keys) -> None:
    require(isinstance(keys, Mapping), f"keys must map roles to names, as in {{'obs': 'qpos'}}, not {keys!r}")
    for role, given in keys.items():
        require(role in ALIASES, f"{role!r} is not a role; the roles are: {', '.join(ALIASES)}")
        names = given if isinstance(given, list | tuple) and given else [given]
        require(
            given is None or all(isinstance(one, str) for one in names), f"{given!r} is not a name or a list"
        )


def find_names(stems: Collection[str], keys: Keys) -> dict[str, str]:
    """For each role that `keys` does not settle, the stem that is one of its aliases, if there is one."""
    found, settled = {}, {*keys, *(BOUNDARIES if any(map(keys.get, BOUNDARIES)) else ())}
    for role in (role for role in ALIASES if role not in settled):
        matches = sorted(stem for stem in stems if stem.lower() in ALIASES[role])
        if role == "obs" and not matches:
            matches = sorted(stem for stem in stems if stem.lower() in STATE_ALIASES)
        require(len(matches) < 2, f"{' and '.join(matches)} could both be {role!r}: choose one with keys")
        if matches:
            found[role] = matches[0]
    return found


def find_columns(source: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    """The arrays of `source` by role, touching no others and reading none. `keys` always wins."""
    names, columns = ", ".join(list(source)[:40]) or "nothing", {}
    claimed = {
        one for given in keys.values() if given for one in ([given] if isinstance(given, str) else given)
    }
    stems = {name: name.replace(".", "/").split("/")[0] for name in source}
    unclaimed = {stem for name, stem in stems.items() if not {name, stem} & claimed}
    for role, given in (
        find_names(unclaimed, keys) | {role: one for role, one in keys.items() if one}
    ).items():
        parts: dict[str, Any] = {}
        for name, path in {given: ""}.items() if isinstance(given, str) else _paths(given).items():
            found = _parts(source, name, path)
            require(found, f"there is no array {name!r}; found: {names}")
            parts |= found
        if not all(part.shape for part in parts.values()):
            require(role not in keys, f"{given!r} must be an array, not a single value")
            continue  # a note such as steps=1000
        require("" in parts or role.startswith("obs"), f"{given!r} must be one array, not a dict")
        columns[role] = parts.get("", parts)
    require("obs" in columns, f"no observations among: {names}. Name them with keys={{'obs': NAME}}")
    return columns


def _paths(names: Sequence[str]) -> dict[str, str]:
    """Each of a list is a part of a dict, under its own name, less that of its group if none then clash."""
    short = {name: re.split("[/.]", name, maxsplit=1)[-1] for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}


def _parts(source: Mapping[str, Any], stem: str, path: str) -> dict[str, Any]:
    """The array or dict `stem`, or the dict that is spread over names such as "stem/a" and "stem.b"."""
    parts: dict[str, Any] = {}
    for name in source:
        if name == stem or name.startswith((f"{stem}/", f"{stem}.")):
            parts |= leaves(source[name], f"{path}/{name[len(stem) + 1 :]}".strip("/"))
    try:
        return {path: part if hasattr(part, "shape") else np.asarray(part) for path, part in parts.items()}
    except ValueError:
        raise InputError(
            f"the rows of {stem!r} differ in length: give a list with one dict an episode"
        ) from None
