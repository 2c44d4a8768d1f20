"""Finding the arrays of a file or dict by the names that people give them."""

import math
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
    "env": ("env_id", "env_ids", "env_index", "env_idx"),
    "lengths": ("lengths", "episode_lengths"),
    "ends": ("ends", "episode_ends"),
    "splits": ("indices",),
    "starts": ("starts", "episode_start", "episode_starts", "is_first"),
    "terminated": ("terminated", "terminations", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "done": ("done", "dones", "terminal"),
    "step": ("step", "steps", "t", "timestep", "timesteps", "frame_index"),
    "prev_act": (),
    "mask": (),
    "task": ("task", "task_name"),
    "goal": ("goal", "goals", "desired_goal"),
}
LABELS = ("task", "goal")  # of a whole episode, though they may be given for each row
BOUNDARIES = ("episode", "lengths", "ends", "splits", "starts")  # a key for one settles them all
# Beside real observations these are the simulator's state, so they count only in their absence.
STATE_ALIASES = ("state", "states")
FALLBACKS = dict.fromkeys(STATE_ALIASES, "obs") | dict.fromkeys(("env", "worker", "worker_id"), "env")
FALLBACKS |= dict.fromkeys(("task_index", "task_id"), "task")
# As in base_action and action.gripper, which move the robot, unlike action_mask or expert_action.
LIMB_ACTION = re.compile(
    r"(?=.*(?<![a-z])act(ion)?s?(?![a-z]))(?!obs|next|info|.*(prev|last|log|mask))"
    r".*(?<![a-z])(base|wheels?|grip(per)?s?|arms?|hands?|head|torso|waist|lift|left|right)(?![a-z])"
)
LARGEST_GOAL = 1_024  # numbers
ROLE_OF = {alias: role for role, aliases in ALIASES.items() for alias in aliases}


def check_keys(keys: Keys) -> None:
    require(isinstance(keys, Mapping), f"keys must map roles to names, as in {{'obs': 'qpos'}}, not {keys!r}")
    for role, given in keys.items():
        require(role in ALIASES, f"{role!r} is not a role; the roles are: {', '.join(ALIASES)}")
        names = given if isinstance(given, list | tuple) and given else [given]
        require(
            given is None or all(isinstance(one, str) for one in names), f"{given!r} is not a name or a list"
        )


def listed(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or []


def stem_of(name: str) -> str:
    return name.replace(".", "/").partition("/")[0]


def is_within(name: str, stem: str) -> bool:
    return name == stem or name.startswith((f"{stem}/", f"{stem}."))


def find_names(stems: Collection[str], keys: Keys) -> dict[str, str]:
    """For each role that `keys` does not settle, the stem that is one of its aliases, if there is one."""
    require(not keys.get("mask"), "only a robomimic file has masks to choose from")
    settled = {*keys, *(BOUNDARIES if any(map(keys.get, BOUNDARIES)) else ())}
    found: dict[str, str] = {}
    for roles in (ROLE_OF, FALLBACKS):
        settled |= found.keys()
        for stem in sorted(stems):
            if (
                (role := roles.get(stem.lower()))
                and role not in settled
                and found.setdefault(role, stem) != stem
            ):
                raise InputError(f"{found[role]} and {stem} could both be {role!r}: choose one with keys")
    return found


def find_keys(source: Collection[str], keys: Keys) -> dict[str, str | Sequence[str]]:
    """The names of each role's arrays. `keys` always wins."""
    claimed = {name for given in keys.values() for name in listed(given)}
    unclaimed = {stem_of(name) for name in source if name not in claimed} - claimed
    return {**find_names(unclaimed, keys), **{role: one for role, one in keys.items() if one}}


def unread(source: Collection[str], keys: Keys) -> list[str]:
    """The arrays that have no role."""
    stems = [stem for given in find_keys(source, keys).values() for stem in listed(given)]
    read = {name for stem in stems for name in members(source, stem)}
    return [name for name in source if name not in read]


def refuse_limb_actions(limbs: Sequence[str], read: Sequence[str]) -> None:
    require(
        not limbs,
        f"{', '.join(limbs)} may be part of the action: list the parts in the environment's order, as in "
        f"keys={{'act': {[*read, *limbs]}}}, or leave it out with keys={{'act': {list(read)}}}",
    )


def find_columns(source: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    """The arrays of `source` by role, touching no others and reading none."""
    names, columns = ", ".join(list(source)[:40]) or "nothing", {}
    for role, given in find_keys(source, keys).items():
        parts: dict[str, Any] = {}
        for name, path in {given: ""}.items() if isinstance(given, str) else part_paths(given).items():
            found = _parts(source, name, path)
            hint = ". To choose among tasks, pass --tasks" * (role == "task")
            require(found, f"there is no array {name!r}; found: {names}{hint}")
            parts |= found
        if role in ("env", *LABELS) and role not in keys and "" not in parts:
            continue  # the environment's settings
        if role == "goal" and role not in keys and math.prod(parts[""].shape[1:]) > LARGEST_GOAL:
            continue  # a picture
        if not all(part.shape for part in parts.values()) and role not in ("terminated", *LABELS):
            require(role not in keys, f"{given!r} must be an array, not a single value")
            continue  # a note such as steps=1000
        if "" not in parts and not role.startswith("obs"):
            require(role == "act", f"{given!r} must be one array, not a dict")
            require(
                not isinstance(given, str),
                f"{given!r} has the parts {', '.join(parts)}: list them in the environment's order, "
                f"as in keys={{'act': {[name for name in source if name.startswith(str(given))]}}}",
            )
        columns[role] = parts.get("", parts)
    require("obs" in columns, f"no observations among: {names}. Name them with keys={{'obs': NAME}}")
    if "env" in columns and "env" not in keys:
        n_obs = next(iter(leaves(columns["obs"]).values())).shape[0]
        if columns["env"].shape[0] not in (n_obs, *getattr(columns.get("act"), "shape", ())[:1]):
            del columns["env"]  # a name, or an id for each episode
    return columns


def part_paths(names: Sequence[str]) -> dict[str, str]:
    """Each of a list is a part of a dict, under its own name, less that of its group if none then clash."""
    short = {name: re.split("[/.]", name, maxsplit=1)[-1] for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}


def members(source: Collection[str], stem: str) -> list[str]:
    return [stem] if stem in source else [name for name in source if is_within(name, stem)]


def _parts(source: Mapping[str, Any], stem: str, path: str) -> dict[str, Any]:
    """The array or dict `stem`, or the dict that is spread over names such as "stem/a" and "stem.b"."""
    parts: dict[str, Any] = {}
    for name in members(source, stem):
        parts |= leaves(source[name], f"{path}/{name[len(stem) + 1 :]}".strip("/"))
    try:
        return {path: part if hasattr(part, "shape") else np.asarray(part) for path, part in parts.items()}
    except ValueError:
        raise InputError(
            f"the rows of {stem!r} differ in length: give a list with one dict an episode"
        ) from None
