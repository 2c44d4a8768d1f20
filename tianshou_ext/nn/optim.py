"""Gradient steps, target networks and schedules."""

import math
from collections.abc import Iterable, Sequence
from inspect import unwrap
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tianshou_ext.nn.frozen import shared_copy

M = TypeVar("M", bound=nn.Module)


def adam(parameters: Iterable[Tensor], lr: float, **options: Any) -> torch.optim.Adam:
    """Adam as one fused call, which torch has for CUDA, and for the CPU from 2.4."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if torch.__version__ < "2.4" or any(x.device.type not in ("cpu", "cuda") for x in trained):
        return torch.optim.Adam(trained, lr, **options)
    return FusedAdam(trained, lr, fused=True, **options)


def start_adam(optim: torch.optim.Optimizer) -> None:
    """Give each weight that has none the state that Adam would make at its first step."""
    for group in optim.param_groups:
        for weight in group["params"]:
            if not optim.state[weight]:
                moments = ("exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else []))
                zeros = {name: torch.zeros_like(weight) for name in moments}
                optim.state[weight].update(step=weight.new_zeros((), dtype=torch.float32), **zeros)


class FusedAdam(torch.optim.Adam):
    """Calls torch's kernel directly: on small networks, the stock bookkeeping costs more than the kernel."""

    # Without the decorator that keeps the compiler out of them, and takes over a second to import it.
    add_param_group = unwrap(torch.optim.Adam.add_param_group)
    state_dict = unwrap(torch.optim.Adam.state_dict)
    load_state_dict = unwrap(torch.optim.Adam.load_state_dict)

    def step(self, closure: Any = None) -> Any:
        group, *others = self.param_groups
        parameters = group["params"]
        grads = [p.grad for p in parameters]
        if closure or others or any(grad is None for grad in grads):
            return super().step(closure)
        states = [self.state[p] for p in parameters]
        if not all(states):
            start_adam(self)
        steps, means, squares, maxima = (
            [state[key] for state in states if key in state]
            for key in ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")
        )
        options = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        options["beta1"], options["beta2"] = group["betas"]
        with torch.no_grad():
            torch._foreach_add_(steps, torch.ones_like(steps[0]), alpha=1)
            return torch._fused_adam_(parameters, grads, means, squares, maxima, steps, **options)

    step.hooked = True  # type: ignore[attr-defined]  # or torch wraps it in a profiler's scope


def require_finite_loss(loss: float) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(f"a loss became {loss}: check the rewards and observations for NaN")


def gradient_step(optim: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    """One step on `loss`. Gradients of weights that `optim` does not own are never computed.

    A compiled caller must check for itself that the loss is finite.
    """
    parameters = optim.param_groups[0]["params"]
    if torch.compiler.is_compiling() and max_norm is None:
        return _traced_adam(optim, torch.autograd.grad(loss, parameters, allow_unused=True))
    require_finite_loss(loss.item())
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=parameters)
    if max_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_norm)
    return optim.step()


def apply_gradient(optim: torch.optim.Optimizer, grad: Tensor) -> None:
    """One step for an optimiser of a single tensor, whose gradient is known."""
    if torch.compiler.is_compiling():
        return _traced_adam(optim, [grad])
    optim.param_groups[0]["params"][0].grad = grad
    return optim.step()


@torch.no_grad()
def _traced_adam(optim: torch.optim.Optimizer, grads: Sequence[Tensor | None]) -> None:
    """Adam's formulas, for the compiler to fuse. It would end the graph at the optimiser's own `step`."""
    group = optim.param_groups[0]
    beta1, beta2 = group["betas"]
    for weight, grad in zip(group["params"], grads, strict=True):
        if grad is not None:
            state, grad = optim.state[weight], grad + group["weight_decay"] * weight
            count = state["step"].add_(1)
            mean = state["exp_avg"].lerp_(grad, 1 - beta1) / (1 - beta1**count)
            square = state["exp_avg_sq"].lerp_(grad.square(), 1 - beta2) / (1 - beta2**count)
            weight.sub_(group["lr"] * mean / (square.sqrt() + group["eps"]))


def frozen_copy(network: M) -> M:
    return shared_copy(network).requires_grad_(False).eval()


class TargetUpdater:
    """Moves a target network towards its online one. What they share is left alone."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        weights = [
            (a, b) for a, b in zip(target.parameters(), online.parameters(), strict=True) if a is not b
        ]
        self.parameters: tuple[list[Any], list[Any]] = [a for a, _ in weights], [b for _, b in weights]
        pairs = zip(target.modules(), online.modules(), strict=True)
        self.with_buffers = [(a, b) for a, b in pairs if a is not b and list(a.buffers(recurse=False))]

    @torch.no_grad()
    def __call__(self, tau: float) -> None:
        """target ← target + τ·(online − target). Buffers, such as running statistics, are copied."""
        torch._foreach_lerp_(*self.parameters, tau)
        for target, online in self.with_buffers:
            for ours, theirs in zip(
                target.buffers(recurse=False), online.buffers(recurse=False), strict=True
            ):
                ours.copy_(theirs)


def linear_schedule(step: int, initial: float, final: float, duration: int) -> float:
    """Moves from `initial` to `final` in `duration` steps, and stays there."""
    if step >= duration:
        return final
    return initial + (final - initial) * step / duration
