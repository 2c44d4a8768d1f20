"""What a function read from Python while it was recorded, and whether all of that is still the same."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from functools import partial
from operator import attrgetter, getitem, is_
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import ref

import numpy as np
import torch
from torch import Tensor, nn

UNCHANGING = (
    *(type(None), int, float, str, bytes, slice, range, frozenset, Enum, np.generic, ref),
    *(torch.dtype, torch.device, BuiltinFunctionType, nn.Module),  # a module's attributes count when read
)
LIBRARIES = {"torch", "numpy", "tianshou", "tianshou_ext", *sys.stdlib_module_names}  # their globals stay
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

_trains = attrgetter("requires_grad")
_tensor_hooks = attrgetter("_backward_hooks")


@contextmanager
def replaced(kind: type, name: str, method: Callable[..., Any]) -> Iterator[None]:
    own = vars(kind).get(name)
    setattr(kind, name, method)
    try:
        yield
    finally:
        delattr(kind, name) if own is None else setattr(kind, name, own)


class Unwatched:
    """A base for objects whose contents cannot change what a function computes."""


class _Cells:
    def __init__(self, cells: Sequence[CellType]) -> None:
        self.cells = cells

    def __getitem__(self, index: int) -> Any:
        return self.cells[index].cell_contents


class Watch:
    """Entries of dicts, lists and classes, the lengths of those, and the memory of tensors.

    It follows each attribute of a module that is read or set, all that any other object holds, a function's
    closure, and the global variables that the user's own functions name.

    Attributes:
        obstacle: something that was read and cannot be watched, in words.
    """

    def __init__(self) -> None:
        self.obstacle = ""
        self.tensors: list[Tensor] = []
        self._entries: dict[tuple[int, Any], tuple[Any, Any, Any]] = {}
        self._lengths: dict[int, tuple[Any, int]] = {}
        self._seen: dict[Any, Any] = {}
        for name in HOOKS:
            self._hooks(getattr(nn.modules.module, f"_global{name}"))

    @contextmanager
    def following_modules(self) -> Iterator[None]:
        thread, set_attribute = threading.get_ident(), nn.Module.__setattr__

        def on_get(module: nn.Module, name: str) -> Any:
            if (id(module), name) not in self._seen and threading.get_ident() == thread:
                self._seen[id(module), name] = module
                self._attribute(module, name)
            return object.__getattribute__(module, name)

        def on_set(module: nn.Module, name: str, value: Any) -> None:
            hasattr(module, name)
            set_attribute(module, name, value)

        with replaced(nn.Module, "__getattribute__", on_get), replaced(nn.Module, "__setattr__", on_set):
            yield

    def _attribute(self, module: nn.Module, name: str) -> None:
        is_torchs = name in vars(nn.Module) or name == "_non_persistent_buffers_set"
        if name.startswith("__") or (name.startswith("_") and is_torchs):
            return
        own = object.__getattribute__(module, "__dict__")
        self._length(own, own)
        if name in HOOKS:
            self._hooks(own.get(name, {}))
            return
        for store in (own, *(own.get(part, ()) for part in ("_parameters", "_buffers", "_modules"))):
            if name in store:
                self._entry(store, name)
                return
        is_found = False
        for kind in type(module).__mro__:  # all of them, as a method may call `super()`
            if name in vars(kind):
                self._entry(vars(kind), name, kind)
                is_found = True
            elif not is_found and kind is not nn.Module:
                self._length(vars(kind), kind)

    def _hooks(self, hooks: Mapping[int, Any]) -> None:
        self._length(hooks, hooks)
        if hooks:
            self.obstacle = "a network has a hook"

    def _length(self, store: Any, owner: Any) -> None:
        self._lengths.setdefault(id(owner), (store, len(store)))

    def _entry(self, store: Any, key: Any, owner: Any = None, names: Sequence[str] = ()) -> None:
        self._entries.setdefault((id(store if owner is None else owner), key), (store, key, store[key]))
        self.add(store[key], names)

    def add(self, value: Any, names: Sequence[str] = ()) -> None:
        """Of a class or a Python module, only the attributes with these `names`."""
        if self.obstacle:  # nothing will be replayed, and the rest may be all of a large library
            return
        if isinstance(value, (*UNCHANGING, Unwatched)) or (id(value), names) in self._seen:
            return
        self._seen[id(value), names] = value
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, tuple | MethodType | partial | property | staticmethod | classmethod):
            for part in _parts(value):
                self.add(part)
        elif isinstance(value, dict | list):
            self._length(value, value)
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._entry(value, key)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type | ModuleType):
            for name in vars(value).keys() & names if _is_users(value) else ():
                self._entry(vars(value), name, value, names)
        elif isinstance(value, torch.optim.Optimizer) and not _is_users(type(value)):
            for name in ("param_groups", "state"):  # a scheduler leaves marks in the rest
                self._entry(vars(value), name)
            for name in ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"):
                self._hooks(getattr(value, name))
        elif hasattr(value, "__dict__") and not isinstance(value, np.ndarray):
            self.add(vars(value))
            for kind in type(value).__mro__:
                self.add(kind, tuple(name for name in vars(kind) if name[:2] != "__" or name == "__call__"))
        else:
            self.obstacle = (
                f"the code reads an object of type {type(value).__name__}, whose changes cannot be seen"
            )

    def _function(self, function: FunctionType) -> None:
        cells = _Cells(function.__closure__ or ())
        for index, cell in enumerate(cells.cells):
            with suppress(ValueError):  # it is still empty
                self._entry(cells, index, cell)
        if _is_users(function):
            self.add((function.__defaults__, function.__kwdefaults__))
            names = _names(function.__code__)
            for name in function.__globals__.keys() & names:
                self._entry(function.__globals__, name, names=names)

    def start(self, except_for: Sequence[tuple[Any, Any]]) -> None:
        """Call it when all is added. `except_for` are (dict, key) pairs that are free to change."""
        for store, key in except_for:
            self._entries.pop((id(store), key), None)
        self._stores, self._keys, self._values = (
            [one[i] for one in self._entries.values()] for i in range(3)
        )
        self._sized = [store for store, _ in self._lengths.values()]
        self._sizes = [size for _, size in self._lengths.values()]
        self._weights = [tensor for tensor in self.tensors if isinstance(tensor, nn.Parameter)]
        self._tensor_state = self._measure_tensors()

    def _measure_tensors(self) -> list[Any]:
        hooked = any(map(_tensor_hooks, self._weights))
        return [hooked, *map(Tensor.data_ptr, self.tensors), *map(_trains, self._weights)]

    def is_unchanged(self) -> bool:
        try:
            return (
                list(map(len, self._sized)) == self._sizes
                and all(map(is_, map(getitem, self._stores, self._keys), self._values))
                and self._measure_tensors() == self._tensor_state
            )
        except KeyError:
            return False


def _parts(value: Any) -> Sequence[Any]:
    names = ("__self__", "__func__", "func", "args", "keywords", "fget")
    return value if isinstance(value, tuple) else [getattr(value, name, None) for name in names]


def _is_users(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return (module or "").partition(".")[0] not in LIBRARIES


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return sum(inner, code.co_names)
