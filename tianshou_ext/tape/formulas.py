"""Memory, views of it, and formulas over views. Nothing here computes: arithmetic builds a tree."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
import torch

Shape = tuple[int, ...]


class Unrecordable(Exception):
    """Its message says why a function must run in torch."""


def _operator(operation: str, swapped: bool = False) -> Callable[["Formula", Any], "Formula"]:
    return lambda x, y: Formula(operation, y, x) if swapped else Formula(operation, x, y)


class Formula:
    """An operation on formulas and numbers, which broadcast as in torch. A comparison gives 1 or 0.

    The operations are those of `Code.apply`, the products, and the `REDUCTIONS`.
    """

    def __init__(self, operation: str, *operands: Any, shape: Shape | None = None) -> None:
        self.operation, self.operands = operation, operands
        self.shape: Shape = _broadcast(operands) if shape is None else shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __mul__(self, other: Any) -> "Formula":
        return self if other == 1 else Formula("multiply", self, other)

    def __neg__(self) -> "Formula":
        return self * -1

    def __abs__(self) -> "Formula":
        return Formula("abs", self)

    __rmul__ = __mul__
    __add__ = __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("<"), _operator("<", swapped=True)
    __le__, __ge__ = _operator("<="), _operator("<=", swapped=True)

    def reduce(self, operation: str, axes: Sequence[int] | None = None) -> "Formula":
        """Over `axes`, which stay with a length of 1. As in torch, no axes mean all."""
        reduced = {axis % max(len(self.shape), 1) for axis in axes or range(len(self.shape))}
        shape = tuple(1 if axis in reduced else n for axis, n in enumerate(self.shape))
        return Formula(operation, self, shape=shape)

    def sum(self, axes: Sequence[int] | None = None) -> "Formula":
        return self.reduce("sum", axes)

    def mean(self, axes: Sequence[int] | None = None) -> "Formula":
        return (self * (self.sum(axes).size / self.size if self.size else math.nan)).sum(axes)


# For each: the operation that takes in one more term, and the result for no terms.
REDUCTIONS = {"sum": ("add", 0.0), "amax": ("maximum", -math.inf), "amin": ("minimum", math.inf)}


def _broadcast(operands: Sequence[Any]) -> Shape:
    shapes = {x.shape for x in operands if isinstance(x, Formula)} or {()}
    if len(shapes) == 1:
        return shapes.pop()
    rank = max(map(len, shapes))
    padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    return tuple(min(lengths) and max(lengths) for lengths in zip(*padded, strict=True))


class Block:
    """A stretch of memory. A temporary one has no `storage` until the program gives it a place."""

    def __init__(self, nbytes: int, storage: torch.UntypedStorage | None = None) -> None:
        self.nbytes, self.is_temporary, self.start = nbytes, storage is None, 0
        self.storage: Any = storage


class View(Formula):
    """A tensor's place in a block. `strides` and `offset` count elements."""

    def __init__(self, block: Block, dtype: torch.dtype, shape: Shape, strides: Shape, offset: int) -> None:
        self.operation, self.operands, self.shape = "view", (), shape
        self.block, self.dtype, self.strides, self.offset = block, dtype, strides, offset

    @classmethod
    def temporary(cls, shape: Shape) -> Self:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(Block(4 * math.prod(shape)), torch.float32, shape, strides, 0)

    @property
    def place(self) -> tuple[Any, ...]:
        """Equal for two views of the same elements."""
        return self.block, self.dtype, self.shape, self.strides, self.offset

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "View":
        return View(self.block, self.dtype, tuple(shape), tuple(strides), self.offset + skip)

    def expand(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        if added < 0 or any(n not in (1, m) for n, m in zip(self.shape, shape[added:], strict=True)):
            raise Unrecordable(f"a rule would stretch {self.shape} to {shape}")
        strides = (stride * (n > 1) for n, stride in zip(self.shape, self.strides, strict=True))
        return self.strided(shape, (0,) * added + tuple(strides))

    def with_ones(self, shape: Shape) -> "View":
        """In `shape`, which differs only in axes of length 1."""
        long = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        if [n for n, _ in long] != [n for n in shape if n != 1]:
            raise Unrecordable(f"a rule would reshape {self.shape} to {shape}")
        return self.strided(shape, [0 if n == 1 else long.pop(0)[1] for n in shape])

    def sliced(self, axis: int, part: slice) -> "View":
        shape, strides, kept = list(self.shape), list(self.strides), range(self.shape[axis])[part]
        shape[axis], strides[axis] = len(kept), kept.step * strides[axis]
        return self.strided(shape, strides, kept.start * self.strides[axis])

    def transposed(self) -> "View":
        """In its last two axes."""
        return self.strided(*((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides)))  # type: ignore[arg-type]

    def _first_byte(self) -> int:
        """In the storage. Every access goes through here, so none can leave the block."""
        last = self.offset + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        if self.size and not 0 <= self.offset <= last < self.block.nbytes // self.dtype.itemsize:
            raise Unrecordable("a tensor reaches past its memory")
        return self.block.start + self.offset * self.dtype.itemsize

    def address(self) -> int:
        return self.block.storage.data_ptr() + self._first_byte()

    def tensor(self) -> torch.Tensor:
        offset = self._first_byte() // self.dtype.itemsize
        empty = torch.empty(0, dtype=self.dtype, device=self.block.storage.device)
        return empty.set_(self.block.storage, offset, self.shape, self.strides)

    def array(self) -> np.ndarray:
        return self.tensor().numpy()


def views_in(formula: Any) -> list[View]:
    if isinstance(formula, View):
        return [formula]
    return [view for operand in getattr(formula, "operands", ()) for view in views_in(operand)]


def rewritten(formula: Any, replace: Callable[[Formula], Any]) -> Any:
    """From the top down, with `replace(node)` for each node for which that is not None."""

    @cache
    def visit(node: Any) -> Any:
        if not isinstance(node, Formula):
            return node
        if (new := replace(node)) is not None:
            return new
        return (
            Formula(node.operation, *map(visit, node.operands), shape=node.shape) if node.operands else node
        )

    return visit(formula)
