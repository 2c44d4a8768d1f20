"""The policy's own `learn` and sampler, with a lookup table in place of the network."""

import gymnasium as gym
import numpy as np
import pytest
from tianshou.data import Batch
from torch import nn

from tests.vectors import cases
from tianshou_ext import Episode, ICVFPolicy
from tianshou_ext.algorithms.icvf import losses
from tianshou_ext.algorithms.icvf.config import ICVFConfig
from tianshou_ext.algorithms.icvf.sampler import GoalBuffer

pytestmark = pytest.mark.reference
FLOAT32 = {"rtol": 1e-4, "atol": 1e-4}
BATCH_KEYS = {
    "observations": "obs",
    "next_observations": "obs_next",
    "goals": "outcome",
    "desired_goals": "intent",
    "rewards": "outcome_rew",
    "masks": "outcome_mask",
    "desired_rewards": "intent_rew",
    "desired_masks": "intent_mask",
}
DIAGNOSTICS = {
    "value_loss": "loss",
    "v_gz": "value",
    "v_gz max": "value_max",
    "v_gz min": "value_min",
    "q_gz max": "target_max",
    "v_zz": "intent_value",
    "adv mean": "advantage",
    "adv max": "advantage_max",
    "adv min": "advantage_min",
    "abs adv mean": "advantage_size",
    "accept prob": "accepted",
    "reward mean": "reward",
    "mask mean": "mask",
    "value_loss1": "error_away",
    "value_loss2": "error_at_outcome",
}


class Table(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values = nn.Parameter(values.detach().float())

    def forward(self, *states):
        s, g, z = (state[:, 0].long() for state in states)
        return self.values[:, s, g, z]


def policy_and_batch(case, table, **options):
    shared = {"expectile": case.expectile, "no_intent": case.no_intent, "clip_values": False}
    space = gym.spaces.Box(0, 99, ())
    policy = ICVFPolicy(
        observation_space=space, network=Table(table), gamma=case.discount, **shared, **options
    )
    return policy, Batch({ours: np.array(case.inputs[theirs]) for theirs, ours in BATCH_KEYS.items()})


@cases("icvf", "loss", min_q=True)
def test_one_update(case):
    policy, batch = policy_and_batch(case, case.online_table, backend="torch")  # which leaves the gradient
    policy.target["value"].values.copy_(case.target_table.detach())
    stats = policy.learn(batch)
    case.check(loss=stats.loss, grad_online_table=policy.online["value"].values.grad, **FLOAT32)
    for theirs, expected in case.expected["info"].items():
        assert getattr(stats, DIAGNOSTICS[theirs]) == pytest.approx(expected, rel=1e-4, abs=1e-4), theirs
    assert list(batch.intent) == case.inputs["desired_goals"]


@cases("icvf", "loss", min_q=True)
def test_formulas(case):
    values = losses.TargetValues(case.target_next_g_z, case.target_next_z_z, case.target_s_z_z)
    target = losses.td_target(values, case.rewards, case.masks, case.discount)
    advantage = losses.advantage(values, case.desired_rewards, case.desired_masks, case.discount)
    advantage = advantage * (not case.no_intent)
    loss = losses.expectile_loss(case.v_s_g_z, target, advantage, case.expectile)
    loss.backward()
    case.check(
        loss=loss,
        advantage=advantage,
        td_error=target - case.v_s_g_z,
        grad_v_s_g_z=case.v_s_g_z.grad,
        atol=1e-6,
    )


@cases("icvf", "update")
def test_updates_and_targets(case):
    rate = case.target_update_rate
    options = {"tau": 1.0, "target_interval": int(1 / rate)} if case.periodic_target_update else {"tau": rate}
    policy, batch = policy_and_batch(
        case, case.initial_table, lr=case.learning_rate, adam_eps=case.adam_eps, **options
    )
    online, target = policy.online["value"].values, policy.target["value"].values
    trace = [
        (policy.learn(batch).loss, online.sum().item(), target.sum().item()) for _ in range(case.n_updates)
    ]
    seen, online_sum, target_sum = zip(*trace, strict=True)
    case.check(
        losses=seen,
        online_sum=online_sum,
        target_sum=target_sum,
        online_table=online,
        target_table=target,
        **FLOAT32,
    )


@cases("icvf", "sampler", intent_sametraj=False, max_distance=None)
def test_sampler(case):
    given, draws = case.inputs, 400_000
    config = ICVFConfig(
        stride=1,
        final_observations=False,
        p_current=case.p_currgoal,
        p_future=case.p_trajgoal,
        p_random=case.p_randomgoal,
        p_same_goal=case.p_samegoal,
        **{name: given[name] for name in ("reward_shift", "terminal")},
        goal_reward=given["reward_scale"],
    )
    ends = np.cumsum(given["episode_lengths"])  # each observation is the number of its transition
    episodes = [
        Episode(np.arange(end - n, end + 1)) for n, end in zip(given["episode_lengths"], ends, strict=True)
    ]
    buffer = GoalBuffer(episodes, config)
    anchors = [np.full(draws, buffer.states[index]) for index in given["indices"]]
    batches = [buffer.transitions(rows, *buffer.sample_goals(rows)) for rows in anchors]
    case.check(
        p_goal=np.array([np.bincount(batch.outcome, minlength=ends[-1]) / draws for batch in batches]),
        p_intent=np.array([np.bincount(batch.intent, minlength=ends[-1]) / draws for batch in batches]),
        p_goal_equals_intent=[np.mean(batch.outcome == batch.intent) for batch in batches],
        mean_mask=[batch.outcome_mask.mean() for batch in batches],
        mean_desired_mask=[batch.intent_mask.mean() for batch in batches],
        atol=0.006,
    )
    case.check(
        mean_reward=[batch.outcome_rew.mean() for batch in batches],
        mean_desired_reward=[batch.intent_rew.mean() for batch in batches],
        atol=0.006 * case.reward_scale,
    )
