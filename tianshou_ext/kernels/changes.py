"""Noticing, in a few microseconds, that a module or an optimiser is no longer as it was."""

from collections.abc import Iterable
from operator import attrgetter, is_not
from typing import Any

from torch import Tensor


class Changes:
    """Watches torch's dicts of parts, the memory of `tensors`, and whether the `trained` still train."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.trained: list[Tensor] = []
        self._dicts: list[dict[Any, Any]] = []
        self._owners: list[dict[Any, Any]] = []  # with the next, one for each entry
        self._keys: list[Any] = []

    def watch(self, *dicts: dict[Any, Any]) -> None:
        for one in dicts:
            self.watch_entries(one, list(one))

    def watch_entries(self, owner: dict[Any, Any], keys: Iterable[Any]) -> None:
        """Of the other entries, only the number."""
        self._dicts.append(owner)
        for key in keys:
            self._owners.append(owner)
            self._keys.append(key)

    def start(self) -> None:
        self._values, self._numbers = list(map(dict.get, self._owners, self._keys)), self._measure()

    def any(self) -> bool:
        replaced = any(map(is_not, map(dict.get, self._owners, self._keys), self._values))
        return replaced or self._measure() != self._numbers

    def _measure(self) -> tuple[int, ...]:
        trains = all(map(attrgetter("requires_grad"), self.trained))
        return sum(map(len, self._dicts)), trains, *map(Tensor.data_ptr, self.tensors)
