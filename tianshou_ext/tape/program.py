"""From a recording's steps to something that runs: without dead steps, fused, and placed in one arena."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tianshou_ext.tape.formulas import REDUCTIONS, Block, Formula, View, views_in
from tianshou_ext.tape.loops import Loop, runner

NUMBERS = np.ndarray, float, np.floating
CACHE_LINE = 64
LEAST_FUSED = 2048  # elements. For fewer, to compile a loop of their own would cost more than it saves
# BLAS first copies the factors into the order that suits it. That pays from this many multiplications, or
# from this size of a right factor that a loop would have to transpose.
LEAST_FOR_BLAS, LEAST_TRANSPOSED_BY_BLAS = 2**22, 2**14


def mapped(function: Callable[[Any], Any], tree: Any, kind: Any) -> Any:
    """`tree` of tuples, lists and dicts, with `function` applied to the leaves of a `kind`."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, branch, kind) for key, branch in tree.items()}
    if isinstance(tree, (tuple, list)):
        return getattr(tree, "_make", type(tree))([mapped(function, branch, kind) for branch in tree])
    return tree


def leaves(tree: Any, kind: Any = object) -> list[Any]:
    if isinstance(tree, (dict, tuple, list)):
        branches = tree.values() if isinstance(tree, dict) else tree
        return [leaf for branch in branches for leaf in leaves(branch, kind)]
    return [tree] if isinstance(tree, kind) else []


class Call(NamedTuple):
    """A step in Python. The tensors that it returns are copied to the `results` that are not None."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: Sequence[View | None] = ()
    takes_arrays: bool = False

    def bound(self) -> Callable[[], Any]:
        arguments, options, targets = mapped(
            View.array if self.takes_arrays else View.tensor, self[1:4], View
        )
        call = partial(self.function, *arguments, **options)

        def call_and_copy() -> None:
            for target, result in zip(targets, leaves(call(), Tensor), strict=True):
                if target is not None:
                    target.copy_(result)

        return call_and_copy if any(self.results) else call


Step = Loop | Call


def assignment(out: View, formula: Any) -> Iterator[Step]:
    """The steps of `out` ← `formula`."""
    if isinstance(formula, Formula) and len(formula.shape) > len(out.shape):
        out = out.with_ones(formula.shape)
    operation = getattr(formula, "operation", None)
    if not out.size:
        return
    if operation == "product" and _suits_blas(formula):
        yield Call(_blas_product, (*formula.operands, out), {}, takes_arrays=True)
    elif operation in REDUCTIONS:
        (terms,) = formula.operands
        yield Loop(out, REDUCTIONS[operation][1])
        if terms.size:
            yield from _loop(out.expand(terms.shape), terms, operation)
    elif any(view.block is out.block and view.place != out.place for view in views_in(formula)):
        yield from assignment(copy := View.temporary(out.shape), formula)  # or it could read what it wrote
        yield Loop(out, copy)
    else:
        yield from _loop(out, formula, None)


def _suits_blas(product: Formula) -> bool:
    left, right = product.operands
    size = right.shape[-2] * right.shape[-1]
    return left.shape[-2] * size >= LEAST_FOR_BLAS or (
        right.strides[-1] != 1 and size >= LEAST_TRANSPOSED_BY_BLAS
    )


def _blas_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """NumPy's, which on some of AMD's processors is twice as fast as torch's."""
    with np.errstate(all="ignore"):
        np.matmul(left, right, out=out)


def _loop(out: View, formula: Any, reduction: str | None) -> list[Step]:
    """First come the parts that one loop cannot hold, or would compute more than once."""
    steps: list[Step] = []
    known: dict[Formula, Formula] = {}

    def apart(node: Formula) -> View:
        steps.extend(assignment(view := View.temporary(node.shape), node))
        return view

    def simplified(node: Any) -> Any:
        if not isinstance(node, Formula) or isinstance(node, View):
            return node
        if node not in known:
            is_product = node.operation == "product"
            is_repeated = node.size < out.size and node.operation != "<"
            if node.operation in REDUCTIONS or is_repeated or (is_product and _suits_blas(node)):
                known[node] = apart(node)
            elif is_product:
                left, right = node.operands
                right = right if right.strides[-1] == 1 else apart(right)
                known[node] = Formula("product", left, right, shape=node.shape)
            else:
                known[node] = Formula(node.operation, *map(simplified, node.operands), shape=node.shape)
        return known[node]

    last = Loop(out, simplified(formula), reduction)
    return [*steps, last]


def _blocks(step: Step) -> list[Block]:
    views = [step.out, *views_in(step.formula)] if isinstance(step, Loop) else leaves(step, View)
    return list(dict.fromkeys(view.block for view in views))


def _without_dead(steps: list[Step], results: set[Block]) -> list[Step]:
    needed, kept = set(results), []
    for step in reversed(steps):
        if isinstance(step, Call) or not step.out.block.is_temporary or step.out.block in needed:
            needed.update(_blocks(step))
            kept.append(step)
    return kept[::-1]


def _fused(steps: list[Step], results: set[Block]) -> list[Step]:
    """A loop takes over the one before it, if nothing else reads that one's result."""
    uses = Counter(block for step in steps for block in _blocks(step)) + Counter(results)
    fused: list[Step] = []
    for step in steps:
        first = fused[-1] if fused else None
        if isinstance(first, Loop) and isinstance(step, Loop) and _can_fuse(first, step, uses):
            uses[first.out.block] -= 1
            fused[-1] = Loop(step.out, _substituted(step.formula, first, {}))
        else:
            fused.append(step)
    return fused


def _can_fuse(first: Loop, second: Loop, uses: Counter[Block]) -> bool:
    between, out = first.out, second.out
    if first.reduction or second.reduction or between.size < LEAST_FUSED or between.shape != out.shape:
        return False
    is_unread = between.place == out.place or (between.block.is_temporary and uses[between.block] == 2)
    return (
        is_unread
        and between.dtype == torch.float32
        and {view.place for view in views_in(second.formula) if view.block is between.block}
        == {between.place}
        and all(view.block is not out.block for view in views_in(first.formula))
        and not _has_product(second.formula)
        and (len(views_in(second.formula)) <= 3 or not _has_product(first.formula))  # it has few registers
    )


def _has_product(node: Any) -> bool:
    return isinstance(node, Formula) and (
        node.operation == "product" or any(map(_has_product, node.operands))
    )


def _substituted(node: Any, first: Loop, known: dict[Formula, Formula]) -> Any:
    if isinstance(node, View) or not isinstance(node, Formula):
        return first.formula if isinstance(node, View) and node.block is first.out.block else node
    if node not in known:
        operands = (_substituted(operand, first, known) for operand in node.operands)
        known[node] = Formula(node.operation, *operands, shape=node.shape)
    return known[node]


def _place(uses: list[list[Block]], arena: Callable[[int], torch.UntypedStorage]) -> None:
    """Give each temporary block a place, which after its last use goes to the next block of its size."""
    last_use = {block: time for time, blocks in enumerate(uses) for block in blocks if block.is_temporary}
    free, placed, end = defaultdict[int, list[int]](list), set(), 0
    for time, blocks in enumerate(uses):
        for block in blocks:
            if block.is_temporary and block not in placed:
                placed.add(block)
                if not free[block.nbytes]:
                    free[block.nbytes].append(end)
                    end += (block.nbytes // CACHE_LINE + 1) * CACHE_LINE
                block.start = free[block.nbytes].pop()
        for block in blocks:
            if last_use.get(block) == time:
                free[block.nbytes].append(block.start)
    storage = arena(end)
    for block in placed:
        block.storage = storage


class Program:
    """Replays `steps`, from values for the `inputs` to a copy of `result`, which is a tree with views."""

    def __init__(
        self, steps: list[Step], inputs: list[View], result: Any, arena: Callable[[int], torch.UntypedStorage]
    ) -> None:
        first, last = ({view.block: None for view in leaves(tree, View)} for tree in (inputs, result))
        self.steps = steps = _fused(_without_dead(steps, set(last)), set(last))  # they keep the memory alive
        _place([list(first), *map(_blocks, steps), list(last)], arena)
        self._calls: list[Callable[[], Any]] = []
        self._bind(inputs, result)

    def _bind(self, inputs: list[View], result: Any) -> None:
        self._inputs, self._result = [view.array() for view in inputs], _copier(result)
        for kind, group in groupby(self.steps, type):
            steps: Any = list(group)
            self._calls += map(Call.bound, steps) if kind is Call else [runner(steps)]

    def __call__(self, values: Sequence[Any]) -> Any:
        for array, value in zip(self._inputs, values, strict=True):
            array[...] = value if isinstance(value, NUMBERS) else value.numpy(force=True)
        for call in self._calls:
            call()
        return self._result()


def _copier(tree: Any) -> Callable[[], Any]:
    """A function that gives `tree`, with a new tensor for each view."""
    if isinstance(tree, View):
        array = tree.array()
        return lambda: torch.from_numpy(array.copy())
    if isinstance(tree, dict):
        parts = {key: _copier(branch) for key, branch in tree.items()}
        return lambda: {key: copy() for key, copy in parts.items()}
    if isinstance(tree, list) or leaves(tree, View):
        make, copiers = getattr(tree, "_make", type(tree)), list(map(_copier, tree))
        return lambda: make([copy() for copy in copiers])
    return lambda: tree
