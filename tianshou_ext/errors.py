"""The error that bad input raises, and the checks that raise it."""

import traceback
from importlib import import_module
from types import ModuleType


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


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(missing_extra(str(error.name), extra)) from None


def missing_extra(module: str, extra: str) -> str:
    return f"{module} is not installed: pip install 'tianshou-ext[{extra}]'"
