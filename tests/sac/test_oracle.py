"""SAC, DDPG and their HIU forms against their oracles."""

import copy
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest
import torch
from tianshou.data import Batch
from torch import nn

import tianshou_ext as ext
from tests import oracles
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled, tensor
from tests.sac.oracle import DDPG, SAC, grouped

POLICIES = {SAC: (ext.SACPolicy, ext.HIUSACPolicy), DDPG: (ext.DDPGPolicy, ext.HIUDDPGPolicy)}
SMALL = {"width": 10}
TWO, THREE = {"n_subtasks": 2}, {"n_subtasks": 3}


def observations(count):
    """The first column barely moves, so that a floor on its standard deviation acts."""
    return oracles.random_observations(OBSERVATIONS, count) * np.float32([0.004, 1, 1, 1])


def new_pair(oracle_kind, options, known):
    plain, hiu = POLICIES[oracle_kind]
    kind = hiu if "n_subtasks" in options else plain
    options = copy.deepcopy(options)
    if "encoder" in options:
        options["encoder"].reset_parameters()  # under the test's seed
    policy = scrambled(kind(observation_space=OBSERVATIONS, action_space=ACTIONS, **grouped(options)))
    steps, count = oracles.random_transitions(observations), options.get("n_subtasks", 0)
    for step in steps:
        step.info = {"sub_reward": np.random.randn(count), "sub_terminated": np.random.rand(count) < 0.3}
    return policy, oracle_kind(policy, **known), steps


def compare_updates(oracle_kind, options, known):
    oracles.assert_same_replay_updates(*new_pair(oracle_kind, options, known))


SHARED_CASES = [
    {},
    {"normalize_obs": False},
    {"normalize_by_warmup": True},
    {"encoder": nn.Linear(4, 5)},
    {"reward_scale": 2.5},
    {"gamma": 0.6},
    {"gamma": 0.6, "final_gamma": 0.9, "gamma_updates": 2},
    {"depth": 3},
    {"norm": "layer"},
    {"critics.loss": "huber"},
    {"critics.min_target": 0.2},
    {"critics.max_target": 0.4},
    {"critics.max_target": 0.4, "critics.loss": "huber", "critics.residual": 0.3},
    {"tau": 0.3},
    {"tau": 1.0, "target_interval": 3},
    {"optimizer": "rmsprop"},
    {"critic_lr": 0.02, "optimizer": "amsgrad"},
    {"actor_lr": 4e-3},
    {"critic_lr": 4e-3},
    {"weight_decay": 0.1},
    {"penalties.pre_tanh": 0.3},
    TWO,
    THREE | {"reward_scale": [0.5, 3.0, 1.5, 2.0]},
    TWO | {"encoder": nn.Linear(4, 5), "norm": "layer", "subtasks.head_depth": 2},
    TWO | {"critics.residual": 0.3},
    TWO | {"penalties.pre_tanh": [0.3, 0.0, 0.8]},
    THREE | {"subtasks.mixing_penalty": 2.0},
    TWO | {"tau": 0.2, "target_interval": 2, "subtasks.tau": 0.5},
    TWO | {"tau": 0.2, "subtasks.target_interval": 3},
]


@each_case(
    *SHARED_CASES,
    {"critics.count": 1},
    {"value_network": True},
    {"value_network": True, "critic_lr": 4e-3, "critics.residual": 0.3},
    {"penalties.mean": 0.4},
    {"penalties.log_std": 0.7},
    {"alpha": 0.6},
    {"tune_alpha": False},
    {"tune_alpha": False, "alpha": 0.0},
    {"target_entropy": 1.9},
    {"alpha_lr": 0.1},
    {"alpha_lr": 0.1, "min_alpha": 0.17},
    {"alpha_lr": 0.1, "target_entropy": 2.05, "max_alpha": 0.21},
    {"action_prior": "normal"},
    TWO | {"composition": "linear"},
    TWO | {"critics.count": 1},
    TWO | {"subtasks.tau": 0.5, "value_network": True},
    TWO | {"penalties.mean": [0.4, 0.0, 0.9], "penalties.log_std": [0.0, 0.7, 0.2]},
    TWO | {"alpha": [0.1, 0.9, 0.4], "target_entropy": [1.9, -6.0, 0.5]},
)
def test_sac_updates(options):
    check(partial(compare_updates, SAC), options, SMALL)


@each_case(*SHARED_CASES, {"critics.count": 2}, TWO | {"critics.count": 2})
def test_ddpg_updates(options):
    check(partial(compare_updates, DDPG), options, SMALL)


@pytest.mark.parametrize("kind", [SAC, DDPG])
def test_the_oracle_knows_every_option_that_has_no_test_of_its_own(kind):
    paths = set()
    for name, value in asdict(new_pair(kind, SMALL | TWO, TWO)[0].config).items():
        paths |= {f"{name}.{inner}" for inner in value} if isinstance(value, dict) else {name}
    keys = {"obs_keys", "subtasks.reward_key", "subtasks.terminated_key"}
    assert paths - kind.defaults.keys() == keys | {"weight_init"}


def test_subtasks_without_terminations_of_their_own_take_the_environments():
    policy, oracle, steps = new_pair(DDPG, SMALL | TWO, SMALL | TWO)
    for step in steps:
        step.info.pop("sub_terminated")
    oracles.assert_same_replay_updates(policy, oracle, steps)


@pytest.mark.parametrize("init", ["torch", "xavier"])
def test_first_weights(init):
    """Uniform within ±1/√inputs, or for Xavier within ±√(6/(inputs + outputs)) and with no bias."""
    policy = ext.SACPolicy(observation_space=OBSERVATIONS, action_space=ACTIONS, weight_init=init)
    oracle = SAC(policy)
    for network in ("actor.network", "critics.main.heads", "critics_target.main.heads"):
        square = oracle.layers(network)[1]
        bound = 128**-0.5 if init == "torch" else (6 / 256) ** 0.5
        assert_close(oracle.state[f"{square}.weight"].abs().max(), bound, square, rtol=0.01)
        assert oracle.state[f"{square}.bias"].any() == (init == "torch")


def compare_actions(oracle_kind, options, known):
    """Before the first update and after it, in and out of training, and across a reset."""
    policy, oracle, steps = new_pair(oracle_kind, options, known)

    def compare(training, count):
        state, noise, playing = None, torch.zeros(4, 3), {}
        policy.is_within_training_step = training
        for step in range(count):
            if step == 2 and state is not None:
                state.empty_(1)  # as a collector does
                noise[1] = 0
                playing.pop(1, None)
            obs = observations(4)
            result, (act, noise) = oracles.same_noise(
                partial(policy, Batch(obs=obs), state),
                partial(oracle.act, tensor(obs), noise, playing, training),
            )
            state = result.state
            assert_close(result.act, act, "actions")
            assert_close(policy.map_action(result.act), oracles.in_env_units(act), "units")
        policy.is_within_training_step = False
        oracles.assert_same_state(policy, oracle)

    compare(training=True, count=1)
    compare(training=False, count=1)
    oracles.assert_same_replay_updates(policy, oracle, steps, oracles.BATCHES[:1])
    compare(training=True, count=4)
    compare(training=False, count=2)


SHARED_ACTING = [
    {},
    {"normalize_by_warmup": True},
    {"deterministic_eval": False},
    TWO,
    TWO | {"subtasks.acting": 0},
    TWO | {"subtasks.head_episodes": 0.0},
    THREE | {"subtasks.head_episodes": 1.0},
]


@each_case(*SHARED_ACTING, TWO | {"composition": "linear"})
def test_sac_actions(options):
    check(partial(compare_actions, SAC), options, SMALL)


@each_case(
    *SHARED_ACTING,
    {"evaluate_target": True},
    {"noise.theta": 0.6},
    {"noise.sigma": 0.8},
    {"noise.final_sigma": 0.05, "noise.anneal_steps": 10},
)
def test_ddpg_actions(options):
    check(partial(compare_actions, DDPG), options, SMALL)
