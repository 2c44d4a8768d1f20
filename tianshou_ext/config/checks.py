"""The types and ranges of options."""

import math
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from tianshou_ext.errors import require

Names = list[str] | tuple[str, ...]
Config = TypeVar("Config")


def configure(kind: type[Config], options: dict[str, Any]) -> Config:
    """The config dataclass `kind` from keywords, all of which it must know.

    A group of options is given as a dict, which changes the group's defaults. Saved options come
    this way too, and not through jsonargparse, which would read the text among them as YAML.
    """
    hints = get_type_hints(kind)
    known, checked = {field.name: field for field in fields(kind)}, {}  # type: ignore[arg-type]
    for name, value in options.items():
        require(name in known, f"unknown option {name!r}; the options are: {', '.join(known)}")
        if callable(default := known[name].default_factory) and is_dataclass(group := default()):
            require(isinstance(value, dict), f"{name} must be a dict of any of: {', '.join(vars(group))}")
            checked[name] = configure(type(group), vars(group) | value)
        else:
            checked[name] = _typed(name, value, hints[name])
    return kind(**checked)


def _typed(name: str, value: Any, hint: Any) -> Any:
    """`value`, if it suits an option of the type `hint`. A whole number such as 1e4 becomes an int."""
    kinds = set(get_args(hint)) if isinstance(hint, UnionType) else {hint}
    value = value.item() if getattr(value, "shape", None) == () else value
    if kinds - {NoneType} == {int} and isinstance(value, float) and value.is_integer():
        return int(value)
    if kinds <= {bool, int, float, str, NoneType}:
        is_flag = bool in kinds and type(value) is int and value in (0, 1)
        fits = isinstance(value, tuple(kinds)) or is_flag or (float in kinds and isinstance(value, int))
    else:
        lists_alone = all(get_origin(kind) in (list, tuple) for kind in kinds - {NoneType})
        fits = not (lists_alone and isinstance(value, str | int | float))
    require(fits, f"{name} must be {hint.__name__ if type(hint) is type else hint}, not {value!r}")
    return value


def check_options(
    options: object, *, positive: Names = (), non_negative: Names = (), fraction: Names = ()
) -> None:
    """Check a dataclass: its `Literal` fields, and the ranges of the fields named (None always passes)."""
    for name, hint in get_type_hints(type(options)).items():
        if get_origin(hint) is Literal:
            value, choices = getattr(options, name), get_args(hint)
            require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
    for names, wanted, holds in (
        (positive, "positive", lambda x: 0 < x < math.inf),
        (non_negative, "0 or more", lambda x: 0 <= x < math.inf),
        (fraction, "between 0 and 1", lambda x: 0 <= x <= 1),
    ):
        for name in names:
            value = getattr(options, name)
            numbers = value if isinstance(value, list | tuple) else [value]
            require(value is None or all(map(holds, numbers)), f"{name} must be {wanted}, not {value}")
