"""The weight of a constraint, such as α on a KL or on the entropy."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


def dual_step(optim: torch.optim.Optimizer, gradient: Tensor, floor: float, ceiling: float) -> None:
    """One step for the log of a weight, which `optim` holds, and which then keeps the weight within bounds.

    A clamp in the loss would stop the gradient, and hold the weight at its floor for good. The ceiling keeps
    it finite under a target that cannot be met.
    """
    (log_weight,) = optim.param_groups[0]["params"]
    log_weight.grad = gradient
    optim.step()
    log_weight.grad = None
    log_weight.detach().clamp_(math.log(floor) if floor else -math.inf, math.log(ceiling))


class DualVariable(nn.Module):
    """A weight that grows while a measured value exceeds its target, or is fixed if `optim` is None.

    It is exp(λ), and λ minimises exp(λ)·(target − measured).
    """

    def __init__(
        self,
        initial: float,
        optim: Callable[[Iterable[Tensor]], torch.optim.Optimizer] | None = None,
        floor: float = 0.0,
        ceiling: float = 1e4,
    ) -> None:
        super().__init__()
        self.floor, self.ceiling = floor, ceiling
        initial = max(initial, floor) if optim else initial
        log_value = math.log(initial) if initial else -math.inf
        self.log_value = nn.Parameter(torch.tensor(log_value), requires_grad=optim is not None)
        self.optim = optim([self.log_value]) if optim else None

    @property
    def value(self) -> float:
        return math.exp(self.log_value.item())

    def forward(self) -> Tensor:
        """The `value` as a tensor, for an update that is recorded."""
        return self.log_value.detach().exp()

    def reset(self, value: float) -> None:
        self.log_value.detach().fill_(math.log(value))

    def loss(self, measured: Tensor, target: Tensor | float) -> Tensor:
        return self.log_value.exp() * (target - measured.detach())

    def step(self, measured: Tensor, target: Tensor | float) -> None:
        if self.optim is not None:
            (gradient,) = torch.autograd.grad(self.loss(measured, target), self.log_value)
            dual_step(self.optim, gradient, self.floor, self.ceiling)

    def rescale(self, factor: float) -> None:
        """Follow a change in the unit of the objective, as far as the bounds allow. A fixed weight stays."""
        if self.optim is None:
            return
        factor = min(max(factor * self.value, self.floor), self.ceiling) / self.value
        self.log_value.detach().add_(math.log(factor))
        # The gradient is proportional to the weight, so moments in the old unit would stall Adam.
        if moments := self.optim.state.get(self.log_value):
            moments["exp_avg"] *= factor
            moments["exp_avg_sq"] *= factor**2
