"""Gradient steps, target networks and schedules."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def adam(parameters: Iterable[Tensor], lr: float, **options: Any) -> torch.optim.Adam:
    """Adam as one fused call, which torch has on the CPU from 2.4."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return torch.optim.Adam(trained, lr, fused=torch.__version__ >= "2.4", **options)


def descend(optim: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    """One step on `loss`. Gradients of weights that `optim` does not own are never computed."""
    if not loss.isfinite():
        raise FloatingPointError(f"a loss became {loss.item()}: check the rewards and observations for NaN")
    parameters = optim.param_groups[0]["params"]
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=parameters)
    if max_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    optim.step()


def frozen_copy(network: M) -> M:
    return copy.deepcopy(network).requires_grad_(False).eval()


@torch.no_grad()
def track(target: nn.Module, online: nn.Module, tau: float) -> None:
    """target ← target + τ·(online − target). Buffers, such as running statistics, are copied."""
    torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), tau)
    for target_buffer, online_buffer in zip(target.buffers(), online.buffers(), strict=True):
        target_buffer.copy_(online_buffer)


def ramp(step: int, initial: float, final: float, duration: int, delay: int = 0) -> float:
    """Stays at `initial` for `delay` steps, then moves linearly to `final` in `duration` more."""
    if step >= delay + duration:
        return final
    return initial + (final - initial) * max(step - delay, 0) / max(duration, 1)
