"""The weight of a constraint, such as α on a divergence."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from tianshou_ext.nn.optim import gradient_step


class DualVariable(nn.Module):
    """A weight that grows while a measured value exceeds its target, or is fixed if `optim` is None.

    It is exp(λ), and λ descends exp(λ)·(target − measured). The floor clamps λ after each step, where a
    clamp in the loss would stop the gradient and hold it there for good. The ceiling keeps it finite under a
    target that cannot be met.
    """

    def __init__(
        self,
        initial: float,
        optim: Callable[[Iterable[Tensor]], torch.optim.Optimizer] | None = None,
        floor: float = 0.0,
        ceiling: float = 1e4,
    ) -> None:
        super().__init__()
        self.log_ceiling = math.log(ceiling)
        self.log_floor = math.log(floor) if floor and optim else -math.inf
        log_value = max(math.log(initial) if initial else -math.inf, self.log_floor)
        self.log_value = nn.Parameter(torch.tensor(log_value), requires_grad=optim is not None)
        self.optim = optim([self.log_value]) if optim else None

    @property
    def value(self) -> float:
        return math.exp(self.log_value.item())

    def loss(self, measured: Tensor, target: float) -> Tensor:
        return self.log_value.exp() * (target - measured.detach())

    def step(self, measured: Tensor, target: float) -> None:
        if self.optim is not None:
            gradient_step(self.optim, self.loss(measured, target))
            self.log_value.detach().clamp_(self.log_floor, self.log_ceiling)
