"""ICVF against its oracle."""

import copy
from functools import partial

import numpy as np
import torch
from torch import nn

import tianshou_ext as ext
from tests import oracles
from tests.icvf.oracle import ICVF
from tests.oracles import OBSERVATIONS, assert_close, check, each_case, scrambled

SMALL = {"width": [9, 6]}


def new_pair(options, known):
    options = copy.deepcopy(options)
    if "encoder" in options:
        options["encoder"].reset_parameters()  # under the test's seed
    episodes = [oracles.random_observations(OBSERVATIONS, length) for length in (14, 8)]
    policy = scrambled(ext.ICVFPolicy(observation_space=OBSERVATIONS, **options), gradient=0.3)
    oracle = ICVF(policy, episodes, **known)
    return policy, oracle, policy.process_buffer(ext.load_episodes([{"obs": obs} for obs in episodes]))


def compare_updates(options, known):
    policy, oracle, goals = new_pair(options, known)
    for _ in range(3):
        batch, rows = goals.sample(24)
        batch = policy.process_fn(batch, goals, rows)
        oracles.assert_same_update(
            policy, oracle, partial(policy.learn, batch), partial(oracle.update, batch)
        )


@each_case(
    {},
    {"normalize_obs": False},
    {"encoder": nn.Linear(4, 5)},
    {"network_type": "monolithic"},
    {"width": 7, "depth": 3},
    {"activation": "gelu"},
    {"norm": "none"},
    {"members": 3},
    {"p_same_goal": 0.2, "goal_reward": 2.5},
    {"reward_shift": -0.3},
    {"reward_shift": -0.3, "gamma": 0.7, "terminal": False},
    {"gamma": 0.6},
    {"expectile": 0.7},
    {"no_intent": True},
    {"clip_values": False},
    {"tau": 0.3},
    {"tau": 1.0, "target_interval": 2},
    {"lr": 1e-3},
    {"adam_eps": 1e-1},
)
def test_updates(options):
    check(compare_updates, options, SMALL)


def compare_samples(options, known):
    _, oracle, goals = new_pair(options, known)
    batch, order = goals.sample(100_000)[0], oracle.rows[:, 0].argsort()
    state, state_next, outcome, intent = (
        order[oracle.rows[order, 0].searchsorted(obs[:, 0])]
        for obs in (batch.obs, batch.obs_next, batch.outcome, batch.intent)
    )
    assert (state_next == np.array([oracle.next_row(row) for row in range(len(order))])[state]).all()
    probabilities = oracle.probabilities()
    counts = np.zeros_like(probabilities)
    np.add.at(counts, (state, outcome, intent), 1)
    for summed in ((), 1, 2):
        oracles.assert_drawn_from(counts.sum(summed), probabilities.sum(summed))


@each_case(
    {},
    {"stride": 1},
    {"stride": 3},
    {"p_current": 0.25, "p_future": 0.6, "p_random": 0.15},
    {"p_same_goal": 0.3},
    {"final_observations": False},
)
def test_samples(options):
    check(compare_samples, options, SMALL)


@torch.no_grad()
def compare_queries(options, known):
    policy, oracle, _ = new_pair(options, known)
    obs, goals = (oracles.random_observations(OBSERVATIONS, 7) for _ in range(2))
    value, (never, at_goal) = oracle.values(obs, goals, goals).mean(0), oracle.value_range
    closeness = (value - never) / (at_goal - never)
    distance = oracle.stride * closeness.clamp(1e-6, 1).log() / np.log(oracle.options.gamma)
    assert_close(policy.value(obs, goals), value, "value")
    assert_close(policy.value(obs, goals[3])[3], value[3], "value of one goal")
    assert_close(policy.closeness(obs, goals), closeness, "closeness")
    assert_close(policy.distance(obs, goals), distance, "distance")
    assert_close(policy.features(obs), torch.cat(oracle.features(obs), -1), "features")
    assert_close(policy.features(obs, member=1), oracle.features(obs)[1], "features of one member")


@each_case(
    {},
    {"encoder": nn.Linear(4, 5)},
    {"no_intent": True},
    {"gamma": 0.8, "goal_reward": 2.5, "stride": 3},
)
def test_values_distances_and_features(options):
    check(compare_queries, options, SMALL)
