"""The steps of a recording: loops, and calls of Python."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from tianshou_ext.tape.formulas import REDUCTIONS, Block, Formula, View, rewritten, views_in
from tianshou_ext.tape.loops import Loop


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
    if operation in REDUCTIONS:
        (terms,) = formula.operands
        yield Loop(out, REDUCTIONS[operation][1])
        if terms.size:
            yield from _loop(out.expand(terms.shape), terms, operation)
    elif any(view.block is out.block and view.place != out.place for view in views_in(formula)):
        yield from assignment(copy := View.temporary(out.shape), formula)  # or it could read what it wrote
        yield Loop(out, copy)
    else:
        yield from _loop(out, formula, None)


def _loop(out: View, formula: Any, reduction: str | None) -> list[Step]:
    """First come the parts that one loop cannot hold, or would compute more than once."""
    steps: list[Step] = []

    def apart(node: Formula) -> View | None:
        is_repeated = node.size < out.size and node.operation not in ("view", "<")
        if not (is_repeated or node.operation in REDUCTIONS):
            return None
        steps.extend(assignment(view := View.temporary(node.shape), node))
        return view

    last = Loop(out, rewritten(formula, apart), reduction)
    return [*steps, last]


def blocks_of(step: Step) -> list[Block]:
    views = [step.out, *views_in(step.formula)] if isinstance(step, Loop) else leaves(step, View)
    return list(dict.fromkeys(view.block for view in views))
