"""The family's formulas. B batch, H skill length, A action size, D skill size."""

from typing import NamedTuple

import torch
from torch import Tensor

from tianshou_ext.nn.gaussian import HALF_LOG_2PI, Gaussian
from tianshou_ext.nn.mixture import Mixture

MAX_KL = 100.0  # at one state, so that an outlier does not swamp a batch


class SkillLoss(NamedTuple):
    total: Tensor
    reconstruction: Tensor
    kl: Tensor
    prior: Tensor


def skill_loss(
    decoded: Tensor,
    act: Tensor,
    posterior: Gaussian,
    skill: Tensor,
    prior: Mixture,
    *,
    beta: Tensor | float,
    prior_loss: str,
) -> SkillLoss:
    """The skill model's loss, from actions [B, H, A] and the `skill` [B, D] sampled from `posterior`.

    The posterior is pulled towards N(0, I), never towards the prior: the prior's term stops its gradient.
    """
    reconstruction = 0.5 * (decoded - act).square().mean() + HALF_LOG_2PI
    zero = skill.new_zeros(())
    kl = posterior.kl(Gaussian(zero, zero)).mean()
    if prior_loss == "nll":
        prior_term = prior.nll(skill.detach()).mean()
    else:
        prior_term = prior.kl_from(posterior.detach()).mean() / skill.shape[-1]
    total = reconstruction + beta * kl + prior_term
    return SkillLoss(total, reconstruction, kl, prior_term)


def q_target(
    rew: Tensor,
    terminated: Tensor,
    q_next: Tensor,
    kl_next: Tensor,
    alpha: Tensor | float,
    gamma: float,
    duration: Tensor | float = 1.0,
) -> Tensor:
    """r + γ^duration·(1 − terminated)·(min Q̄ − α·KL), of shape [B], from the target critics' `q_next` [2, B].

    `duration` [B] is the share of a whole skill that each transition took.
    """
    return rew + gamma**duration * (1 - terminated) * (q_next.amin(0) - alpha * kl_next)


def critic_losses(q: Tensor, target: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """Half the mean squared error of each critic, [2], from `q` [2, B] and replay weights [B]."""
    return 0.5 * (weight * (q - target).square()).mean(-1)


def actor_loss(q: Tensor, kl: Tensor, alpha: Tensor | float) -> Tensor:
    """The mean of α·KL − min Q, from the critics' values `q` [2, B] at the actor's own skills."""
    return torch.mean(alpha * kl - q.amin(0))
