"""The kinds of loop: over elements, over the tiles of a matrix product, and over those of a transposition.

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
from llvmlite import binding, ir

from tianshou_ext.tape.codegen import BYTE, FLOAT, INT, LONG, LOOP, ROW, Code, Value
from tianshou_ext.tape.compiler import compiled, processor_features
from tianshou_ext.tape.formulas import REDUCTIONS, Formula, View

LANES = 16
SAME, ADJACENT, APART = range(3)  # where an operand's lanes are
PRODUCTS = {"product": "fmuladd", "product of pairs": "fmuladd pairs"}  # and how each takes in a term

Layout = tuple[tuple[torch.dtype, int], ...]  # of each view, with the result's first
Axis = tuple[int, tuple[int, ...]]  # a length, and each view's stride


def has_avx512() -> bool:
    return bool(processor_features().get("avx512f"))


def has_bfloat16() -> bool:
    """Only AMD's processors are known to run the instruction as often as that for float32."""
    is_usable = binding.get_host_cpu_name().startswith("znver") and binding.llvm_version_info >= (16,)
    return is_usable and bool(processor_features().get("avx512bf16"))


class Loop(NamedTuple):
    """`out` ← `formula`, or with a `reduction`, `out` takes it in along the axes where its stride is 0."""

    out: View
    formula: Any
    reduction: str | None = None

    def product(self) -> Formula | None:
        """A loop has at most one."""
        return _Terms(self.formula).product

    def rows(self) -> list[int]:
        """The instructions, one after the other."""
        terms = _Terms(self.formula)
        views = [self.out, *(view.expand(self.out.shape) for view in terms.views)]
        bits = [struct.unpack("i", struct.pack("f", _float32(x)))[0] for x in terms.numbers]
        if isinstance(self.formula, View) and not self.reduction and (squares := _squares(views)):
            return squares
        parts = _tiles(terms, views) if terms.product else _stretches(terms, views, self.reduction)
        return [number for part in parts for number in (*part, *bits)]


def _float32(number: float) -> float:
    return number if not abs(number) > 3.4028235e38 else number * float("inf")


class _Terms:
    """A formula as a `tree` of tuples, in which views and numbers are known only by their position."""

    def __init__(self, formula: Any) -> None:
        self.views: list[View] = []
        self.numbers: list[float] = []
        self.product: Any = None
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
            elif node.operation in PRODUCTS:
                self.product, self._known[key] = node, ("product",)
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


def _squares(views: list[View]) -> list[int]:
    """The instruction for a copy that transposes, or nothing for any other."""
    axes, side = _merged_axes(views), LANES if has_avx512() else LANES // 2
    down, across = ([axis for axis in axes if axis[1][k] == 1 and axis[0] >= side] for k in (1, 0))
    others = [axis for axis in axes if axis not in down + across] or [(1, (0, 0))]
    is_plain = all(view.dtype == torch.float32 for view in views) and len(axes) <= 3
    if not (is_plain and len(others) == len(down) == len(across) == 1 and down != across):
        return []
    row = [_transposition(side), *(length for length, _ in others + down + across)]
    for k, order in enumerate((others + down + across, others + across + down)):
        row += _described(views[k], 0, [strides[k] for _, strides in order])
    return row


def _tiles(terms: _Terms, views: list[View]) -> Iterator[list[int]]:
    """The sums of a tile fill most of the vector registers."""
    views = [view.with_ones((1, *view.shape)[-3:]) for view in views]
    left, right = (view.with_ones((1, *view.shape)[-3:]) for view in terms.product.operands)
    members, height, width = views[0].shape
    multiply = PRODUCTS[terms.product.operation]
    layout = _layout(views, [view.strides[2] for view in views])
    for column, n_across, lanes in _pieces(width, 4 * LANES if has_avx512() else LANES):
        for top, n_down, rows in _pieces(height, 8 if has_avx512() and lanes <= 3 * LANES else 6):
            row = [_product(terms.tree, layout, len(terms.numbers), lanes, rows, multiply)]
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
def _product(
    code: Code, tree: Any, layout: Layout, n_numbers: int, lanes: int, rows: int, multiply: str
) -> None:
    """The sums of a tile stay in registers. Then they go through the formula, a row at a time."""
    tile = code.alloca(ir.VectorType(FLOAT, LANES), rows * (n_vectors := -(-lanes // LANES)))
    n_members, n_across, n_down, depth = code.read(4)
    left, right = _Operand(code, spacing=APART), _Operand(code)
    out, *inputs = (_Operand(code, *one) for one in layout)
    numbers = _numbers(code, n_numbers, lanes)
    for member in code.repeat(n_members):
        for across in code.repeat(n_across):
            column = code.mul(across, LONG(lanes))
            for down in code.repeat(n_down):
                top, sums = code.mul(down, LONG(rows)), [tile.type.pointee(None)] * (rows * n_vectors)
                lines = [code.add(top, LONG(row)) for row in range(rows)]
                for k in code.repeat(depth, sums):
                    vectors = []
                    for first in range(0, lanes, LANES):
                        part = right.get(
                            n := min(LANES, lanes - first), member, k, code.add(column, LONG(first))
                        )
                        vectors.append(code.pick(part, [min(i, n) for i in range(LANES)]))
                    for row, line in enumerate(lines):
                        factor = code.pick(left.get(1, member, line, k), [0] * LANES)
                        for i, vector in enumerate(vectors, row * n_vectors):
                            sums[i] = code.apply(multiply, factor, vector, sums[i])
                for i, total in enumerate(sums):
                    code.store(total, code.gep(tile, [LONG(i)]))
                for row in code.repeat(LONG(rows)):
                    at = member, code.add(top, row), column
                    views = {("view", k): view.get(lanes, *at) for k, view in enumerate(inputs, 1)}
                    total = code.get(code.moved(tile, row, LONG(n_vectors)), torch.float32, lanes)
                    out.put(_evaluate(code, tree, numbers | views | {("product",): total}), *at)


@compiled
def _transposition(code: Code, side: int) -> None:
    """In squares, of which the last may overlap the one before."""
    n_members, height, width = code.read(3)
    out, source = _Operand(code), _Operand(code)
    zipped = [half + lane for lane in range(side) for half in (0, side)]

    def starts(length: Value) -> Iterator[Value]:
        for index in code.repeat(code.sdiv(code.add(length, LONG(side - 1)), LONG(side))):
            start, last = code.mul(index, LONG(side)), code.sub(length, LONG(side))
            yield code.select(code.icmp_signed("<", start, last), start, last)

    for member in code.repeat(n_members):
        for column in starts(width):
            for top in starts(height):
                lines = [source.get(side, member, code.add(column, LONG(i)), top) for i in range(side)]
                for _ in range(side.bit_length() - 1):
                    pairs = zip(lines, lines[side // 2 :], strict=False)
                    lines = [
                        code.pick(a, half, b) for a, b in pairs for half in (zipped[:side], zipped[side:])
                    ]
                for i, line in enumerate(lines):
                    out.put(line, member, code.add(top, LONG(i)), column)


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
