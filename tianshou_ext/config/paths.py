"""The dataclasses of options, seen as flat tables of paths such as `policy.critics.count`."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, asdict, fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints


@cache
def groups_of(kind: type) -> dict[str, type]:
    """The dataclasses within `kind`, at any depth, by path."""
    hints, groups = get_type_hints(kind), dict[str, type]()
    for name in (field.name for field in fields(kind)):
        if is_dataclass(hint := hints[name]) and isinstance(hint, type):
            groups |= {name: hint} | {f"{name}.{path}": inner for path, inner in groups_of(hint).items()}
    return groups


def defaults_of(kind: type) -> dict[str, Any]:
    """As nested dicts."""
    defaults = {}
    for field in fields(kind):
        value = field.default if field.default_factory is MISSING else field.default_factory()
        defaults[field.name] = asdict(value) if is_dataclass(value) else value  # type: ignore[arg-type]
    return defaults


def flattened(
    options: Mapping[str, Any], groups: Collection[str] | None = None, above: str = ""
) -> dict[str, Any]:
    """Nested options by path. With `groups`, any other dict stays one value."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        path = f"{above}{name}"
        opens = isinstance(value, dict) and (groups is None or path in groups)
        flat |= flattened(value, groups, f"{path}.") if opens else {path: value}
    return flat


def nested(flat: Mapping[str, Any], groups: Collection[str]) -> dict[str, Any]:
    """Options by path, with a dict for each of the `groups`."""
    options: dict[str, Any] = {}
    for path, value in flat.items():
        group, _, name = path.rpartition(".")
        if group in groups and not any(f"{group}.".startswith(f"{other}.") for other in flat):
            holder = options
            for part in group.split("."):
                holder = holder.setdefault(part, {})
            holder[name] = value
        else:
            options[path] = value
    return options


def as_flag(path: str) -> str:
    """As the manual writes it: `--eval-every`, but `--policy.actor_lr`. Both spellings of each work."""
    return f"--{path}" if "." in path else f"--{path.replace('_', '-')}"
