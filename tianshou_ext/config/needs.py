"""The one place that refuses an option which was set and cannot act.

A dataclass of options says what they need in a method `needs(context)`, which yields a `Need` for each
condition. Its bases and its groups may have one too, and all are asked. An option at its default is never
refused.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tianshou_ext.config.paths import as_flag, defaults_of, flattened, groups_of
from tianshou_ext.errors import InputError

_checked = ContextVar("checked", default=False)


class Context(NamedTuple):
    """What decides, beside the options, whether they act. What is not known yet counts as present."""

    env: bool = True
    images: bool = True
    numbers: bool = True  # in the observation, beside any images
    frozen_encoder: bool = False
    networks: Collection[str] = ()  # those that the user gave, by the constructor's names


class Need(NamedTuple):
    """Unless it is `met`, the options or groups `names` have no effect. `what` follows the word "needs"."""

    names: list[str]
    what: str
    met: object


def unmet_needs(config: Any, context: Context) -> dict[str, str]:
    """What each option lacks that differs from its default and cannot act, by path."""
    kind: type = type(config)
    groups, unmet = groups_of(kind), dict[str, str]()
    defaults = flattened(defaults_of(kind), groups)
    for above, group in {"": config, **{f"{path}.": attrgetter(path)(config) for path in groups}}.items():
        methods = [vars(base).get("needs") for base in type(group).__mro__]
        for need in (need for method in methods if callable(method) for need in method(group, context)):
            prefixes = () if need.met else tuple(f"{above}{name}." for name in need.names)
            for path in (path for path in defaults if f"{path}.".startswith(prefixes)):
                if not np.array_equal(attrgetter(path)(config), defaults[path]):
                    unmet.setdefault(path, need.what)
    return unmet


def describe_need(name: str, what: str) -> str:
    return f"{name} needs {what}, and has no effect here"


def refuse_unmet(unmet: Mapping[str, str], as_flags: bool = False) -> None:
    if unmet and not _checked.get():
        path, what = next(iter(unmet.items()))
        raise InputError(describe_need(as_flag(path) if as_flags else path, what))


@contextmanager
def options_checked() -> Iterator[None]:
    """A block whose constructors refuse nothing, as their options are a saved policy's or a whole run's."""
    token = _checked.set(True)
    try:
        yield
    finally:
        _checked.reset(token)
