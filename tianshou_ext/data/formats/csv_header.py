"""Finding the header of a CSV file, and what its columns are for."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tianshou_ext.data.episodes.columns import ALIASES, STATE_ALIASES, Keys, find_names
from tianshou_ext.errors import InputError, require

SEPARATORS = ",;\t| "
VECTOR_ROLES = ("obs", "act", "obs_next", "goal")
OTHER_MEANING = r"next|(?<![a-z])(prev|log_?p|probs?$)"  # as in obs_x_next and action_logprob
VALUE = r"(?<![a-z^])\d|true|false|nan|inf"  # the digits of m/s2 and m/s^2 are not values
# Longest first, so that obs_next_0 is not taken for a part of obs.
STEMS = sorted([*STATE_ALIASES, *(a for role in VECTOR_ROLES for a in ALIASES[role])], key=len)[::-1]


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def plain(name: str) -> str:
    return re.sub(r"\s+", "_", name.strip().lower())


def find_header(lines: list[str], keys: Keys) -> Header:
    """The line of names just above the first line with a number in it. Titles may come before."""
    wanted, candidates = keys.get("obs") or [*ALIASES["obs"], *STATE_ALIASES], []
    stems = [plain(stem) for stem in ([wanted] if isinstance(wanted, str) else wanted)]
    for number, line in enumerate(lines):
        line = line.lstrip("# ")  # NumPy writes its header as a comment
        splits = {
            one: next(csv.reader([line], delimiter=one, skipinitialspace=True), []) for one in SEPARATORS
        }
        separator = max(SEPARATORS[:-1], key=lambda one: len(splits[one]))
        separator = " " if len(splits[separator]) == 1 else separator
        names = [plain(name) for name in splits[separator]]
        if any(_suffix(name, stem) is not None for name in names for stem in stems):
            candidates.append(Header(number, separator, names))
        elif candidates and any(re.fullmatch(r"[-+.,\de]*\d", name) for name in names[:2]):
            break
    if not candidates:
        found = next((line.strip()[:200] for line in lines if line.strip() and line[0] != "#"), "nothing")
        require(
            not found.startswith("r,l,t"), "a monitor.csv has a row for each episode, and no observations"
        )
        require(
            not re.fullmatch(r"[-+.,;|\s\deE]*\d[-+.,;|\s\deE]*", found),
            "the file has no header: add a first line that names its columns, as obs_0,obs_1,action,done",
        )
        raise InputError(f"no observations among: {found}. Name them with keys={{'obs': [COLUMN, ...]}}")

    def rank(one: Header) -> tuple[bool, int]:
        """A title may have more words than the header has names, but not one for each cell."""
        cells = next(csv.reader([line], delimiter=one.separator, skipinitialspace=True), [])
        return len(cells) == len(one.names), len(one.names)

    header = max(reversed(candidates), key=rank)
    for name, count in Counter(filter(None, header.names)).items():
        require(count == 1, f"{count} columns are named {name!r}")
    return header


def is_units_row(line: str, header: Header) -> bool:
    """Whether `line` has a cell for each column and text but no value, as in "s,m/s^2,-"."""
    cells = next(csv.reader([line.lower()], delimiter=header.separator, skipinitialspace=True), [])
    has_value = any(re.search(VALUE, cell) for cell in cells)
    return len(cells) == len(header.names) and any(cells) and not has_value


def columns_by_role(names: list[str], keys: Keys) -> dict[str, list[int]]:
    """The positions of each role's columns. In `keys`, a name is a column or the stem of several."""
    chosen = {role: _chosen(names, given) for role, given in keys.items() if given and role != "mask"}
    taken = {column for columns in chosen.values() for column in columns}
    stems = {
        column: next((stem for stem in STEMS if _suffix(name, stem) is not None), name)
        for column, name in enumerate(names)
        if column not in taken
    }
    for role, stem in find_names(set(stems.values()), keys).items():
        chosen[role] = _ordered(names, [column for column in stems if stems[column] == stem], stem)
    require("obs" in chosen, f"no observations among: {', '.join(names)}. Name them with keys")
    for role, columns in chosen.items():
        require(role in VECTOR_ROLES or len(columns) == 1, f"{role} must be one column, not {len(columns)}")
    if "obs_next" in chosen and not isinstance(keys.get("obs_next"), list | tuple):
        chosen["obs_next"] = _like_observations(names, chosen, keys)
    return chosen


def part_names(names: list[str], columns: list[int], given: str | Sequence[str] | None) -> list[str]:
    """What follows the stem in each column's name. Empty if the user listed them, in an order."""
    if not isinstance(given, str | None):
        return []
    return [_part_name(names[column], given) for column in columns] if len(columns) > 1 else []


def _part_name(name: str, given: str | Sequence[str] | None) -> str:
    stems = [plain(given)] if isinstance(given, str) else STEMS
    return next((suffix for stem in stems if (suffix := _suffix(name, stem)) is not None), name)


def _like_observations(names: list[str], chosen: dict[str, list[int]], keys: Keys) -> list[int]:
    """The columns of the next observations, matched by name to those of the observations."""
    wanted, found = (
        [_part_name(names[column], keys.get(role)) for column in chosen[role]] for role in ("obs", "obs_next")
    )
    if set(wanted) <= set(found):
        return [chosen["obs_next"][found.index(name)] for name in wanted]
    require(
        len(wanted) == 1 or len(found) == 1 or all(name.isdigit() for name in found),
        f"the next observations have {', '.join(found)}, but the observations {', '.join(wanted)}: "
        "list both with keys",
    )
    return chosen["obs_next"]


def _chosen(names: list[str], given: str | Sequence[str]) -> list[int]:
    wanted = [plain(name) for name in ([given] if isinstance(given, str) else given)]
    if set(wanted) <= set(names):
        return [names.index(name) for name in wanted]
    columns = [column for column, name in enumerate(names) if _suffix(name, wanted[0])]
    require(isinstance(given, str) and columns, f"{given!r} is not among the columns: {', '.join(names)}")
    return _ordered(names, columns, wanted[0])


def _ordered(names: list[str], columns: list[int], stem: str) -> list[int]:
    """Numbered columns by their numbers, and named ones as they stand."""
    suffixes = {column: _suffix(names[column], stem) or "" for column in columns}
    for column in (column for column in columns if re.search(OTHER_MEANING, suffixes[column])):
        raise InputError(f"{names[column]!r} may not be a part of {stem!r}: list the columns with keys")
    if len(columns) == 1 or all(suffix and not suffix.isdigit() for suffix in suffixes.values()):
        prefixes = {suffix.rstrip("0123456789") for suffix in suffixes.values()}
        by_number = sorted(columns, key=lambda column: (len(suffixes[column]), suffixes[column]))
        return by_number if len(prefixes) == 1 else columns  # as q1, q2, q10
    numbers = {column: int(suffix) for column, suffix in suffixes.items() if suffix.isdigit()}
    first = min(numbers.values(), default=0)
    require(
        sorted(numbers.values()) == list(range(first, first + len(columns))),
        f"{', '.join(names[column] for column in columns)} are not one numbered run: choose with keys",
    )
    return sorted(columns, key=numbers.__getitem__)


def _suffix(name: str, stem: str) -> str | None:
    """What follows `stem` in a name such as obs_3, obs[3], obs3 or obs.x; None if it is not such a name."""
    match = re.fullmatch(rf"{re.escape(stem)}(?:[_./\[-]+(.+?)]?|(\d*))", name)
    return match and (match[1] or match[2])
