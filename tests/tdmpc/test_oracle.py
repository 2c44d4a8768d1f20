"""TD-MPC, alone and over skills, against its oracle."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled, tensor
from tests.tdmpc.oracle import TDMPC, TDMPCPrior
from tianshou_ext.algorithms.tdmpc.pretraining import Pretraining

IMAGES = Box(0, 255, (21, 23, 3), np.uint8)
SMALL = {"latent_size": 5, "width": 10, "encoder_width": 7}


def alone(options, known):
    spaces = {"observation_space": OBSERVATIONS, "action_space": ACTIONS}
    exact = {"mixed_precision": False}  # or the planner's rounding would choose other elites
    policy = scrambled(ext.TDMPCPolicy(**spaces | exact | options))
    return policy, TDMPC(policy, **known)


def over_skills(options, known):
    skills = ext.SkillVAEPolicy(observation_space=OBSERVATIONS, action_space=ACTIONS, width=9, prior_depth=1)
    episode = ext.Episode(oracles.random_observations(OBSERVATIONS, 31), np.tile(ACTIONS.low, (30, 1)))
    skills.process_buffer(ext.load_episodes([episode]))
    quick = {"distill_updates": 2, "mixed_precision": False}
    policy = scrambled(ext.TDMPCPriorPolicy(skills=skills, **quick | options))
    return policy, TDMPCPrior(policy, **quick | known)


def compare_updates(new, options, known, largest_reward=-5.0):
    policy, oracle = new(options, known)
    steps = oracles.random_transitions(partial(oracles.random_observations, policy.observation_space))
    steps[9].rew = largest_reward
    oracles.assert_same_scaled_updates(policy, oracle, steps)


@each_case(
    {},
    {"normalize_obs": False},
    {"observation_space": IMAGES, "unroll_steps": 1},
    {"observation_space": IMAGES, "unroll_steps": 1, "image_shift": 3},
    {"activation": "elu"},
    {"activation": "elu", "reward_head_norm": "layer"},
    {"actor_std": 0.6},
    {"latent_model": "plain"},
    {"td_lambda": 0.0},
    {"td_lambda": 1.0},
    {"actor_steps": None},
    {"pre_tanh_penalty": 0.5},
    {"unroll_steps": 4},
    {"gamma": 0.6, "action_repeat": 3},
    {"gamma": 0.6},
    {"reward_scale": 60.0},  # errors pass their clamp
    {"reward_peak": 1.5},
    {"lr": 4e-3},
    {"adam_eps": 1e-2},
    {"tau": 0.3},
    {"target_interval": 3},
)
def test_updates(options):
    check(partial(compare_updates, alone), options, SMALL)


@each_case(
    {},
    {"normalize_obs": False},
    {"unroll_steps": 2},
    {"latent_model": "plain", "td_lambda": 0.0, "actor_steps": None, "pre_tanh_penalty": 0.5},
    {"skill_range": 0.8},
    {"learn_std": False},
    {"learn_std": False, "actor_std": 0.3, "skill_range": 2.0},
    {"learn_std": False, "skill_range": 20.0},  # some divergences pass their clamp
    {"distill_updates": 0},
    {"alpha": 0.15},
    {"tune_alpha": False},
    {"tune_alpha": False, "alpha": 0.0},
    {"alpha_lr": 0.2},
    {"target_kl": 50.0},
    {"target_kl": 50.0, "alpha_lr": 0.2, "min_alpha": 0.04},
    {"target_kl": 0.0, "alpha_lr": 0.2, "max_alpha": 0.06},
)
def test_updates_over_skills(options):
    check(partial(compare_updates, over_skills), options, SMALL)


@each_case({"novelty": 1.0})
def test_a_planner_over_skills_seeks_novelty_until_it_finds_something(options):
    def compare(options, known):
        steps = oracles.random_transitions(partial(oracles.random_observations, OBSERVATIONS))
        oracles.assert_same_searching_updates(*over_skills(options, known), steps, pay=-0.5)

    check(compare, options, SMALL)


def compare_pretraining(options, known):
    policy, oracle = over_skills(options, known)
    steps = oracles.random_transitions(partial(oracles.random_observations, OBSERVATIONS))
    pretraining, rows = Pretraining(policy, [Batch.stack(steps)]), np.arange(len(steps))
    loss, expected = (
        pretraining.loss(*pretraining.windows(rows)),
        oracle.pretraining_loss(steps, rows, pretraining.head),
    )
    assert_close(loss, expected, "loss")
    trained = ("model.encoder.", "model.dynamics.", "actor.")
    weights = {name: x for name, x in policy.named_parameters() if name.startswith(trained)}
    gradients = torch.autograd.grad(loss, list(weights.values()))
    plain = torch.autograd.grad(expected, [oracle.state[name] for name in weights])
    for name, ours, theirs in zip(weights, gradients, plain, strict=True):
        assert_close(ours, theirs, name)


@each_case({}, {"unroll_steps": 2})
def test_pretraining(options):
    check(compare_pretraining, options, SMALL)


def test_a_pretrained_planner_is_not_distilled_again():
    def pretrained(options, known):
        policy, oracle = over_skills(options, known)
        oracles.set_state(policy, is_pretrained=True)
        oracle.state["is_pretrained"] = torch.tensor(True)
        return policy, oracle

    compare_updates(pretrained, SMALL, SMALL)


@pytest.mark.parametrize("new", [alone, over_skills])
def test_an_outlier_is_bounded(new):
    compare_updates(new, SMALL, SMALL, largest_reward=-1e4)


@pytest.mark.parametrize("new", [alone, over_skills])
def test_mixed_precision_gives_the_same_losses_to_its_own_rounding(new):
    policy, oracle = new(SMALL | {"mixed_precision": True}, SMALL)
    policy.backend = "torch"
    steps = oracles.random_transitions(partial(oracles.random_observations, OBSERVATIONS))
    buffer, rows = oracles.buffer_of(steps), np.arange(len(steps))
    stats, expected = oracles.same_noise(
        lambda: policy.learn(policy.process_fn(buffer[rows], buffer, rows)),
        lambda: oracle.update(steps, rows, 1.0),
    )
    for name, value in expected.items():
        assert_close(getattr(stats, name), value, name, rtol=0.03, atol=0.01)
    assert abs(stats.consistency_loss / expected["consistency_loss"] - 1) > 1e-5


@pytest.mark.parametrize("gain", [0.0, 0.3])
def test_the_last_layers_of_the_reward_and_the_critics_start_at_head_gain(gain):
    policy = ext.TDMPCPolicy(observation_space=OBSERVATIONS, action_space=ACTIONS, head_gain=gain)
    oracle = TDMPC(policy)
    for network, members in (("model.reward", 1), ("model.critics", 2), ("critics_target", 2)):
        weights = oracle.state[f"{oracle.layers(network)[-1]}.weight"]
        assert_close(weights.reshape(members, -1).norm(dim=1), [gain] * members, network)


def compare_actions(new, options, known):
    """Before the first update and after it, in and out of training, across a reset and a longer horizon."""
    policy, oracle = new(options, known)
    state, plans = None, [None] * 3

    def change(**entries):
        oracles.set_state(policy, **entries)
        oracle.state |= {name: torch.as_tensor(value) for name, value in entries.items()}

    for step, training in enumerate([True, False, True, False, True, True, True]):
        if step == 2:
            change(n_updates=1, n_decisions=4991)
        if step == 4 and state is not None:
            state.empty_(1)  # as a collector does
            plans[1] = None
        obs = oracles.random_observations(OBSERVATIONS, 3)
        if step == 5 and oracle.options.plan_from == "actor":  # a wide search would tie at the bounds
            logits = oracle.termination_logit(oracle.dynamics(oracle.encode(tensor(obs)), torch.zeros(3, 3)))
            bias = "model.termination.2.bias"
            change(seen_ending=True, **{bias: (oracle.state[bias] - logits.median()).detach()})
        policy.is_within_training_step = training
        result, (act, plans) = oracles.same_noise(
            partial(policy, Batch(obs=obs), state), partial(oracle.act, tensor(obs), plans, training)
        )
        state = result.state
        assert_close(result.act, act, f"actions at step {step}")
        units = oracles.in_env_units(act) if new is alone else oracle.options.skill_range * act
        assert_close(policy.map_action(result.act), units, "units")
    oracles.assert_same_state(policy, oracle)


@each_case(
    {},
    {"act_with": "actor"},
    {"act_with": "actor", "deterministic_eval": True},
    {"plan_from": "actor"},
    {"plan_horizon": 5},
    {"gamma": 0.6},
    {"iterations": 1},
    {"samples": 30},
    {"actor_samples": 0},
    {"elites": 5},
    {"temperature": 4.0},
    {"momentum": 0.6},
    {"min_std": 0.9},
    {"schedule": 8000},
    {"exploration": 0.3},
    {"deterministic_eval": True},
)
def test_actions(options):
    check(partial(compare_actions, alone), options, SMALL)


@each_case(
    {},
    {"skill_range": 2.0},
    {"learn_std": False},
    {"prior_samples": 0},
    {"samples": 20},
    {"exploration": 0.7},
    {"act_with": "actor"},
    {"deterministic_eval": True},
)
def test_actions_over_skills(options):
    check(partial(compare_actions, over_skills), options, SMALL)
