"""Composition and losses, as pure functions. Heads [K] or tasks [T] are on the first axis."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, huber_loss

from tianshou_ext.nn.gaussian import tanh_log_prob

LOG_STD_RANGE = (-6.907755, 2.0)


class ActorOutput(NamedTuple):
    """Every task's action, [T, B, A] with the main task last. Deterministic actors leave out the density."""

    act: Tensor
    pre_tanh: Tensor
    mean: Tensor
    log_std: Tensor | None = None
    log_prob: Any = None  # [T, B]
    weights: Tensor | None = None  # the mixer's, [K, B, A]


def compose(composition: str, means: Tensor, stds: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and log standard deviation [B, A] of the compound Gaussian, from the heads' [K, B, A].

    "linear" is the law of Σ w_k·z_k; "product" is Π N(μ_k, σ_k²)^w_k, normalised.
    """
    if composition == "linear":
        mean, log_std = (weights * means).sum(0), 0.5 * (weights * stds).square().sum(0).log()
    else:
        precisions = weights / stds.square()
        precision = precisions.sum(0).clamp(min=1e-12)  # all the sigmoids can underflow
        mean, log_std = (precisions * means).sum(0) / precision, -0.5 * precision.log()
    return mean, log_std.clamp(*LOG_STD_RANGE)


def stochastic_output(
    means: Tensor, log_stds: Tensor, noise: Tensor, logits: Tensor | None = None, composition: str = "product"
) -> ActorOutput:
    """From the heads' Gaussians and, with the mixer's `logits`, their compound. All share `noise` [B, A].

    The compound sees the heads as constants, so its loss trains the mixer and never a head.
    """
    log_stds, weights = hardtanh(log_stds, *LOG_STD_RANGE), None  # a clamp, with a cheaper gradient
    if logits is not None:
        weights = logits.softmax(0) if composition == "linear" else logits.sigmoid()
        mean, log_std = compose(composition, means.detach(), log_stds.detach().exp(), weights)
        means, log_stds = torch.cat([means, mean[None]]), torch.cat([log_stds, log_std[None]])
    z = torch.addcmul(means, log_stds.exp(), noise)
    return ActorOutput(z.tanh(), z, means, log_stds, tanh_log_prob(z, noise, log_stds).sum(-1), weights)


def deterministic_output(means: Tensor, logits: Tensor | None = None) -> ActorOutput:
    """As `stochastic_output`: the compound is a weighted mean of the heads, before tanh."""
    weights = None
    if logits is not None:
        weights = logits.softmax(0)
        means = torch.cat([means, (weights * means.detach()).sum(0, keepdim=True)])
    return ActorOutput(means.tanh(), means, means, weights=weights)


def relative_log_prob(action: ActorOutput, prior: str) -> Tensor:
    """log π − log prior [T, B], up to a constant. For a "uniform" prior that is log π."""
    return action.log_prob + 0.5 * action.act.square().sum(-1) if prior == "normal" else action.log_prob


def td_target(
    rew: Tensor, discount: Tensor, value_next: Tensor, low: float | None, high: float | None
) -> Tensor:
    """r + discount·v(s'), all [T, B], within any bounds."""
    target = rew.addcmul(discount, value_next)
    return target if low is None and high is None else target.clamp(low, high)


def td_error(q: Tensor, target: Tensor, criterion: str) -> Tensor:
    """½·(Q − y)², or Huber's loss, for critics [C, T, B] and targets [T, B]."""
    # Huber's loss with no threshold is the half square, in one operation.
    return huber_loss(q, target.expand_as(q), reduction="none", delta=1.0 if criterion == "huber" else 1e30)


def regularizer(name: str, output: ActorOutput) -> Tensor:
    """The penalty [T] on "mean" or "log_std" (a mean square), or on "pre_tanh" (a squared length)."""
    squares = getattr(output, name).square()
    return squares.sum(-1).mean(-1) if name == "pre_tanh" else squares.mean((1, 2))


def mixing_regularizer(weights: Tensor) -> Tensor:
    return 0.5 * (weights - 1 / len(weights)).square().mean()
