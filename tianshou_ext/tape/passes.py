"""Passes over the steps of a recording, each of which gives steps that do the same sooner."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch

from tianshou_ext.tape.formulas import Block, Formula, View, rewritten, views_in
from tianshou_ext.tape.loops import LANES, Loop, has_bfloat16
from tianshou_ext.tape.steps import Call, Step, blocks_of

LEAST_FUSED = 2048  # elements. For fewer, to compile a loop of their own would cost more than it saves
MOST_READS = 64  # in a fused formula
LEAST_REREAD = 64  # rows or columns of one factor, from which a better copy of the other pays
# BLAS works in parts that fit the cache, which pays from this size of the right factor. It also has threads,
# which pay from this many multiplications.
LEAST_FOR_BLAS, LEAST_FOR_THREADS = 2**18, 2**23


def without_dead(steps: list[Step], results: set[Block]) -> list[Step]:
    needed, kept = set(results), []
    for step in reversed(steps):
        if isinstance(step, Call) or not step.out.block.is_temporary or step.out.block in needed:
            needed.update(blocks_of(step))
            kept.append(step)
    return kept[::-1]


def _written(step: Step) -> list[Block]:
    """Of a call, all that it might write."""
    return [step.out.block] if isinstance(step, Loop) else blocks_of(step)


def fused(steps: list[Step], results: set[Block]) -> list[Step]:
    """A loop takes over an earlier one, if it alone reads that one's result."""
    uses = Counter(block for step in steps for block in blocks_of(step)) + Counter(results)
    kept: dict[int, Step] = {}
    last_use: dict[Block, int] = {}
    last_write: dict[Block, int] = {}
    for time, step in enumerate(steps):
        for block in blocks_of(step):
            first = kept.get(then := last_use.get(block, -1))
            if (
                isinstance(first, Loop)
                and isinstance(step, Loop)
                and first.out.block is block
                and _can_fuse(first, step, uses[block])
                and all(last_write.get(read, -1) < then for read in blocks_of(first)[1:])
            ):
                uses.subtract(set(blocks_of(first)) & set(blocks_of(step)))
                step = _joined(kept.pop(then), step)
        kept[time] = step
        last_use |= dict.fromkeys(blocks_of(step), time)
        last_write |= dict.fromkeys(_written(step), time)
    return list(kept.values())


def _can_fuse(first: Loop, second: Loop, n_uses: int) -> bool:
    between, out = first.out, second.out
    if first.reduction or between.size < LEAST_FUSED or between.shape != out.shape:
        return False
    earlier, later = views_in(first.formula), views_in(second.formula)
    reads, product = [view.place for view in later if view.block is between.block], second.product()
    is_overwritten = between.place == out.place and not second.reduction
    return (
        between.block.is_temporary
        and between.dtype == torch.float32
        and (is_overwritten or (n_uses == 2 and between.block is not out.block))
        and set(reads) == {between.place}
        and len(later) + len(reads) * len(earlier) <= MOST_READS
        and all(view.block is not out.block for view in earlier)
        and all(factor.block is not between.block for factor in views_in(product))
        and not (first.product() and (product or second.reduction))
    )


def _joined(first: Any, second: Loop) -> Loop:
    def inlined(node: Formula) -> Any:
        return first.formula if isinstance(node, View) and node.block is first.out.block else None

    return second._replace(formula=rewritten(second.formula, inlined))


def with_factors_prepared(steps: list[Step], bfloat16_from: int | None) -> list[Step]:
    """Products go to BLAS, or get factors as their loop reads them. A copy serves while it is true."""
    prepared: list[Step] = []
    copies: dict[tuple[Any, ...], View] = {}

    def in_rows(x: Formula, key: tuple[Any, ...]) -> View:
        """With an odd number of cache lines from row to row."""
        if key not in copies:
            padded = View.temporary((*x.shape[:-1], (math.ceil(x.shape[-1] / LANES) | 1) * LANES))
            copies[key] = padded.sliced(-1, slice(x.shape[-1]))
            prepared.append(Loop(copies[key], x))
        return copies[key]

    def in_pairs(x: View, axis: int) -> View:
        """The two halves of the axis that is summed over, side by side. The order of the terms is free."""
        if x.strides[-2] == 1 != x.strides[-1]:
            return in_pairs(x.transposed(), -3 - axis).transposed()
        half = x.shape[axis] // 2
        pairs = Formula("pair", x.sliced(axis, slice(half)), x.sliced(axis, slice(half, None)))
        return in_rows(pairs, (*x.place, axis))

    def prepare(node: Formula) -> Formula | None:
        if node.operation != "product":
            return None
        left, right = node.operands
        (height, depth), width = left.shape[-2:], right.shape[-1]
        has_threads = torch.get_num_threads() > 1 and height * depth * width >= LEAST_FOR_THREADS
        operation = "product"
        if suits_bfloat16(node, bfloat16_from) and not has_threads:
            operation, left, right = "product of pairs", in_pairs(left, -1), in_pairs(right, -2)
        elif has_threads or depth * width >= LEAST_FOR_BLAS:
            out = View.temporary(node.shape)
            prepared.append(Call(_blas_product, (left, right, out), {}, takes_arrays=True))
            return out
        if width >= LEAST_REREAD and _crowds_the_cache(depth, left.strides[-1]):
            left = in_rows(left, left.place)
        if right.strides[-1] != 1 or (height >= LEAST_REREAD and _crowds_the_cache(depth, right.strides[-2])):
            right = in_rows(right, right.place)
        return Formula(operation, left, right, shape=node.shape)

    for step in steps:
        if isinstance(step, Loop) and step.product():
            step = step._replace(formula=rewritten(step.formula, prepare))
        prepared.append(step)
        written = _written(step)
        copies = {key: view for key, view in copies.items() if key[0] not in written}
    return prepared


def suits_bfloat16(product: Formula | None, least_size: int | None) -> bool:
    if product is None or least_size is None or not has_bfloat16():
        return False
    depth = product.operands[0].shape[-1]
    return min(depth, *product.shape[-2:]) >= least_size and depth % 2 == 0


def _crowds_the_cache(count: int, stride: int) -> bool:
    """Addresses a multiple of 1,024 numbers apart compete for about eight places in the nearest cache."""
    return count * math.gcd(stride, 1024) >= 16 * 1024


def _blas_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """NumPy's, which on some of AMD's processors is twice as fast as torch's."""
    with np.errstate(all="ignore"):
        np.matmul(left, right, out=out)
