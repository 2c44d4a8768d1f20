"""SimNorm, two-hot heads and the running scale are TD-MPC2's, and the product computes none of them."""

import pytest
import torch

from tests.vectors import cases
from tianshou_ext.algorithms.tdmpc import losses
from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.mixture import Mixture

pytestmark = pytest.mark.reference


@cases("tdmpc", "mppi_refit")
def test_refit(case):
    options = {name: case.inputs[name] for name in ("temperature", "momentum", "min_std", "max_std")}
    fit = losses.refit(
        case.actions[:, None], case.values[None], case.mean[:, None], elites=case.num_elites, **options
    )
    assert torch.equal(fit.elites[:, 0], case.actions[:, case.expected["elite_indices"]])
    case.check(elite_weights=fit.weights[0], mean=fit.mean[:, 0], std=fit.std[:, 0])


@cases("tdmpc", "trajectory_value")
def test_trajectory_value(case):
    case.check(value=losses.trajectory_value(case.rewards, torch.stack([case.q1, case.q2]), case.discount))


@cases("tdmpc", "trajectory_value_terminating")
def test_trajectory_value_with_endings(case):
    case.check(
        value=losses.trajectory_value(case.rewards, case.q[None], case.discount, case.termination_prob)
    )


@cases("tdmpc", "td_target")
def test_td_target(case):
    case.check(td_target=losses.td_target(case.reward, case.terminated, case.q_next[None], case.discount))


@cases("tdmpc", "model_loss", rho=0.5, consistency_coef=2, reward_coef=0.5, value_coef=0.1)
def test_model_loss(case):
    valid = torch.ones_like(case.reward)
    target = losses.td_target(
        case.reward, 1 - valid, torch.stack([case.q1_next, case.q2_next]), case.discount
    )
    loss = losses.model_loss(
        case.z_pred - case.z_target,
        case.reward_pred - case.reward,
        torch.stack([case.q1_pred, case.q2_pred]) - target,
        losses.step_weights(valid),
    )
    mean = (case.weights * loss.total).mean()
    (mean / len(valid)).backward()
    gradients = {
        f"grad_{name}_pred": getattr(case, f"{name}_pred").grad for name in ("z", "reward", "q1", "q2")
    }
    case.check(td_target=target, loss=mean, **loss._asdict(), **gradients)


@cases("tdmpc", "prior_kl")
def test_prior_kl(case):
    actor, prior = (
        Gaussian(case.actor_mean, case.actor_std.log()),
        Mixture.from_head(torch.cat([case.prior_mean, case.prior_std.log()], -1), case.prior_mean.shape[-1]),
    )
    case.check(kl=losses.squashed_kl(actor, prior, case.noise, case.scale), atol=1e-4)
