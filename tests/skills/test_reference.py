import math
from functools import partial

import pytest
import torch

from tests.skills.cases import new_skill_sac
from tests.vectors import cases
from tianshou_ext.algorithms.skills import losses
from tianshou_ext.nn.dual import DualVariable
from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.mixture import Mixture
from tianshou_ext.nn.normalizers import RewardScaler
from tianshou_ext.nn.optim import adam

pytestmark = pytest.mark.reference
TIGHT = {"rtol": 1e-7, "atol": 1e-9}


def head(mean, log_std):
    return Gaussian.from_head(torch.cat([mean, log_std], -1))


def alone(mean, log_std):
    """A mixture of one Gaussian."""
    return Mixture.from_head(torch.cat([mean, log_std], -1), mean.shape[-1])


def divergence(q, p, limit, noise=None):
    return q.kl(p, None if noise is None else noise[:, None]).clamp(-limit, limit)


@cases("skills", "gaussian")
def test_gaussian(case):
    q, p = head(case.q_mu, case.q_log_std), head(case.p_mu, case.p_log_std)
    kl, nll = q.kl(p), q.nll(case.x)
    case.check(kl=kl, kl_sum=kl.sum(-1), nll=nll, nll_sum=nll.sum(-1), **TIGHT)


@cases("skills", "skill_loss", rec_weight=1.0)
def test_skill_loss(case):
    q, p = head(case.q_mu, case.q_log_std), alone(case.prior_mu, case.prior_log_std)
    z = q.sample(case.noise)
    loss = losses.skill_loss(
        case.reconstruction, case.actions, q, z, p, beta=case.beta, prior_loss=case.prior_loss
    )
    loss.total.backward()
    inputs = ("q_mu", "q_log_std", "prior_mu", "prior_log_std", "reconstruction")
    gradients = {f"grad_{name}": getattr(case, name).grad for name in inputs}
    case.check(
        z=z, rec=loss.reconstruction, kl=loss.kl, prior=loss.prior, total=loss.total, **gradients, **TIGHT
    )


@cases("skills", "squash")
def test_squash(case):
    gaussian = head(case.mu, case.log_std)
    sample = gaussian.sample(case.noise)
    action, log_prob = gaussian.squash(sample, case.max_range)
    case.check(pre_tanh=sample, action=action, log_prob=log_prob, **TIGHT)


@cases("skills", "divergence")
def test_divergence(case):
    pi, prior = alone(case.pi_mu, case.pi_log_std), alone(case.prior_mu, case.prior_log_std)
    estimate = divergence(pi, prior, case.max_divergence, case.noise)
    estimate.sum().backward()
    case.check(
        analytic=divergence(pi, prior, case.max_divergence),
        monte_carlo=estimate,
        analytic_reverse=divergence(prior, pi, case.max_divergence),
        monte_carlo_reverse=divergence(prior, pi, case.max_divergence, case.noise),
        grad_pi_mu=case.pi_mu.grad,
        grad_pi_log_std=case.pi_log_std.grad,
        **TIGHT,
    )


@cases("skills", "prior_sac", clip_q_target=False)
def test_prior_sac(case):
    dual = DualVariable(math.exp(case.log_alpha), partial(adam, lr=0.1), case.alpha_min or 0.0)
    alpha_loss = dual.loss(case.kl.mean(), case.target_divergence)
    rew, q_next = (
        RewardScaler(case.reward_scale, 10)(case.reward.detach()),
        torch.stack([case.q1_next, case.q2_next]),
    )
    target = losses.q_target(rew, case.done, q_next, case.kl_next, dual.value, case.gamma)
    first, second = losses.critic_losses(torch.stack([case.q1, case.q2]), target)
    actor = losses.actor_loss(torch.stack([case.q1_pi, case.q2_pi]), case.kl, dual.value)
    got = {"alpha": dual.value, "alpha_loss": alpha_loss, "q_target": target, "actor_loss": actor}
    if "grad_log_alpha" in case.expected:
        got["grad_log_alpha"] = torch.autograd.grad(alpha_loss, dual.log_value)[0]
    case.check(**got, critic_loss_1=first, critic_loss_2=second, rtol=1e-5, atol=1e-5)  # log α is float32


@cases("skills", "schedule", delay=0)
def test_target_schedule(case):
    given = case.inputs
    policy = new_skill_sac(
        target_kl=given.get("value", given.get("initial")),
        final_target_kl=given.get("final"),
        target_kl_updates=given.get("duration", 0),
    )
    values = []
    for step in given["steps"]:
        policy.n_updates.fill_(step)
        values.append(policy.target_kl)
    case.check(values=values, **TIGHT)
