"""What every policy promises, on either Tianshou."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from tianshou.data import PrioritizedVectorReplayBuffer

import tianshou_ext as ext
from tests import stock
from tests.subjects import SUBJECTS, new_skills, same, train, weights
from tests.tasks import Constant, Line, line_demonstrations


def each(condition=lambda subject: True):
    return pytest.mark.parametrize(
        "subject", [*filter(condition, SUBJECTS)], ids=lambda subject: subject.name
    )


def behaviour(subject, policy, kind):
    """What a user gets from it: a seeded episode's actions, or values."""
    env = kind()
    observations = [env.reset(seed=1)[0]]
    if not subject.acts:
        return policy.value(env.step(np.float32([3]))[0], observations[0])
    torch.manual_seed(1)
    agent, actions = ext.Agent(policy), []
    for _ in range(7):
        actions.append(agent.act(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    return np.array(actions)


def test_the_suite_covers_every_policy():
    assert {subject.name for subject in SUBJECTS} == {name for name in ext.__all__ if name.endswith("Policy")}


@each()
def test_is_the_hosts_own_kind_of_object(subject):
    policy = subject.new()
    if stock.V1:
        from tianshou.policy import BasePolicy

        assert isinstance(policy, BasePolicy)
    else:
        from tianshou.algorithm.algorithm_base import Algorithm, Policy

        assert isinstance(policy, Policy)
        assert isinstance(policy, Algorithm)


@each()
def test_the_stock_trainer_moves_every_optimised_weight(subject):
    policy = subject.new()
    trained = [p for optim in policy.optimizers().values() for p in optim.param_groups[0]["params"]]
    before = [parameter.clone() for parameter in trained]
    train(policy, partial(subject.kind, goal=0.1), updates=subject.updates)
    assert policy.n_updates == subject.updates
    assert not any(torch.equal(old, new) for old, new in zip(before, trained, strict=True))


@pytest.mark.parametrize(
    ("subject", "kind"),
    [pytest.param(one, kind, id=f"{one.name}-{kind.__name__}") for one in SUBJECTS for kind in one.kinds],
)
def test_save_and_load_give_the_same_behaviour(subject, kind, tmp_path):
    policy = train(subject.new(kind), kind, updates=8, batch_size=8)
    policy.save(tmp_path / "policy.pt")
    loaded = ext.load(tmp_path / "policy.pt")
    assert same(weights(policy), weights(loaded))
    assert loaded.config == policy.config
    np.testing.assert_array_equal(behaviour(subject, policy, kind), behaviour(subject, loaded, kind))


@each()
@pytest.mark.parametrize("way", ["file", "deepcopy", "pickle"])
def test_a_copy_trains_on_as_the_original_does(subject, way, tmp_path):
    policy = train(subject.new(), subject.kind)
    policy.save(tmp_path / "policy.pt")
    twin = {
        "file": lambda: ext.load(tmp_path / "policy.pt"),
        "deepcopy": lambda: copy.deepcopy(policy),
        "pickle": lambda: pickle.loads(pickle.dumps(policy)),
    }[way]()
    for one in (policy, twin):
        np.random.seed(1)
        torch.manual_seed(1)
        train(one, subject.kind)
    assert same(weights(policy), weights(twin))


@each()
def test_one_seed_gives_one_result(subject):
    def run(seed):
        np.random.seed(seed)
        torch.manual_seed(seed)
        return weights(train(subject.new(), subject.kind))

    assert same(run(1), run(1))
    assert not same(run(1), run(2))


@each()
def test_evaluation_changes_no_state(subject):
    kind = subject.kinds[-1]  # pixels if it can, as some of their encoders have batch norm
    policy = train(subject.new(kind), kind, updates=4, batch_size=8)
    before = weights(policy)
    behaviour(subject, policy.train(), kind)
    if subject.acts:
        stock.collector_for(policy.train(), kind).collect(n_episode=4)
    if hasattr(policy, "validate"):
        policy.train().validate()
    assert same(before, weights(policy))


@each(lambda subject: subject.frozen)
def test_frozen_parts_stay_frozen_and_the_users_copy_is_left_alone(subject):
    skills = stock.train_offline(new_skills(norm="batch"), line_demonstrations(), 5)
    policy = subject.new(skills=skills)
    before = {name: weights(getattr(policy, name)) for name in subject.frozen}
    train(policy.eval().train())
    assert all(same(before[name], weights(getattr(policy, name))) for name in subject.frozen)
    assert all(parameter.requires_grad for parameter in skills.decoder.parameters())


@each(lambda subject: subject.value)
@pytest.mark.parametrize(("terminate", "expected"), [(False, 2.0), (True, 1.0)])
def test_truncation_bootstraps_and_termination_does_not(subject, terminate, expected):
    """A reward of 1 for ever is worth 1 / (1 - 0.5), and the same reward once is worth 1."""
    policy = subject.new(gamma=0.5, **subject.value_options)
    train(policy, partial(Constant, terminate), updates=240)
    assert subject.value(policy, np.float32([[0, 1]])) == pytest.approx(expected, abs=0.2)


@each(lambda subject: subject.value and subject.replays)
def test_a_prioritised_buffer_gets_priorities_and_its_weights_count(subject):
    def run(beta):
        np.random.seed(0)
        torch.manual_seed(0)
        buffer = PrioritizedVectorReplayBuffer(400, 4, alpha=0.6, beta=beta)
        return weights(train(subject.new(), partial(Line, goal=0.1), updates=60, buffer=buffer)), buffer

    weighted, buffer = run(beta=1.0)
    assert len(set(buffer.weight[buffer.sample_indices(0)])) > 10
    assert not same(weighted, run(beta=0.0)[0])


@each()
def test_an_unknown_option_is_named(subject):
    with pytest.raises(ext.InputError, match="unknown option 'gama'"):
        subject.new(gama=0.9)


@each(lambda subject: not subject.acts)
def test_a_policy_without_an_actor_says_so(subject):
    with pytest.raises(ext.InputError, match="no actor"):
        stock.collector_for(subject.new(), Line).collect(n_step=4)


@each(lambda subject: subject.acts)
def test_a_deterministic_agent_repeats_itself(subject):
    agent, obs = (
        ext.Agent(train(subject.new(), subject.kind), deterministic=True),
        subject.kind().reset(seed=0)[0],
    )
    first = agent.act(obs)
    agent.reset()
    np.testing.assert_array_equal(first, agent.act(obs))
    agent.reset()
    assert not np.array_equal(first, agent.act(obs, deterministic=False))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@each()
def test_trains_on_cuda_and_loads_on_the_cpu(subject, tmp_path):
    train(subject.new(device="cuda"), subject.kind).save(tmp_path / "policy.pt")
    assert np.isfinite(behaviour(subject, ext.load(tmp_path / "policy.pt"), subject.kind)).all()
