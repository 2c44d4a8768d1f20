"""The family's formulas. H horizon, B batch, L latent size, A action size, E environments, N sequences."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.mixture import Mixture

RHO = 0.5  # step t of the unrolled model is weighted by ρ^t
# Of consistency, reward and value. Where latents are normalised, the first is TD-MPC2's.
ERROR_WEIGHTS = {"plain": (2.0, 0.5, 0.1), "residual": (20.0, 0.5, 0.1)}
DECODER_WEIGHT = 5.0
LARGEST_ERROR = 1e4


def td_target(rew: Tensor, terminated: Tensor, q_next: Tensor, gamma: Tensor | float) -> Tensor:
    """r + γ·(1 − terminated)·min Q̄ of shape [H, B], from the target critics' `q_next` [2, H, B]."""
    return rew + gamma * (1 - terminated) * q_next.amin(0)


def lambda_returns(targets: Tensor, q_next: Tensor, weights: Tensor) -> Tensor:
    """y_t + w_t·(G_{t+1} − min Q̄_t) of shape [H, B], from the one-step `targets` y and their `q_next`.

    `weights` [H − 1, B] is γ·λ where step t + 1 is real, and otherwise 0.
    """
    returns, bootstrap = [targets[-1]], q_next.amin(0)
    for t in reversed(range(len(weights))):
        returns.insert(0, targets[t] + weights[t] * (returns[0] - bootstrap[t]))
    return torch.stack(returns)


def step_weights(valid: Tensor) -> Tensor:
    """ρ^t where step t of a window is real, and 0 where it is padding: [H, B]."""
    return valid * RHO ** torch.arange(len(valid), dtype=valid.dtype, device=valid.device)[:, None]


class ModelLoss(NamedTuple):
    """Each of shape [B]: sums over a window. The three errors are as they were before their clamp."""

    total: Tensor
    consistency: Tensor
    reward: Tensor
    value: Tensor
    priority: Tensor


def model_loss(
    latent_error: Tensor,
    reward_error: Tensor,
    value_error: Tensor,
    steps: Tensor,
    latent_model: str = "plain",
) -> ModelLoss:
    """From prediction minus target: latents [H, B, L], rewards [H, B] and values [2, H, B].

    `steps` comes from `step_weights`.
    """
    errors = [latent_error.square().mean(-1), reward_error.square(), value_error.square().sum(0)]
    sums = (torch.stack(errors) * steps).sum(1)
    total = sums.new_tensor(ERROR_WEIGHTS[latent_model]) @ sums.clamp(max=LARGEST_ERROR)
    priority = (value_error.detach().abs().sum(0) * steps).sum(0).clamp(max=LARGEST_ERROR)
    consistency, reward, value = sums.detach()
    return ModelLoss(total, consistency, reward, value, priority)


def decoder_loss(error: Tensor, steps: Tensor) -> Tensor:
    """[B], from decoded minus real numbers [H + 1, B, O]. A predicted one has the weight of its step."""
    squares = error.square().mean(-1)
    return DECODER_WEIGHT * (squares[0] + (squares[1:] * steps).sum(0))


def termination_loss(logits: Tensor, terminated: Tensor, valid: Tensor) -> Tensor:
    """The cross-entropy of the real steps among [H, B], summed over each window: [B]."""
    return binary_cross_entropy_with_logits(logits, terminated, valid, reduction="none").sum(0)


def actor_loss(q: Tensor, steps: Tensor) -> Tensor:
    """−Σ_t ρ^t·mean_B min Q, from the critics' values `q` [2, steps, B] at the actor's actions."""
    return -(q.amin(0) * steps).sum() / steps.shape[1]


def squashed_kl(actor: Gaussian, prior: Mixture, noise: Tensor, scale: float) -> Tensor:
    """KL(scale·tanh(actor) ‖ prior) of shape [B], estimated from `noise` [S, B, A]."""
    skill, log_density = actor.squash(actor.sample(noise), scale)
    return (log_density + prior.nll(skill)).mean(0)


def trajectory_value(rewards: Tensor, q: Tensor, gamma: float, termination: Tensor | None = None) -> Tensor:
    """Σ γ^t·r_t + γ^H·min Q of shape [N], from `rewards` [H, N] and the critics at the end, `q` [2, N].

    `termination` [H, N] is the probability that step t ends the episode. Past one above 0.5, nothing counts.
    """
    terms = torch.cat([rewards, q.amin(0, keepdim=True)])
    if termination is not None:
        terms[1:] *= (termination > 0.5).cumsum(0) == 0
    return gamma ** torch.arange(len(terms), dtype=terms.dtype, device=terms.device) @ terms


class Refit(NamedTuple):
    elites: Tensor  # [H, E, K, A], best first
    weights: Tensor  # [E, K]
    mean: Tensor  # [H, E, A]
    std: Tensor  # [H, E, A]


def refit(
    actions: Tensor,
    values: Tensor,
    mean: Tensor,
    *,
    elites: int,
    temperature: float,
    momentum: float,
    min_std: Tensor | float,
    max_std: float,
) -> Refit:
    """One round of MPPI: a Gaussian for each environment, from its `actions` [H, E, N, A] and `values`."""
    best, chosen = values.topk(elites)
    kept = actions.take_along_dim(chosen[None, :, :, None], dim=2)
    weights = (temperature * best).softmax(-1)
    centre = weights[:, None] @ kept
    std = (weights[:, None] @ (kept - centre).square()).sqrt().clamp(min=min_std).clamp(max=max_std)
    return Refit(kept, weights, centre.squeeze(2).lerp(mean, momentum), std.squeeze(2))
