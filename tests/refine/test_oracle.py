"""The refiner against its oracle."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.bc.oracle import HALF_RANGE, MIDDLE, Scaling
from tests.bc.test_oracle import random_episode
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled
from tests.refine.oracle import Refiner

SMALL = {"width": 7, "gamma": 0.8, "critic_warmup": 1, "clone_interval": 3, "clone_updates": 2}


def rewarded(length, terminated):
    """One step in an episode pays much, so that the floor is sometimes the target and sometimes not."""
    rew = np.random.uniform(-1, 0.5, length)
    rew[np.random.randint(length)] += np.random.uniform(2, 9)
    return replace(random_episode(length), rew=rew, terminated=terminated)


def new_pair(options, known, sparse=False):
    demonstrations = [rewarded(length, length % 2 == 1) for length in (9, 1, 8, 12, 4, 7)]
    online = [
        rewarded(*ending)
        for ending in [(10, False), (3, True), (9, True), (2, False), (8, False), (3, False)]
    ]
    online[0].rew[-6:] = 3.0  # it is still being paid when its time is up
    for one in online if sparse else ():
        one.rew[:] = -0.5
        one.rew[-1] += 3 * one.terminated
    clone = ext.BCPolicy(observation_space=OBSERVATIONS, action_space=ACTIONS, width=9)
    clone.process_buffer(ext.Episodes(demonstrations))
    oracles.set_state(clone, n_updates=1, action_variance=[0.2, 0.5, 0.1])
    policy = ext.RefinePolicy(clone=clone, demonstrations=demonstrations, **options)
    scrambled(policy, gradient=0.003)
    if not options:  # so that the defaults' schedule reaches the editor
        oracles.set_state(policy, n_updates=998)
    steps = [
        Batch(
            obs=one.obs[t],
            act=(one.act[t] - MIDDLE) / HALF_RANGE,
            rew=one.rew[t],
            obs_next=one.obs[t + 1],
            terminated=t + 1 == one.n_steps and one.terminated,
            truncated=t + 1 == one.n_steps and not one.terminated and one is not online[-1],  # still running
        )
        for one in online
        for t in range(one.n_steps)
    ]
    oracle = Refiner(policy, Scaling(demonstrations, None), demonstrations, online[:-1], **known)
    return policy, oracle, oracles.buffer_of(steps)


def compare_updates(options, known, sparse=False):
    policy, oracle, buffer = new_pair(options, known, sparse)
    for _ in range(4):
        batch = policy.process_fn(Batch(), buffer, np.zeros(30))
        oracles.assert_same_update(
            policy, oracle, partial(policy.learn, batch), partial(oracle.update, 30), 1e-4
        )


@each_case(
    {},
    {"assume_success": True},
    {"gamma": 0.6},
    {"edit_size": 0.4},
    {"max_edit": 0.7},
    {"n_step": 1},
    {"elite": 0.7},
    {"depth": 1},
    {"actor_lr": 0.01},
    {"critic_lr": 0.01},
    {"tau": 0.3},
    {"critic_warmup": 2},
    {"actor_interval": 1},
    {"average_tau": 0.4},
    {"clone_interval": 2},
    {"clone_updates": 0},
    {"clone_noise": 1.5},
    {"clone_lr": 0.01},
)
def test_updates(options):
    check(compare_updates, options, SMALL)


def test_declared_successes_beside_a_sparse_reward():
    check(partial(compare_updates, sparse=True), {"assume_success": True}, SMALL)


def test_the_default_round_of_cloning_back():
    policy, oracle, buffer = new_pair({"clone_updates": 1}, {"clone_updates": 1})
    oracles.set_state(policy, n_updates=1874)
    oracle.state["n_updates"] += 1874
    batch = policy.process_fn(Batch(), buffer, np.zeros(8))
    oracles.assert_same_update(policy, oracle, partial(policy.learn, batch), partial(oracle.update, 8), 1e-4)


@torch.no_grad()
def compare_actions(options, known):
    policy, oracle, _ = new_pair(options, known)
    observations = random_episode(6).obs

    def assert_acts_with(*parts):
        agent = ext.Agent(policy)
        ours, plain = oracles.same_noise(
            lambda: np.array([agent.act(obs) for obs in observations]),
            partial(oracle.act, observations, *parts),
        )
        assert_close(ours, plain, f"actions of {parts}")

    assert_acts_with("clone.network", "average_editor", False)
    policy.close_gate()
    assert_acts_with("incumbent_network", "incumbent_editor", False)
    with oracles.training(policy):
        assert_acts_with("clone.network", "editor", True)


@each_case({}, {"noise": 0.2}, {"max_edit": 0.7})
def test_actions(options):
    check(compare_actions, options, SMALL)
