"""PPO's advantages and loss, as pure functions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def advantages(
    rew: np.ndarray,
    value: np.ndarray,
    value_next: np.ndarray,
    terminated: np.ndarray,
    end: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Â_t = δ_t + γλ·(1 − end_t)·Â_t+1, with δ_t = r_t + γ·(1 − terminated_t)·V'_t − V_t. All are [T].

    `end` marks each step that the next one does not follow: terminated, truncated, or cut by the rollout.
    """
    estimates = (rew + gamma * np.where(terminated, 0, value_next) - value).tolist()
    for t in reversed(np.flatnonzero(~end[:-1]).tolist()):
        estimates[t] += gamma * gae_lambda * estimates[t + 1]
    return np.array(estimates)


def normalize(advantage: Tensor) -> Tensor:
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8) if len(advantage) > 1 else advantage


class Surrogate(NamedTuple):
    loss: Tensor
    approx_kl: Tensor
    clip_fraction: Tensor


def surrogate(log_ratio: Tensor, advantage: Tensor, eps_clip: float, dual_clip: float | None) -> Surrogate:
    """−mean min(ρ·Â, clip(ρ, 1 ± ε)·Â) over [B], with each term at least dual_clip·Â where Â < 0."""
    ratio = log_ratio.exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - eps_clip, 1 + eps_clip) * advantage)
    if dual_clip is not None:
        gain = torch.where(advantage < 0, gain.maximum(dual_clip * advantage), gain)
    change = ratio.detach() - 1
    return Surrogate(
        -gain.mean(), (change - log_ratio.detach()).mean(), (change.abs() > eps_clip).float().mean()
    )


def value_loss(value: Tensor, value_old: Tensor, returns: Tensor, clip: float | None) -> Tensor:
    """The mean squared error over [B]; with `clip`, the worse of that and the error of a clipped move."""
    error = (returns - value).square()
    if clip is not None:
        error = error.maximum((returns - value_old - (value - value_old).clamp(-clip, clip)).square())
    return error.mean()
