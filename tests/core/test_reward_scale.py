"""The automatic scale of rewards, and the learners whose values are in its unit."""

import numpy as np
import pytest
import torch
from torch import nn

from tests import host_training
from tests.skills.cases import new_skill_sac
from tests.tasks import Line
from tests.tdmpc.cases import new_skill_tdmpc, new_tdmpc
from tianshou_ext.nn.normalizers import RewardScaler


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_scaled_rewards_do_not_depend_on_their_unit(unit):
    scaler = RewardScaler(None, peak=10.0)
    for replay in ([0, 0], [0, 0, -2], [0.01, -2], [1]):
        assert scaler.update(unit * np.array(replay)) == 1
    assert scaler(unit * torch.tensor([1.0, -2.0])).tolist() == pytest.approx([5, -10])


def test_one_outlier_costs_a_factor_of_ten_and_a_second_such_reward_sets_the_scale():
    scaler, rewards = RewardScaler(None, peak=10.0), torch.tensor([1.0, -1e6])
    scaler.update(np.ones(5))
    for factor in (0.1, 1):  # the same transition, seen again, is not a second one
        assert scaler.update(np.array([1, 1, -1e6])) == pytest.approx(factor)
        assert scaler(rewards).tolist() == pytest.approx([1, -100])
    assert scaler.update(np.array([1, 1e6, -1e6])) == pytest.approx(1e-5)
    assert scaler(rewards).tolist() == pytest.approx([1e-5, -10])


class OwnCritic(nn.Linear):
    def forward(self, obs, skill):
        return super().forward(torch.cat([obs, skill], -1)).T


def predictions(policy, batch):
    """All that is in the unit of scaled rewards, in that of the environment's."""
    obs, act = policy.observations(batch.obs), policy.tensor(batch.act)
    if hasattr(policy, "model"):
        inputs = torch.cat([policy.model.encoder(obs), act], -1)
        found = [head(inputs) for head in (policy.model.reward, policy.model.critics, policy.critics_target)]
    else:
        found = [critic(obs, act) for critic in (policy.critic, policy.critic_target)]
    found += [torch.tensor(policy.alpha.value)] if hasattr(policy, "alpha") else []
    return [x.detach() / policy.reward_scaler.scale for x in found]


@pytest.mark.parametrize(
    ("new", "factor"),
    [
        (new_skill_sac, 0.01),
        (new_tdmpc, 0.01),
        (lambda: new_skill_tdmpc(min_alpha=0.0), 0.01),
        (lambda: new_skill_sac(critic=OwnCritic(4, 2)), 1),
    ],
    ids=["skill SAC", "TD-MPC", "skill TD-MPC", "own critic"],
)
def test_predictions_and_alpha_hold_when_the_goal_is_first_found(new, factor):
    policy = new()
    collector = host_training.collector_for(policy, Line, count=1)
    collector.collect(n_step=20)
    buffer = collector.buffer
    buffer.rew[:20], (batch, rows) = 0.01, buffer.sample(0)
    for _ in range(3):
        policy.learn(policy.process_fn(buffer[rows], buffer, rows))
    before, scale = predictions(policy, batch), policy.reward_scaler.scale
    for found in (1, 2):
        buffer.rew[:found] = 1
        policy.process_fn(buffer[rows], buffer, rows)
        scaled = policy.reward_scaler(torch.ones(1))
        assert scaled.item() == pytest.approx(policy.reward_scaler.scale)
        torch.testing.assert_close(predictions(policy, batch), before, rtol=1e-3, atol=1e-8)
    assert policy.reward_scaler.scale == pytest.approx(factor * scale)


def test_a_fixed_alpha_keeps_its_value():
    policy = new_skill_sac(alpha=0.3, tune_alpha=False)
    for rewards in ([0.01, 0.01], [1.0, 1.0]):
        policy.fit_reward_scale(np.array(rewards))
    assert (policy.reward_scaler.scale, policy.alpha.value) == pytest.approx((10, 0.3))
