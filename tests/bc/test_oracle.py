"""The clone against its oracle."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Discrete

import tianshou_ext as ext
from tests import oracles
from tests.bc.oracle import BC, HALF_RANGE, MIDDLE
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled

SMALL = {"width": 9}


def random_episode(length, discrete=False):
    """Three columns drift and one is faint white noise. The first action follows column 1."""
    obs = np.float32(
        np.cumsum(np.random.randn(length + 1, 4), 0) * [1, 0.1, 2, 0] + [3, np.random.uniform(0, 2), 0, 1]
    )
    obs[:, 3] += 0.01 * np.random.randn(length + 1)
    act = np.float32(MIDDLE + HALF_RANGE * np.random.uniform(-1, 1, (length, 3)) * [0, 1, 0.2])
    act[:, 0] = (obs[:-1, 1] + 0.2 + 0.05 * np.random.randn(length)).clip(-1, 3)
    return ext.Episode(obs, np.random.randint(5, 8, length) if discrete else act)


def new_pair(options, known, discrete=False):
    episodes = [random_episode(length, discrete) for length in (9, 1, 7, 10, 5, 7)]  # an odd count of rows
    action_space = Discrete(3, start=5) if discrete else ACTIONS
    policy = ext.BCPolicy(observation_space=OBSERVATIONS, action_space=action_space, **options)
    chunks = policy.process_buffer(ext.Episodes(episodes))
    return policy, BC(scrambled(policy), episodes, discrete, **known), chunks


def compare(options, known, discrete=False, dropout=0):
    policy, oracle, chunks = new_pair(options, known, discrete)
    policy.findings, oracle.dropout = replace(policy.findings, dropout=dropout), dropout
    for _ in range(3):
        batch, rows = chunks.sample(24)
        batch = policy.process_fn(batch, chunks, rows)
        oracles.assert_same_update(
            policy, oracle, partial(policy.learn, batch), partial(oracle.update, rows), 1e-4
        )
    observations = random_episode(7).obs
    observations[1:, 2] *= 40  # some beyond the clip
    for deterministic in (True,) if discrete and "head" in options else (True, False):
        agent = ext.Agent(policy, deterministic)
        ours, plain = oracles.same_noise(
            lambda agent=agent: np.array([agent.act(obs) for obs in observations]),
            partial(oracle.act, observations, deterministic),
        )
        assert_close(ours, plain, "actions")


@each_case(
    {},
    {"head": "regression"},
    {"head": "regression", "temperature": 0.3},
    {"temperature": 0.3},
    {"chunk_size": 3},
    {"position_targets": []},
    {"position_targets": [-1, 3, -1]},
    {"input_noise": 0.3},
    {"depth": 1},
    {"lr": 0.02},
)
def test_updates_and_actions(options):
    check(compare, options, SMALL)


@each_case({}, {"head": "regression"})
def test_discrete_updates_and_actions(options):
    check(partial(compare, discrete=True), options, SMALL)


def test_dropout_thins_the_regression_in_training_alone():
    compare(options := SMALL | {"head": "regression"}, options, dropout=0.3)


def test_steps_are_sampled_uniformly():
    _, oracle, chunks = new_pair(SMALL, SMALL)
    counts = np.bincount(chunks.sample(20_000)[1])
    oracles.assert_drawn_from(counts, np.full(len(oracle.steps), 1 / len(oracle.steps)))


@torch.no_grad()
def test_discrete_actions_are_sampled_from_the_softmax():
    policy, oracle, _ = new_pair(options := SMALL | {"head": "regression"}, options, discrete=True)
    obs = random_episode(1).obs[:1]
    counts = np.bincount(policy.select_action(obs.repeat(20_000, 0), None, deterministic=False)[0][:, 0])
    logits = oracle.regress(*oracle.heads, oracle.scaling.features(obs))[0, 0]
    oracles.assert_drawn_from(counts, logits.softmax(0).numpy())
