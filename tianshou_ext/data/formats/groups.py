"""Sources that keep each episode's arrays apart: in a group, as "traj_3/obs", or by number, as "obs_3"."""

import re
from collections import defaultdict
from collections.abc import Mapping

from tianshou_ext.data.episodes.arrays import Recording
from tianshou_ext.data.episodes.columns import ALIASES, LABELS, STATE_ALIASES, Keys, listed, stem_of
from tianshou_ext.data.episodes.episode import ActionUnits, in_number_order
from tianshou_ext.data.episodes.reading import Members, Reading, Source
from tianshou_ext.errors import require

NUMBERED = re.compile(r"(.+?)([_/])(\d+)(?:[_/](.+))?")  # a name, its episode, and a part of a tuple or dict


def without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def read_groups(
    groups: Mapping[str, Source], reading: Reading, keys: Keys, units: ActionUnits = "env"
) -> list[Recording]:
    found = reading.read_all(groups, keys)
    return [Recording(columns, "one", name, units) for name, columns in zip(groups, found, strict=True)]


def find_groups(source: Source, keys: Keys) -> dict[str, Source]:
    """Each episode's arrays, in the order of their numbers. Empty if the source is not laid out so."""
    names = _by_number(source, keys) or _by_group(source, keys)
    return {group: Members(names[group], source.__getitem__) for group in sorted(names, key=in_number_order)}


def has_observations(source: Source, keys: Keys) -> bool:
    stems = _stems("obs", keys)
    return any(stem_of(name).lower() in stems for name in source)


def _stems(role: str, keys: Keys) -> set[str]:
    usual = [*ALIASES[role], *(STATE_ALIASES if role == "obs" else ())]
    return {stem_of(name).lower() for name in listed(keys.get(role)) or usual}


def _by_group(source: Source, keys: Keys) -> dict[str, dict[str, str]]:
    """A group is a path with a number in it that has observations, or is named like one that has."""
    if has_observations(source, keys):
        return {}
    stems, patterns = _stems("obs", keys), set()
    for name in source:
        steps = name.split("/")
        depth = next((n for n, step in enumerate(steps) if stem_of(step).lower() in stems), 0)
        if any(map(str.isdigit, group := "/".join(steps[:depth]))):
            patterns.add((depth, without_numbers(group)))
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for depth, pattern in patterns:
        for name in source:
            steps = name.split("/")
            if without_numbers(group := "/".join(steps[:depth])) == pattern:
                # A bare name is a link that cannot be followed, and says so when it is read.
                groups[group]["/".join(steps[depth:]) or "obs"] = name
    return groups


def _by_number(source: Source, keys: Keys) -> dict[str, dict[str, str]]:
    """Only if every array that has a role is numbered: otherwise the numbers are those of parts."""
    known = {stem for role in ALIASES for stem in _stems(role, keys)}
    steps = known - {stem for role in LABELS for stem in _stems(role, keys)}
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    subgroups = False
    for name in source:
        match = NUMBERED.fullmatch(name)
        if match and match[1].lower() in known:
            groups[f"episode {int(match[3])}"][match[1] + (f"/{match[4]}" if match[4] else "")] = name
            subgroups |= match[2] == "/"
        elif stem_of(name).lower() in steps and getattr(source[name], "shape", True):
            return {}
    members = {member: name for group in groups.values() for member, name in group.items()}
    has_actions = any(stem_of(member).lower() in _stems("act", keys) for member in members)
    if not has_observations(members, keys) or (subgroups and not has_actions):  # "obs/0" is a tuple's part
        return {}
    shapes = {getattr(source[name], "shape", None) for group in groups.values() for name in group.values()}
    require(
        len(groups) == 1 or len(shapes) > 1 or len(shapes.pop() or ()) != 1,
        "the numbered arrays could be the columns of one table or an episode each: "
        "list the columns with keys, or give the observations the shape [steps, 1]",
    )
    return groups
