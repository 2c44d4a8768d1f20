"""The updates of `SACPolicy` and `DDPGPolicy`, in the same numbered steps."""

import math
from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.critics import Critics, Transitions, action_gradient, critic_gradient, set_td_target
from tianshou_ext.kernels.jit import f32, jit
from tianshou_ext.kernels.mlp import Mlp, backward, forward
from tianshou_ext.kernels.optim import Adam, Dual, adam_step, dual_step, soft_update
from tianshou_ext.kernels.scalars import clamp, exp, is_finite, tanh

MIN_LOG_STD, MAX_LOG_STD = f32(-6.907755), f32(2.0)
LOG_PROB_CONSTANT = 0.5 * math.log(2 * math.pi) + math.log(4)

# The columns of `stats`.
SAC_STATS = ("reward", "critic_loss", "q", "actor_loss", "entropy", "alpha")
DDPG_STATS = SAC_STATS[:4]


class ActorCritic(NamedTuple):
    actor: Mlp
    actor_adam: Adam
    critics: Critics
    critic_adam: Adam
    tau: float
    target_interval: int
    act: np.ndarray  # [B, A], the actor's
    log_prob: np.ndarray  # [B], which stays 0 in DDPG


@jit
def _sample(head: np.ndarray, noise: np.ndarray, act: np.ndarray, log_prob: np.ndarray) -> None:
    """a = tanh(μ + σ·ε) and its log density, from the actor's output [B, 2A]."""
    n_actions = act.shape[1]
    for i in range(len(act)):
        total, product = 0.0, 1.0
        for j in range(n_actions):
            log_std = clamp(head[i, n_actions + j], MIN_LOG_STD, MAX_LOG_STD)
            u = head[i, j] + exp(log_std) * noise[i, j]
            # With e = exp(−2|u|), |tanh u| = (1 − e)/(1 + e) and 1 − tanh²u = 4e/(1 + e)².
            e = exp(f32(-2) * abs(u))
            act[i, j] = np.copysign((f32(1) - e) / (f32(1) + e), u)
            total += 2 * abs(u) - 0.5 * noise[i, j] * noise[i, j] - log_std - LOG_PROB_CONSTANT
            product *= 1 + e
            if product > 1e300:
                total, product = total + 2 * np.log(product), 1.0
        log_prob[i] = total + 2 * np.log(product)


@jit
def _sample_backward(m: ActorCritic, noise: np.ndarray, alpha: float) -> None:
    """The gradient of mean(α·log π − Q) in the actor's output. That of log π in u is 2·tanh u."""
    head, head_grad, (size, n_actions) = m.actor.output[0], m.actor.output_grad[0], m.act.shape
    weight = f32(alpha / size)
    for i in range(size):
        for j in range(n_actions):
            a, log_std = m.act[i, j], head[i, n_actions + j]
            head_grad[i, j] = u_grad = m.critics.act_grad[i, j] * (f32(1) - a * a) + f32(2) * weight * a
            free = MIN_LOG_STD < log_std < MAX_LOG_STD
            head_grad[i, n_actions + j] = u_grad * exp(log_std) * noise[i, j] - weight if free else f32(0)


@jit
def update_sac(
    m: ActorCritic,
    dual: Dual,
    target_entropy: float,
    batch: Transitions,
    noise: np.ndarray,
    n_updates: np.ndarray,
    stats: np.ndarray,
) -> None:
    """An update for each row of `stats`, with `noise` [N, 2, B, A]. It stops at a NaN or infinite loss."""
    actor, critics = m.actor, m.critics
    for n in range(len(stats)):
        obs, alpha = batch.obs[n], exp(dual.log_value[0])

        # 1. The target.
        forward(actor, batch.obs_next[n])
        _sample(actor.output[0], noise[n, 0], m.act, m.log_prob)
        set_td_target(critics, batch, n, m.act, m.log_prob, alpha)

        # 2. The critics.
        stats[n, 0], stats[n, 1] = batch.rew[n].mean(), critic_gradient(critics, obs, batch.act[n])
        stats[n, 2] = critics.online.output[0].mean()
        if not is_finite(stats[n, 1]):
            return
        adam_step(m.critic_adam, critics.online.weights, critics.online.grads)

        # 3. The actor.
        forward(actor, obs)
        _sample(actor.output[0], noise[n, 1], m.act, m.log_prob)
        entropy = -m.log_prob.mean()
        stats[n, 3] = action_gradient(critics, obs, m.act) - alpha * entropy
        if not is_finite(stats[n, 3]):
            return
        _sample_backward(m, noise[n, 1], alpha)
        backward(actor, obs)
        adam_step(m.actor_adam, actor.weights, actor.grads)

        # 4. α.
        stats[n, 4], stats[n, 5] = entropy, alpha
        dual_step(dual, entropy - target_entropy)

        # 5. The target networks.
        n_updates[0] += 1
        if n_updates[0] % m.target_interval == 0:
            soft_update(critics.target.weights, critics.online.weights, m.tau)


@jit
def _squash(head: np.ndarray, act: np.ndarray) -> None:
    """tanh of the means, which are the first A columns of `head`."""
    for i in range(len(act)):
        for j in range(act.shape[1]):
            act[i, j] = tanh(head[i, j])


@jit
def update_ddpg(
    m: ActorCritic, actor_target: Mlp, batch: Transitions, n_updates: np.ndarray, stats: np.ndarray
) -> None:
    """As `update_sac`."""
    actor, critics = m.actor, m.critics
    for n in range(len(stats)):
        obs = batch.obs[n]

        # 1. The target.
        forward(actor_target, batch.obs_next[n])
        _squash(actor_target.output[0], m.act)
        set_td_target(critics, batch, n, m.act, m.log_prob, f32(0))

        # 2. The critics.
        stats[n, 0], stats[n, 1] = batch.rew[n].mean(), critic_gradient(critics, obs, batch.act[n])
        stats[n, 2] = critics.online.output[0].mean()
        if not is_finite(stats[n, 1]):
            return
        adam_step(m.critic_adam, critics.online.weights, critics.online.grads)

        # 3. The actor.
        forward(actor, obs)
        _squash(actor.output[0], m.act)
        stats[n, 3] = action_gradient(critics, obs, m.act)
        if not is_finite(stats[n, 3]):
            return
        for i in range(len(obs)):
            for j in range(m.act.shape[1]):
                actor.output_grad[0, i, j] = critics.act_grad[i, j] * (f32(1) - m.act[i, j] * m.act[i, j])
        backward(actor, obs)
        adam_step(m.actor_adam, actor.weights, actor.grads)

        # 4. The target networks.
        n_updates[0] += 1
        if n_updates[0] % m.target_interval == 0:
            soft_update(critics.target.weights, critics.online.weights, m.tau)
            soft_update(actor_target.weights, actor.weights, m.tau)
