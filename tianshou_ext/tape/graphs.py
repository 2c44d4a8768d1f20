"""Replaying on a GPU, where every step is one of torch's operations. This has never run on one."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch

from tianshou_ext.tape.formulas import View
from tianshou_ext.tape.program import Program
from tianshou_ext.tape.steps import Call, mapped


def _captured(calls: list[Callable[[], Any]]) -> Callable[[], None]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for call in calls:
            call()
    return graph.replay


class GraphProgram(Program):
    """The steps between two checks of a loss, which must reach the CPU, are one CUDA graph."""

    def _bind(self, inputs: list[View], result: Any) -> None:
        self._tensors, self._outputs = mapped(View.tensor, (inputs, result), View)
        steps: Any = self.steps
        for is_check, group in groupby(steps, lambda step: step.takes_arrays):
            calls = [Call(*step[:4]).bound() for step in group]
            self._calls += calls if is_check else [_captured(calls)]

    def __call__(self, values: Sequence[Any]) -> Any:
        for tensor, value in zip(self._tensors, values, strict=True):
            tensor.copy_(torch.as_tensor(value).detach())
        for call in self._calls:
            call()
        return mapped(torch.clone, self._outputs, torch.Tensor)
