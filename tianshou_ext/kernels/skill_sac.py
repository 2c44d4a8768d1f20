"""The update of `SkillPriorSACPolicy`. D is the size of a skill."""

from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.critics import Critics, Transitions, action_gradient, critic_gradient, set_td_target
from tianshou_ext.kernels.jit import f32, jit
from tianshou_ext.kernels.mlp import Mlp, backward, forward
from tianshou_ext.kernels.optim import Adam, Dual, adam_step, dual_step, soft_update
from tianshou_ext.kernels.scalars import clamp, exp, is_finite

MIN_LOG_STD, MAX_LOG_STD = f32(-10), f32(2)

STATS = ("actor_loss", "critic_loss", "q", "kl", "alpha")


class SkillSAC(NamedTuple):
    actor: Mlp
    actor_adam: Adam
    prior: Mlp
    critics: Critics
    critic_adam: Adam
    alpha: Dual
    tau: float
    limit: float  # on each number of a skill
    max_kl: float
    skill: np.ndarray  # [B, D]
    kl: np.ndarray  # [B]


@jit
def _gaussians(ours: np.ndarray, prior: np.ndarray, j: int) -> tuple[float, float, float, float]:
    """For dimension j of two heads [2D]: σ, log(σ / σ_prior), (μ − μ_prior) / σ_prior and 1 / σ_prior."""
    size = len(ours) // 2
    log_std = clamp(ours[size + j], MIN_LOG_STD, MAX_LOG_STD)
    prior_log_std = clamp(prior[size + j], MIN_LOG_STD, MAX_LOG_STD)
    precision = exp(-prior_log_std)
    return exp(log_std), log_std - prior_log_std, (ours[j] - prior[j]) * precision, precision


@jit
def _sample(m: SkillSAC, obs: np.ndarray, noise: np.ndarray) -> None:
    """The actor's clipped skills, and KL(π ‖ p)."""
    forward(m.actor, obs)
    forward(m.prior, obs)
    for i in range(len(obs)):
        head, kl = m.actor.output[0, i], 0.0
        for j in range(noise.shape[1]):
            std, log_ratio, gap, precision = _gaussians(head, m.prior.output[0, i], j)
            m.skill[i, j] = clamp(head[j] + std * noise[i, j], -m.limit, m.limit)
            kl += 0.5 * ((std * precision) ** 2 + gap * gap - 1) - log_ratio
        m.kl[i] = clamp(kl, -m.max_kl, m.max_kl)


@jit
def _sample_backward(m: SkillSAC, noise: np.ndarray, alpha: float) -> None:
    """The gradient of mean(α·KL − Q) in the actor's output. None passes a clamp that is in force."""
    rows, size = noise.shape
    for i in range(rows):
        head, head_grad = m.actor.output[0, i], m.actor.output_grad[0, i]
        weight = alpha / rows if m.kl[i] < m.max_kl else 0.0
        for j in range(size):
            std, _, gap, precision = _gaussians(head, m.prior.output[0, i], j)
            skill_grad = m.critics.act_grad[i, j] if abs(m.skill[i, j]) < m.limit else f32(0)
            head_grad[j] = skill_grad + weight * gap * precision
            log_std_grad = skill_grad * std * noise[i, j] + weight * ((std * precision) ** 2 - 1)
            head_grad[size + j] = log_std_grad if MIN_LOG_STD <= head[size + j] <= MAX_LOG_STD else 0.0


@jit
def update_skill_sac(
    m: SkillSAC,
    batch: Transitions,
    noise: np.ndarray,
    target_kl: float,
    n_updates: np.ndarray,
    stats: np.ndarray,
) -> None:
    """An update for each row of `stats`, with `noise` [N, 2, B, D]. It stops at a NaN or infinite loss."""
    actor, critics = m.actor, m.critics
    for n in range(len(stats)):
        obs = batch.obs[n]

        _sample(m, obs, noise[n, 0])
        kl = m.kl.mean()
        dual_step(m.alpha, np.exp(m.alpha.log_value[0]) * f32(target_kl - kl))
        alpha = np.exp(m.alpha.log_value[0])
        stats[n, 0] = action_gradient(critics, obs, m.skill) + alpha * kl
        _sample_backward(m, noise[n, 0], alpha)
        backward(actor, obs)

        _sample(m, batch.obs_next[n], noise[n, 1])
        set_td_target(critics, batch, n, m.skill, m.kl, alpha)
        stats[n, 1] = critic_gradient(critics, obs, batch.act[n])
        stats[n, 2], stats[n, 3], stats[n, 4] = critics.online.output.mean(), kl, alpha
        if not is_finite(stats[n, 0] + stats[n, 1]):
            return

        adam_step(m.actor_adam, actor.weights, actor.grads)
        adam_step(m.critic_adam, critics.online.weights, critics.online.grads)
        soft_update(critics.target.weights, critics.online.weights, m.tau)
        n_updates[0] += 1
