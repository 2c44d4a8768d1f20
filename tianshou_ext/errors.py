"""The error that bad input raises, and the checks that raise it."""

import math
import traceback
from importlib import import_module
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

Names = list[str] | tuple[str, ...]


class InputError(ValueError):
    """Something the user can mend. The message is one line and names the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def describe_error(error: BaseException) -> str:
    """One line for an exception of a user's code: its type, its message and where it was raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    what = ": ".join(filter(None, (type(error).__name__, " ".join(str(error).split()))))
    return what if isinstance(error, SyntaxError) else f"{what} ({place.filename}, line {place.lineno})"


def typed_option(name: str, value: Any, hint: Any) -> Any:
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


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(missing_extra(str(error.name), extra)) from None


def missing_extra(module: str, extra: str) -> str:
    return f"{module} is not installed: pip install 'tianshou-ext[{extra}]'"
