"""Gradient steps, target networks and schedules."""

from collections.abc import Iterable
from inspect import unwrap
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tianshou_ext.nn.frozen import shared_copy
from tianshou_ext.tape import changing, is_recording, require_finite_loss

M = TypeVar("M", bound=nn.Module)

MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


def adam(parameters: Iterable[Tensor], lr: float, **options: Any) -> torch.optim.Adam:
    """Adam as one fused call, which torch has for CUDA, and for the CPU from 2.4."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if torch.__version__ < "2.4" or any(x.device.type not in ("cpu", "cuda") for x in trained):
        return torch.optim.Adam(trained, lr, **options)
    return FusedAdam(trained, lr, fused=True, **options)


def _first_state(weight: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
    moments = {name: torch.zeros_like(weight) for name in MOMENTS[: 2 + group["amsgrad"]]}
    return {"step": weight.new_zeros((), dtype=torch.float32), **moments}


def restart(optim: torch.optim.Adam) -> None:
    """As if it were new, but in the same memory, so that a recording of its step stays valid."""
    for group in optim.param_groups:
        for weight in group["params"]:
            for name, zeros in _first_state(weight, group).items():
                optim.state[weight].setdefault(name, zeros).zero_()


class FusedAdam(torch.optim.Adam):
    """Calls torch's kernel directly: on small networks, the stock bookkeeping costs more than the kernel."""

    # Without the decorator that keeps the compiler out of them, and takes over a second to import it.
    add_param_group = unwrap(torch.optim.Adam.add_param_group)
    state_dict = unwrap(torch.optim.Adam.state_dict)
    load_state_dict = unwrap(torch.optim.Adam.load_state_dict)

    def step(self, closure: Any = None) -> Any:
        if closure:
            return super().step(closure)
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._step(group, weights)
        return None

    @torch.no_grad()
    def _step(self, group: dict[str, Any], weights: list[Any]) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            state.update({} if state else _first_state(weight, group))
        steps, *averages = ([state[key] for state in states if key in state] for key in ("step", *MOMENTS))
        options = {key: group[key] for key in ("weight_decay", "eps", "amsgrad", "maximize")}
        options |= {"lr": changing(group, "lr"), "beta1": group["betas"][0], "beta2": group["betas"][1]}
        torch._foreach_add_(steps, torch.ones_like(steps[0]), alpha=1)
        torch._fused_adam_(weights, [weight.grad for weight in weights], *averages, steps, **options)  # type: ignore[call-overload]

    step.hooked = True  # type: ignore[attr-defined]  # or torch wraps it in a profiler's scope


def gradient_step(optim: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    """One step on `loss`. Gradients of weights that `optim` does not own are never computed."""
    parameters = optim.param_groups[0]["params"]
    require_finite_loss(loss)
    _clear_gradients(parameters)
    loss.backward(inputs=parameters)
    if max_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_norm)
    optim.step()
    if is_recording():  # a replay could not leave them there
        _clear_gradients(parameters)


def _clear_gradients(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None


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
