"""The two kinds of loop: over elements, and over the tiles of a matrix product.

A loop is compiled for a formula and the layout of its operands, which takes about ten milliseconds.
Sizes, addresses and the formula's numbers are in the row of integers that it is given.
"""

import ctypes
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from llvmlite import ir

from tianshou_ext.tape.codegen import BYTE, FLOAT, INT, LONG, LOOP, ROW, Code, Value
from tianshou_ext.tape.compiler import compiled, processor_features
from tianshou_ext.tape.formulas import REDUCTIONS, Formula, View

LANES = 16
TILE_ROWS = 6  # with `tile_columns`, the sums of a tile fill most of the vector registers
SAME, ADJACENT, APART = range(3)  # where an operand's lanes are

Layout = tuple[tuple[torch.dtype, int], ...]  # of each view, with the result's first
Axis = tuple[int, tuple[int, ...]]  # a length, and each view's stride


def tile_columns() -> int:
    return 64 if processor_features().get("avx512f") else 16


class Loop(NamedTuple):
    """`out` ← `formula`, or with a `reduction`, `out` takes it in along the axes where its stride is 0."""

    out: View
    formula: Any
    reduction: str | None = None

    def rows(self) -> list[int]:
        """The instructions, one after the other."""
        terms = _Terms(self.formula)
        views = [self.out, *(view.expand(self.out.shape) for view in terms.views)]
        bits = [struct.unpack("i", struct.pack("f", _float32(x)))[0] for x in terms.numbers]
        parts = _tiles(terms, views) if terms.factors else _stretches(terms, views, self.reduction)
        return [number for part in parts for number in (*part, *bits)]


def _float32(number: float) -> float:
    return number if not abs(number) > 3.4028235e38 else number * float("inf")


class _Terms:
    """A formula as a `tree` of tuples, in which views and numbers are known only by their position."""

    def __init__(self, formula: Any) -> None:
        self.views: list[View] = []
        self.numbers: list[float] = []
        self.factors: tuple[View, ...] = ()
        self._known: dict[Any, tuple[Any, ...]] = {}
        self.tree = self._add(formula)

    def _add(self, node: Any) -> tuple[Any, ...]:
        key = node.place if isinstance(node, View) else node
        if key not in self._known:
            if isinstance(node, View):
                self.views.append(node)
                self._known[key] = "view", len(self.views)
            elif not isinstance(node, Formula):
                self.numbers.append(node)
                self._known[key] = "number", len(self.numbers) - 1
            elif node.operation == "product":
                self.factors, self._known[key] = node.operands, ("product",)
            else:
                self._known[key] = node.operation, *map(self._add, node.operands)
        return self._known[key]


def _layout(views: Sequence[View], strides: Sequence[int]) -> Layout:
    return tuple((view.dtype, min(stride, APART)) for view, stride in zip(views, strides, strict=True))


def _described(view: View, skip: int, strides: Sequence[int]) -> list[int]:
    size = view.dtype.itemsize
    return [view.address() + size * skip, *(size * stride for stride in strides)]


# Choosing the order of the work


def _stretches(terms: _Terms, views: list[View], reduction: str | None) -> Iterator[list[int]]:
    """Whole vectors along the best axis, and then the rest of it one by one."""
    axes = _merged_axes(views)
    length, inner = axes.pop(axes.index(min(reversed(axes), key=_cost)))
    *unrolled, outer, middle = [(1, (0,) * len(views))] * (2 - len(axes)) + axes
    for first, count, lanes in _pieces(length, LANES, 1):
        layout = _layout(views, inner if lanes > 1 else [2 * bool(inner[0])] + [2] * len(views[1:]))
        function = _elementwise(terms.tree, layout, len(terms.numbers), lanes, reduction)
        for position in itertools.product(*(range(n) for n, _ in unrolled)):
            row = [function, outer[0], middle[0], count]
            for k, view in enumerate(views):
                skip = sum(i * strides[k] for i, (_, strides) in zip(position, unrolled, strict=True))
                row += _described(view, skip + first * inner[k], (outer[1][k], middle[1][k], inner[k]))
            yield row


def _merged_axes(views: list[View]) -> list[Axis]:
    """The outermost first. Two that run through memory as one become one."""
    axes = zip(views[0].shape, zip(*(view.strides for view in views), strict=True), strict=True)
    merged: list[Axis] = []
    for length, strides in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: -sum(axis[1])):
        if merged and merged[-1][1] == tuple(length * stride for stride in strides):
            length *= merged.pop()[0]
        merged.append((length, strides))
    return merged or [(1, (1,) * len(views))]


def _cost(axis: Axis) -> float:
    """Roughly the cycles for each element, with `axis` innermost."""
    length, strides = axis
    vectors, rest = divmod(length, LANES)
    return (vectors * (2 + LANES // 2 * sum(stride > 1 for stride in strides)) + 2 * rest + 6) / length


def _pieces(length: int, size: int, last_size: int = 0) -> list[tuple[int, int, int]]:
    """(start, count, size) for the whole parts of `length`, and for the rest: by default, in one part."""
    count, rest = divmod(length, size)
    last = last_size or max(rest, 1)
    return [piece for piece in ((0, count, size), (length - rest, rest // last, last)) if piece[1]]


def _tiles(terms: _Terms, views: list[View]) -> Iterator[list[int]]:
    views = [view.with_ones((1, *view.shape)[-3:]) for view in views]
    left, right = (view.with_ones((1, *view.shape)[-3:]) for view in terms.factors)
    members, height, width = views[0].shape
    layout = _layout(views, [view.strides[2] for view in views])
    for column, n_across, lanes in _pieces(width, tile_columns()):
        for top, n_down, rows in _pieces(height, TILE_ROWS):
            row = [_product(terms.tree, layout, len(terms.numbers), lanes, rows)]
            row += members, n_across, n_down, left.shape[2]
            row += _described(left, top * left.strides[1], left.strides)
            row += _described(right, column * right.strides[2], right.strides)
            for view in views:
                row += _described(view, top * view.strides[1] + column * view.strides[2], view.strides)
            yield row


# The loops themselves


class _Operand:
    """A view inside a loop. Its lanes lie along the last of its three axes."""

    def __init__(self, code: Code, dtype: torch.dtype = torch.float32, spacing: int = ADJACENT) -> None:
        address, *self.strides = code.read(4)
        self.code, self.dtype, self.spacing = code, dtype, spacing
        self.start = code.inttoptr(address, BYTE.as_pointer())
        if spacing != APART:
            self.strides[2] = LONG(spacing * dtype.itemsize)
        self._step = self.strides[2] if spacing == APART else None

    def at(self, *indices: Value) -> Value:
        pointer = self.start
        for index, stride in zip(indices, self.strides, strict=False):
            pointer = self.code.moved(pointer, index, stride)
        return pointer

    def get(self, lanes: int, *indices: Value) -> Value:
        if self.spacing == SAME:
            return self.code.pick(self.code.get(self.at(*indices), self.dtype, 1), [0] * lanes)
        return self.code.get(self.at(*indices), self.dtype, lanes, self._step)

    def put(self, vector: Value, *indices: Value) -> None:
        self.code.put(vector, self.at(*indices), self.dtype, self._step)


def _numbers(code: Code, count: int, lanes: int) -> dict[Any, Value]:
    scalars = (code.bitcast(code.trunc(bits, INT), ir.VectorType(FLOAT, 1)) for bits in code.read(count))
    return {("number", k): code.pick(scalar, [0] * lanes) for k, scalar in enumerate(scalars)}


def _evaluate(code: Code, tree: tuple[Any, ...], known: dict[Any, Value]) -> Value:
    if tree not in known:
        known[tree] = code.apply(tree[0], *(_evaluate(code, branch, known) for branch in tree[1:]))
    return known[tree]


@compiled
def _elementwise(
    code: Code, tree: Any, layout: Layout, n_numbers: int, lanes: int, reduction: str | None
) -> None:
    n_outer, n_middle, n_inner = code.read(3)
    out, *inputs = (_Operand(code, *one) for one in layout)
    views = {("view", k): view for k, view in enumerate(inputs, 1)}
    numbers = _numbers(code, n_numbers, lanes)
    combine, nothing = REDUCTIONS[reduction] if reduction else ("", 0.0)
    for i in code.repeat(n_outer):
        for j in code.repeat(n_middle):
            fixed = {name: view.get(lanes, i, j) for name, view in views.items() if view.spacing == SAME}
            totals = [ir.VectorType(FLOAT, lanes)([FLOAT(nothing)] * lanes)] * (out.spacing == SAME)
            for vector in code.repeat(n_inner, totals):
                k = code.mul(vector, LONG(lanes))
                moving = {name: view.get(lanes, i, j, k) for name, view in views.items() if name not in fixed}
                value = _evaluate(code, tree, numbers | fixed | moving)
                if totals:
                    totals[0] = code.apply(combine, totals[0], value)
                else:
                    out.put(
                        code.apply(combine, out.get(lanes, i, j, k), value) if combine else value, i, j, k
                    )
            for total in totals:
                while half := total.type.count // 2:
                    halves = code.pick(total, range(half)), code.pick(total, range(half, 2 * half))
                    total = code.apply(combine, *halves)
                out.put(code.apply(combine, out.get(1, i, j), total), i, j)


@compiled
def _product(code: Code, tree: Any, layout: Layout, n_numbers: int, lanes: int, rows: int) -> None:
    """The sums of a tile stay in registers, and go through the formula on their way out."""
    n_members, n_across, n_down, depth = code.read(4)
    left, right = _Operand(code, spacing=APART), _Operand(code)
    out, *inputs = (_Operand(code, *one) for one in layout)
    numbers = _numbers(code, n_numbers, lanes)
    padded = 1 << (lanes - 1).bit_length()  # LLVM would keep sums of another length as single numbers
    for member in code.repeat(n_members):
        for across in code.repeat(n_across):
            column = code.mul(across, LONG(lanes))
            for down in code.repeat(n_down):
                lines = [code.add(code.mul(down, LONG(rows)), LONG(row)) for row in range(rows)]
                sums = [ir.VectorType(FLOAT, padded)(None)] * rows
                for k in code.repeat(depth, sums):
                    vector = code.pick(
                        right.get(lanes, member, k, column), [min(i, lanes) for i in range(padded)]
                    )
                    for row, line in enumerate(lines):
                        factor = code.pick(left.get(1, member, line, k), [0] * padded)
                        sums[row] = code.apply("fmuladd", factor, vector, sums[row])
                for line, total in zip(lines, sums, strict=True):
                    at = member, line, column
                    views = {("view", k): view.get(lanes, *at) for k, view in enumerate(inputs, 1)}
                    product = {("product",): code.pick(total, range(lanes))}
                    out.put(_evaluate(code, tree, numbers | views | product), *at)


@compiled
def _walk(code: Code) -> None:
    """Calls each row's function, until it meets a 0."""
    entry, (check, call, done) = code.block, (code.append_basic_block() for _ in range(3))
    code.branch(check)
    code.position_at_end(check)
    row = code.phi(ROW)
    row.add_incoming(code.row, entry)
    address = code.load(row)
    code.cbranch(code.icmp_signed("!=", address, LONG(0)), call, done)
    code.position_at_end(call)
    row.add_incoming(code.call(code.inttoptr(address, LOOP.as_pointer()), [row]), call)
    code.branch(check)
    code.position_at_end(done)


def runner(loops: Iterable[Loop]) -> Callable[[], Any]:
    """A function that runs the `loops` in turn. Their memory must stay where it is."""
    rows = [*(number for loop in loops for number in loop.rows()), 0]
    walk = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(_walk())
    return partial(walk, (ctypes.c_int64 * len(rows))(*rows))
