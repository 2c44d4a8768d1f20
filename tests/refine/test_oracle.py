"""The refiner against its oracle."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.bc.oracle import HALF_RANGE, MIDDLE, Scaling
from tests.bc.test_oracle import random_episode
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled
from tests.refine.oracle import Refiner, steps_of
from tianshou_ext.algorithms.refine import logs
from tianshou_ext.algorithms.refine import policy as refining
from tianshou_ext.algorithms.refine.config import DEFAULT_SAMPLES
from tianshou_ext.algorithms.refine.losses import agreed_choice
from tianshou_ext.algorithms.refine.networks import build_critics, default_edit_size, score
from tianshou_ext.algorithms.refine.trials import Trials
from tianshou_ext.nn.heads import Sampling

SMALL = {"width": 7, "gamma": 0.8, "critic_warmup": 1, "n_step": 2}
each_head = pytest.mark.parametrize("head", ["flow", "regression"])


def rewarded(length, terminated):
    """One step in an episode pays much, so that the floor is sometimes the target and sometimes not."""
    rew = np.random.uniform(-1, 0.5, length)
    rew[np.random.randint(length)] += np.random.uniform(2, 9)
    return replace(random_episode(length), rew=rew, terminated=terminated)


def new_pair(options, known, head="flow", sparse=False, offline=False):
    demonstrations = [rewarded(length, length % 2 == 1) for length in (9, 1, 8, 10, 4, 7)]
    online = [
        rewarded(*ending)
        for ending in [(20, False), (3, True), (9, True), (2, False), (8, False), (3, False)]
    ]
    online[0].rew[-6:] = 3.0  # it is still being paid when its time is up
    for one in online if sparse else ():
        one.rew[:] = -0.5
        one.rew[-1] += 3 * one.terminated
    clone = ext.BCPolicy(
        observation_space=OBSERVATIONS,
        action_space=ACTIONS,
        width=9,
        head=head,
        temperature=0.6 if head == "flow" else 1,
    )
    clone.process_buffer(ext.Episodes(demonstrations))
    oracles.set_state(clone, n_updates=1, **{"heads.action_variance": [0.2, 0.5, 0.1]})
    known = ({} if head == "flow" else {"edit_size": 1.5}) | known
    policy = ext.RefinePolicy(clone=clone, demonstrations=demonstrations, **options)
    scrambled(policy, gradient=0.003)
    if not options:  # so that the defaults' schedule reaches the editor
        oracles.set_state(policy, n_updates=1_000)
    if offline:
        policy.experience_of(buffer := policy.process_buffer(demonstrations))
        return policy, Refiner(policy, Scaling(demonstrations, None), demonstrations, [], **known), buffer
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
    policy.experience_of(buffer := oracles.buffer_of(steps))
    return (
        policy,
        Refiner(policy, Scaling(demonstrations, None), demonstrations, online[:-1], **known),
        buffer,
    )


def assert_same_update(policy, oracle, buffer, update=Refiner.update):
    """The oracle is told which rows the policy sampled. How those are drawn has a test of its own."""
    experience, sampled = policy.experience_of(buffer), []
    transitions = type(experience).transitions
    experience.transitions = lambda rows: sampled.append(rows) or transitions(experience, rows)

    batch = policy.process_fn(Batch(), buffer, np.zeros(40))
    oracles.assert_same_update(
        policy, oracle, partial(policy.learn, batch), lambda: update(oracle, sampled), 1e-4
    )
    return len(sampled)


def compare_updates(options, known, **task):
    pair = new_pair(options, known, **task)
    for _ in range(4):
        assert_same_update(*pair)


@each_case(
    {},
    {"gamma": 0.6},
    {"edit_size": 0.2},
    {"edit_size": 0},
    {"max_edit": 0.7},
    {"n_step": 1},
    {"depth": 1},
    {"actor_lr": 0.01},
    {"critic_lr": 0.01},
    {"tau": 0.3},
    {"critic_warmup": 2},
)
def test_updates(options):
    check(compare_updates, options, SMALL)


def test_declared_successes_beside_a_sparse_reward():
    check(partial(compare_updates, sparse=True), {"assume_success": True}, SMALL)


@each_head
@pytest.mark.parametrize(("is_strong", "is_hand"), [(False, False), (True, False), (True, True)])
def test_a_round_of_cloning_back(head, is_strong, is_hand, monkeypatch):
    monkeypatch.setattr(refining, "CLONE_UPDATES", 3)
    policy, oracle, buffer = new_pair(SMALL, SMALL, head)
    policy.trials, oracle.clone_is_strong = Trials(clone_is_weak=not is_strong), is_strong
    oracle.is_hand = is_hand
    monkeypatch.setattr(refining, "is_hand", lambda *_: is_hand)
    oracles.set_state(policy, n_updates=refining.CLONE_INTERVAL - 2)
    oracle.state["n_updates"] += refining.CLONE_INTERVAL - 2
    batches = [assert_same_update(policy, oracle, buffer) for _ in range(3)]
    assert batches == ([1, 4, 1] if is_strong else [2, 5, 2])
    assert policy.learner.conduct.samples == (1 if is_strong and head == "regression" else 12)


def test_a_strong_clone_of_trembling_data_is_edited_and_keeps_its_dropout(monkeypatch):
    monkeypatch.setattr(refining, "CLONE_UPDATES", 3)
    monkeypatch.setattr(refining, "CLONE_INTERVAL", 2)
    policy, oracle, buffer = new_pair(SMALL, SMALL, "regression")
    policy.clone.findings, oracle.dropout = replace(policy.clone.findings, dropout=0.3), 0.3
    policy.trials, oracle.clone_is_strong = Trials(clone_is_weak=False), True
    assert [assert_same_update(policy, oracle, buffer) for _ in range(2)] == [1, 5]


@each_head
def test_offline_updates(head):
    options = SMALL | {"critic_warmup": 2}
    policy, oracle, buffer = new_pair(options, options, head, offline=True)
    policy.has_mixed_logs = True  # though they are too few
    batches, samples = [], []
    for _ in range(4):
        batches.append(assert_same_update(policy, oracle, buffer, Refiner.update_offline))
        samples.append(policy.learner.conduct.samples)
    assert (batches[:3], samples) == ([1, 1, 1], [1, 12, 12, 12])


def test_the_steps_of_logs_that_are_cloned_back():
    policy, oracle, buffer = new_pair(SMALL, SMALL, offline=True)
    experience = policy.experience_of(buffer)
    experience.good_demo_rows = np.arange(len(oracle.steps))
    rows = logs.steps_to_clone(experience, policy._value_logit, 100_000)
    shares = np.bincount(rows, minlength=len(oracle.steps)) / len(rows)
    np.testing.assert_allclose(shares, oracle.odds_of_cloning(), rtol=0.1, atol=2e-3)


def test_offline_a_quarter_of_the_critics_rows_are_from_episodes_that_did_not_fail():
    policy, oracle, buffer = new_pair(SMALL, SMALL, offline=True)
    experience, n_rows = policy.experience_of(buffer), len(oracle.steps)
    experience.good_demo_rows = np.arange(9)
    counts = np.bincount(logs.sample_steps(experience, 40_000))
    oracles.assert_drawn_from(counts, 0.75 / n_rows + 0.25 / 9 * (np.arange(n_rows) < 9))


@pytest.mark.parametrize(("assume_success", "sparse"), [(False, False), (True, True), (True, False)])
def test_the_rows_that_the_critics_learn_from(assume_success, sparse):
    options = SMALL | {"assume_success": assume_success}
    policy, oracle, buffer = new_pair(options, options, sparse=sparse)

    def uniform(episodes):
        steps = np.array([any(one is two for two in episodes) for one, _ in oracle.steps])
        return steps / steps.sum()

    earning = np.mean([uniform([one]) for one in oracle.earning()], 0)
    # Where the task pays on the way, a declared success would be undervalued.
    recorded = uniform(oracle.online if assume_success and not sparse else oracle.demonstrations)
    rows = np.concatenate([policy.experience_of(buffer).sample_for_critics(128) for _ in range(300)])
    counts = np.bincount(rows, minlength=len(steps_of(oracle.demonstrations + oracle.online)))
    oracles.assert_drawn_from(counts, (recorded + earning + 2 * uniform(oracle.online)) / 4)


@torch.no_grad()
def compare_actions(options, known, head):
    policy, oracle, _ = new_pair(options, known, head)
    observations, samples = random_episode(12).obs, oracle.options.samples
    for actor in (policy.learner, policy.candidate):
        actor.conduct = replace(actor.conduct, samples=policy.config.samples or DEFAULT_SAMPLES)

    def assert_acts_as(*parts):
        agent = ext.Agent(policy)
        ours, plain = oracles.same_noise(
            lambda: np.array([agent.act(obs) for obs in observations]),
            partial(oracle.act, observations, *parts),
        )
        assert_close(ours, plain, f"actions of {parts}")

    assert_acts_as("learner", samples)
    policy.trials = Trials()
    assert_acts_as("incumbent", 1)
    with oracles.training(policy):
        assert_acts_as("learner", samples, oracle.options.noise)
        policy.trials.is_open = True
        assert_acts_as("candidate", samples)


@each_head
@each_case({}, {"samples": 3}, {"noise": 0.2}, {"max_edit": 0.7})
def test_actions(options, head):
    check(partial(compare_actions, head=head), options, SMALL)


@pytest.mark.parametrize(
    ("sampling", "width", "size"),
    [
        (("regression", 1, 2), 4, 1.5),
        (("flow", 0.5, 4), 8, 0.5),
        (("flow", 1, 4), 2, 0),
        (("flow", 0.5, 4), 28, 0),
    ],
)
def test_edits_shrink_with_the_joints_and_a_hand_has_none(sampling, width, size):
    assert default_edit_size(Sampling(*sampling), width) == size


def test_one_critic_can_veto_a_candidate():
    first, second = [0, 9, 1, 2], [0, -1, 3, 2]
    logits = torch.tensor([[first, [5, 9, 1, 5]], [second, [5, 4, 9, 5]]])
    assert agreed_choice(logits).tolist() == [3, 0]


@pytest.mark.parametrize(("steps", "means"), [([1, 3, 5, 9], [2, 7]), ([1, 4, 7], [2, 6]), ([5], [5, 5])])
def test_the_critics_read_the_mean_action_of_each_segment(steps, means):
    critics, inputs = build_critics(3, refining.RefineConfig()), torch.randn(1, 1)
    torch.testing.assert_close(
        *(score(critics, inputs, torch.tensor([x]).float()[..., None]) for x in (steps, means))
    )


@pytest.mark.parametrize(("width", "head"), [(9, "regression"), (28, "flow")])
def test_a_hand_learns_on_its_flow_while_its_regression_is_the_incumbent(width, head):
    findings = {"horizon": 4, "samplings": [("regression", 1.0, 2), ("flow", 0.5, 4)]}
    spaces = {"observation_space": OBSERVATIONS, "action_space": Box(-1, 1, (width,))}
    policy = ext.RefinePolicy(clone=ext.BCPolicy(**spaces, width=4, findings=findings))
    assert policy.learner.conduct.sampling.head == head
    assert policy.incumbent.conduct.sampling.head == "regression"
