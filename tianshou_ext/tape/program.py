"""From a recording's steps to something that runs, with its temporary memory in one arena."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from tianshou_ext.tape import passes
from tianshou_ext.tape.formulas import Block, View
from tianshou_ext.tape.loops import runner
from tianshou_ext.tape.steps import Call, Step, blocks_of, leaves

NUMBERS = np.ndarray, float, np.floating
CACHE_LINE = 64

Arena = Callable[[int], torch.UntypedStorage]


def _place(uses: list[list[Block]], arena: Arena) -> None:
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
        self, steps: list[Step], inputs: list[View], result: Any, arena: Arena, bfloat16_from: int | None
    ) -> None:
        first, last = ({view.block: None for view in leaves(tree, View)} for tree in (inputs, result))
        steps = passes.fused(passes.without_dead(steps, set(last)), set(last))
        self.steps = steps = passes.with_factors_prepared(steps, bfloat16_from)  # they keep the memory alive
        _place([list(first), *map(blocks_of, steps), list(last)], arena)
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
