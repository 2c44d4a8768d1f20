"""What every policy promises, on either Tianshou."""

import copy
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tianshou.data import PrioritizedVectorReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

import tianshou_ext as ext
from tests import chain, host_training
from tests.cases import Camera, same, train, weights
from tests.families import CASES
from tests.skills.cases import new_skills
from tests.tasks import CameraLine, Line, PixelLine, StereoLine, line_demonstrations
from tianshou_ext.runs.load import custom_networks


def each(condition=lambda case: True):
    return pytest.mark.parametrize("case", [*filter(condition, CASES)], ids=lambda case: case.name)


def behaviour(case, policy, kind):
    """What a user gets from it: a seeded episode's actions, or values."""
    env = kind()
    observations = [env.reset(seed=1)[0]]
    if not case.acts:
        return policy.value(env.step(np.float32([3]))[0], observations[0])
    torch.manual_seed(1)
    agent, actions = ext.Agent(policy), []
    for _ in range(7):
        actions.append(agent.act(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    return np.array(actions)


def test_the_suite_covers_every_policy():
    assert {case.name for case in CASES} == {name for name in ext.__all__ if name.endswith("Policy")}


@each()
def test_is_the_hosts_own_kind_of_object(case):
    policy = case.new()
    if host_training.V1:
        from tianshou.policy import BasePolicy

        assert isinstance(policy, BasePolicy)
    else:
        from tianshou.algorithm.algorithm_base import Algorithm, Policy

        assert isinstance(policy, Policy)
        assert isinstance(policy, Algorithm)


@each()
def test_the_stock_trainer_moves_every_optimised_weight(case):
    policy = case.new()
    trained = [p for optim in policy.optimizers().values() for p in optim.param_groups[0]["params"]]
    before = [parameter.clone() for parameter in trained]
    train(policy, partial(case.kind, goal=0.1), updates=case.updates)
    assert policy.n_updates == case.updates
    assert not any(torch.equal(old, new) for old, new in zip(before, trained, strict=True))


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        pytest.param(
            one, kind, id=f"{one.name}-{kind.__name__}", marks=[pytest.mark.slow] * (kind in one.kinds[1:-1])
        )
        for one in CASES
        for kind in one.kinds
    ],
)
def test_save_and_load_give_the_same_behaviour(case, kind, tmp_path):
    policy = train(case.new(kind), kind, updates=8, batch_size=8)
    policy.save(tmp_path / "policy.pt")
    loaded = ext.load(tmp_path / "policy.pt")
    assert same(policy.checkpoint_state()["weights"], weights(loaded))
    assert loaded.config == policy.config
    np.testing.assert_array_equal(behaviour(case, policy, kind), behaviour(case, loaded, kind))


@each()
def test_a_copy_trains_on_as_the_original_does(case, tmp_path):
    policy = train(case.new(), case.kind, updates=4, batch_size=8)
    policy.save(tmp_path / "policy.pt")
    loaded = ext.load(tmp_path / "policy.pt")
    loaded.restore(loaded.checkpoint_state() | policy.recordings())
    twins = loaded, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))
    for one in (policy, *twins):
        np.random.seed(1)
        torch.manual_seed(1)
        train(one, case.kind, updates=4, batch_size=8)
    assert [same(weights(policy), weights(twin)) for twin in twins] == [True] * 3


@each()
def test_one_seed_gives_one_result(case):
    def run(seed):
        np.random.seed(seed)
        torch.manual_seed(seed)
        return weights(train(case.new(), case.kind, updates=4, batch_size=8))

    first = run(1)
    assert same(first, run(1))
    assert not same(first, run(2))


@each()
def test_evaluation_changes_no_state(case):
    kind = case.kinds[-1]  # pixels if it can, as some of their encoders have batch norm
    policy = train(case.new(kind), kind, updates=4, batch_size=8)
    before = weights(policy)
    behaviour(case, policy.train(), kind)
    if case.acts:
        host_training.collector_for(policy.train(), kind).collect(n_episode=4)
    if hasattr(policy, "validate"):
        policy.train().validate()
    assert same(before, weights(policy))


@each(lambda case: case.frozen)
def test_frozen_parts_stay_frozen_and_the_users_copy_is_left_alone(case):
    skills = host_training.train_offline(new_skills(norm="batch"), line_demonstrations(), 5)
    policy = case.new(skills=skills)
    before = {name: weights(getattr(policy, name)) for name in case.frozen}
    train(policy.eval().train())
    assert all(same(before[name], weights(getattr(policy, name))) for name in case.frozen)
    assert all(parameter.requires_grad for parameter in skills.decoder.parameters())


def with_encoder(case, kind, encoder):
    return case.with_encoder(kind, encoder) if case.with_encoder else case.new(kind, encoder=encoder)


def cameras_in(policy):
    return [module for module in policy.modules() if isinstance(module, Camera)]


@each(lambda case: PixelLine in case.kinds)
def test_a_frozen_encoder_stays_frozen_is_shared_and_sees_each_frame_once(case, tmp_path, monkeypatch):
    kind, encoder = case.kinds[-1], Camera().requires_grad_(False)
    before, policy, seen = weights(encoder), with_encoder(case, kind, encoder), []
    learn = type(policy).learn

    def counted(policy, batch, *args, **kwargs):
        encoder.seen = 0
        stats = learn(policy, batch, *args, **kwargs)
        seen.append(encoder.seen / len(policy.frame_preprocessor.images))
        return stats

    monkeypatch.setattr(type(policy), "learn", counted)
    train(policy, kind, updates=4, batch_size=16).eval().train()
    assert seen[-1] <= 16 * case.frames
    assert same(before, weights(encoder))
    assert cameras_in(policy) == [encoder]
    assert not any(module.training for module in encoder.modules())

    policy.save(tmp_path / "policy.pt")
    networks = {"encoder": Camera().requires_grad_(False), "head": nn.Linear(4, 2)}
    loaded = ext.load(tmp_path / "policy.pt", **{name: networks[name] for name in custom_networks(tmp_path)})
    np.testing.assert_array_equal(behaviour(case, policy, kind), behaviour(case, loaded, kind))


@each(lambda case: CameraLine in case.kinds)
def test_an_encoder_reads_each_camera_and_trains_around_its_frozen_part(case):
    backbone, top = Camera().requires_grad_(False), nn.Linear(4, 3)
    before, first = weights(backbone), top.weight.clone()
    policy = with_encoder(case, CameraLine, nn.Sequential(backbone, top))
    train(policy, CameraLine, updates=4, batch_size=8)
    assert same(before, weights(backbone))
    assert cameras_in(policy) == [backbone]
    assert not torch.equal(first, top.weight)

    if hasattr(policy, "planner"):  # whose choice among its samples may be the same
        policy.config = replace(policy.config, act_with="actor")

    def answer(obs):
        if not case.acts:
            return policy.value(obs, start)
        return ext.Agent(policy, deterministic=True).act(obs)

    start = CameraLine().reset(seed=0)[0]
    for name in start:
        assert not np.array_equal(answer(start), answer(start | {name: start[name] // 8})), name


@each(lambda case: CameraLine in case.kinds and not case.with_encoder)
def test_an_encoder_made_for_the_joined_channels_is_given_them(case):
    channels = 12 if case.name == "SkillVAEPolicy" else 6
    encoder = Camera(channels)
    before = weights(encoder)
    train(case.new(StereoLine, encoder=encoder), StereoLine, updates=4, batch_size=8)
    assert not same(before, weights(encoder))


@each(lambda case: case.q)
@pytest.mark.parametrize("control", [False, True])
def test_q_values_on_the_chain(case, control):
    # γ is for a whole skill, and the chain ends each one after a single step.
    skills = case.chain_options.get("skills")
    policy = case.new(gamma=chain.GAMMA ** (skills.horizon if skills else 1), **case.chain_options)
    collector = host_training.collector_for(policy, partial(chain.Chain, control), count=10)
    collector.collect(n_step=100, random=True)
    with policy_within_training_step(policy):
        for _ in range(120 if control else 200):
            policy.update(sample_size=48, buffer=collector.buffer)
    steps = collector.buffer.sample(0)[0]
    later = 0 if control else np.append(chain.BEST_VALUES, 0)[steps.info.state + 1]
    q = case.q(policy, policy.observations(steps.obs), policy.tensor(steps.act))
    errors = q.detach().numpy() - (steps.rew + chain.GAMMA * later)
    assert np.sqrt(np.mean(errors**2)) < 0.15  # the best values that ignore the action miss by 0.29
    np.testing.assert_allclose(
        policy.state_values(chain.STATES), chain.BEST_REWARDS if control else chain.BEST_VALUES, atol=0.3
    )


@each(lambda case: case.q)
def test_a_prioritised_buffer_gets_priorities_and_its_weights_count(case):
    def run(beta):
        np.random.seed(0)
        torch.manual_seed(0)
        buffer = PrioritizedVectorReplayBuffer(400, 4, alpha=0.6, beta=beta)
        return weights(train(case.new(), partial(Line, goal=0.1), updates=60, buffer=buffer)), buffer

    weighted, buffer = run(beta=1.0)
    assert len(set(buffer.weight[buffer.sample_indices(0)])) > 10
    assert not same(weighted, run(beta=0.0)[0])


@each()
def test_standardised_observations_are_clipped_also_after_loading(case, tmp_path):
    train(case.new(), case.kind, updates=4, batch_size=8).save(tmp_path / "policy.pt")
    observations = ext.load(tmp_path / "policy.pt").observations
    if observations.vectors:
        far = observations.standardize(torch.tensor([[-1e6], [1e6]]).expand(2, observations.size))
        assert far[:, -1].tolist() == [-10, 10]


@each()
def test_a_subclass_is_asked_for_and_never_loads_as_its_parent(case, tmp_path):
    policy = case.new()
    policy.__class__ = mine = type("Mine", (type(policy),), {})
    policy.save(tmp_path / "policy.pt")
    with pytest.raises(ext.InputError, match=rf"load\(path, {case.name}=Mine\)"):
        ext.load(tmp_path / "policy.pt")
    loaded = ext.load(tmp_path / "policy.pt", **{case.name: mine})
    assert type(loaded) is mine
    loaded.restore(loaded.checkpoint_state() | policy.recordings())
    assert same(weights(policy), weights(loaded))


@each()
def test_an_unknown_option_is_named(case):
    with pytest.raises(ext.InputError, match="unknown option 'gama'"):
        case.new(gama=0.9)


@each(lambda case: not case.acts)
def test_a_policy_without_an_actor_says_so(case):
    with pytest.raises(ext.InputError, match="no actor"):
        host_training.collector_for(case.new(), Line).collect(n_step=4)


@each(lambda case: case.acts)
def test_a_deterministic_agent_repeats_itself(case):
    agent, obs = (
        ext.Agent(train(case.new(), case.kind), deterministic=True),
        case.kind().reset(seed=0)[0],
    )
    first = agent.act(obs)
    agent.reset()
    np.testing.assert_array_equal(first, agent.act(obs))
    agent.reset()
    assert not np.array_equal(first, agent.act(obs, deterministic=False))
