"""Whole policies under both back ends, for any sizes and options."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.cases import same, weights
from tests.tape import pairs
from tianshou_ext.tape.loops import has_bfloat16

few = settings(max_examples=3, report_multiple_bugs=False)
batch_sizes = st.integers(1, 24)


def options(**optional):
    """Any sizes, with any of the `optional` options, each of which is a list of its values."""
    sizes = {"n_obs": (1, 20), "n_actions": (1, 5), "width": (4, 40), "depth": (1, 3)}
    return st.fixed_dictionaries(
        {name: st.integers(*bounds) for name, bounds in sizes.items()},
        optional={name: st.sampled_from(values) for name, values in optional.items()},
    )


def with_options(**optional):
    """Property-based, and also with none of the options and with the first value of all."""

    def decorate(test):
        every = {name: values[0] for name, values in optional.items()}
        for chosen in ({}, every):
            test = example(9, {"width": 12} | chosen)(test)
        return few(given(batch_sizes, options(**optional))(test))

    return decorate


ACTOR_CRITIC = {
    "norm": ["layer"],
    "normalize_obs": [False],
    "reward_scale": [2.5],
    "gamma": [0.6],
    "final_gamma": [0.9],
    "tau": [0.3, 1.0],
    "target_interval": [3],
    "weight_decay": [0.1],
    "actor_lr": [4e-3],
    "critic_lr": [3e-3],
    "critics": [{"count": 2, "loss": "huber", "min_target": -1.0, "max_target": 1.5}, {"count": 1}],
}


def scheduled(chosen, **duration):
    return chosen | duration if any(name.startswith("final_") for name in chosen) else chosen


@with_options(
    **ACTOR_CRITIC, alpha=[0.7], target_entropy=[0.3], alpha_lr=[0.05], max_alpha=[0.8], min_alpha=[0.15]
)
def test_sac(batch_size, chosen):
    pairs.assert_same_updates(pairs.sac, batch_size, scheduled(chosen, gamma_updates=4))


@with_options(**ACTOR_CRITIC)
def test_ddpg(batch_size, chosen):
    pairs.assert_same_updates(pairs.ddpg, batch_size, scheduled(chosen, gamma_updates=4))


@with_options(
    norm=["none"],
    reward_scale=[3.0],
    gamma=[0.7],
    alpha=[0.5],
    alpha_lr=[0.05],
    min_alpha=[0.04],
    final_target_kl=[5.0],
    tau=[0.3],
)
def test_skill_sac(batch_size, chosen):
    pairs.assert_same_updates(pairs.skill_sac, batch_size, scheduled(chosen, target_kl_updates=4))


@with_options(n_subtasks=[3], composition=["linear"], value_network=[True], optimizer=["amsgrad"])
def test_hiu_sac(batch_size, chosen):
    pairs.assert_same_updates(pairs.hiu_sac, batch_size, chosen)


@pytest.mark.parametrize("new", [pairs.sac, pairs.skill_sac])
def test_a_fixed_alpha(new):
    pairs.assert_same_updates(new, 8, {"width": 8, "alpha": 0.4, "tune_alpha": False})


@pytest.mark.parametrize(("new", "layer"), [(pairs.sac, "network.4"), (pairs.skill_sac, "1.6")])
def test_standard_deviations_at_their_bounds(new, layer):
    def saturated(**chosen):
        policy, buffer = new(**chosen)
        policy.actor.get_submodule(layer).bias.data[3:6] += torch.tensor([2.0, -7.0, -10.0])
        return policy, buffer

    pairs.assert_same_updates(saturated, 16, {"width": 8, "n_actions": 3})


ALL = [pairs.sac, pairs.ddpg, pairs.skill_sac]


@pytest.mark.parametrize("new", ALL)
def test_many_updates_in_one_call_are_the_same_as_one_by_one(new):
    policy, buffer = new(width=8)
    (together, _), (alone, _) = twins = [next(pairs.twins(policy, buffer)) for _ in range(2)]
    stats, singly = oracles.same_noise(
        lambda: together.update_many(twins[0][1], 8, 45),
        lambda: [pairs.update(*twins[1]) for _ in range(45)],
    )
    for name, value in together.state_dict().items():
        assert torch.equal(value, alone.state_dict()[name]), name
    for name, mean in stats.get_loss_stats_dict().items():
        assert mean == pytest.approx(np.mean([one[name] for one in singly if name in one]), 1e-3), name


@pytest.mark.parametrize("new", ALL)
@pytest.mark.parametrize(("training", "deterministic"), [(True, None), (False, None), (False, False)])
def test_acting(new, training, deterministic):
    policy, buffer = new(width=8)
    for n_envs in (1, 300):  # before the first update, and after it
        twin = pairs.assert_same_actions(policy, n_envs, training, deterministic)
        pairs.update(policy, buffer)
    assert twin.acting_tape.obstacle == ""


def test_ddpg_acts_with_its_target():
    pairs.assert_same_actions(pairs.ddpg(evaluate_target=True)[0], 3, training=False)


def test_decoding_skills():
    assert pairs.assert_same_actions(pairs.skills(width=8), 4, training=False).acting_tape.obstacle == ""


@pytest.mark.parametrize("over_skills", [False, True])
def test_planning(over_skills):
    if over_skills:
        policy = ext.TDMPCPriorPolicy(skills=pairs.skills(width=8), width=16)
    else:
        policy = ext.TDMPCPolicy(**pairs.spaces(3, 2), width=16, schedule=0)
    oracles.set_state(oracles.scrambled(policy), n_updates=1, seen_ending=True)
    assert pairs.assert_same_actions(policy, 3, training=False, deterministic=True).acting_tape.obstacle == ""


def wide_sac():
    return ext.SACPolicy(**pairs.spaces(3, 2), width=256), 256


def mixed_tdmpc():
    return ext.TDMPCPolicy(**pairs.spaces(3, 2), width=32, mixed_precision=True, head_gain=1.0), 32


@pytest.mark.parametrize("new", [wide_sac, mixed_tdmpc])
def test_updates_in_bfloat16_are_close_and_a_copy_goes_on_identically(new):
    (policy, batch_size), buffer = new(), pairs.replay(3, 2)
    pairs.update(policy, buffer, batch_size)  # the optimisers' first steps are torch's
    pairs.update(policy, buffer, batch_size)
    ours, copied, exact = (policy, buffer), *(copy.deepcopy((policy, buffer)) for _ in range(2))
    exact[0].tape.bfloat16_from, stats = None, []
    for twin in (ours, copied, exact):
        torch.manual_seed(0)
        stats.append([pairs.update(*twin, batch_size) for _ in range(2)][-1])
        assert twin[0].tape.obstacle == ""
    assert same(weights(policy), weights(copied[0]))
    assert same(weights(policy), weights(exact[0])) != has_bfloat16()
    assert stats[0] == pytest.approx(stats[2], rel=0.01, abs=1e-3)


def test_mixed_precision_plans_in_the_kernel():
    policy, obs = oracles.scrambled(mixed_tdmpc()[0]), Batch(obs=np.float32([[1, 2, 3]]))
    oracles.set_state(policy, n_updates=1)
    rounded = policy(obs, deterministic=True).act
    assert policy.acting_tape.obstacle == ""
    policy.acting_tape.bfloat16_from = None
    assert np.array_equal(rounded, policy(obs, deterministic=True).act) != has_bfloat16()
