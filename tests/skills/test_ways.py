"""The prior keeps each way in which the demonstrations went on, and reads rotations as a clone does."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import tianshou_ext as ext
from tests.host_training import train_offline

WAYS, SHARES = np.float32([-0.8, 0.0, 0.8]), [0.2, 0.2, 0.6]


def new_skills(size, **options):
    spaces = {"observation_space": Box(-np.inf, np.inf, (size,)), "action_space": Box(-1, 1, (1,))}
    return ext.SkillVAEPolicy(**spaces, skill_length=2, width=32, validation=0, **options)


def trained(skills, episodes, updates=600):
    windows = skills.process_buffer(ext.load_episodes(episodes))
    for _ in range(updates):
        skills.learn(windows.sample(128)[0])
    return skills.eval()


@torch.no_grad()
def actions(skills, obs, deterministic=False):
    prior = skills.prior_at(torch.as_tensor(obs))
    return skills.decode(obs, prior.mode() if deterministic else prior.sample()).ravel().numpy()


@pytest.mark.parametrize(("components", "keeps_them"), [(8, True), (1, False)])
def test_the_prior_takes_each_way_as_often_as_the_demonstrations_and_none_between(components, keeps_them):
    taken = WAYS.repeat(np.multiply(SHARES, 50).astype(int))
    episodes = [ext.Episode(np.ones((3, 1), np.float32), np.full((2, 1), way)) for way in taken]
    skills = trained(new_skills(1, prior_components=components), episodes)
    near = abs(actions(skills, np.ones((2000, 1), np.float32))[:, None] - WAYS) < 0.15
    assert (near.mean(0) == pytest.approx(SHARES, abs=0.07) and near.any(1).mean() > 0.95) == keeps_them


def turning(rng, flips):
    """A body turns at a steady rate, and its action is the sine of its angle, which it also sees wrapped."""
    angle = rng.uniform(-np.pi, np.pi) + 0.2 * np.arange(41)
    axis = np.float32([1, 2, 2]) / 3
    quaternion = np.c_[np.cos(angle / 2), np.outer(np.sin(angle / 2), axis)]
    signs = rng.choice([-1, 1], (41, 1)) if flips else 1
    obs = np.c_[signs * quaternion, (angle + np.pi) % (2 * np.pi) - np.pi]
    return ext.Episode(np.float32(obs), np.float32(np.sin(angle[:-1, None])))


@pytest.mark.filterwarnings("ignore:these skills give")
def test_skills_act_alike_however_a_rotation_is_spelled_also_once_saved_and_under_a_learner(tmp_path):
    episodes = [turning(np.random.default_rng(seed), flips=True) for seed in range(8)]
    trained(new_skills(5), episodes, 300).save(tmp_path / "skills.pt")
    skills, obs = ext.load(tmp_path / "skills.pt").eval(), episodes[0].obs[:-1]
    respelled = np.float32(np.c_[-obs[:, :4], obs[:, 4] + 2 * np.pi])
    assert actions(skills, obs, True) == pytest.approx(episodes[0].act.ravel(), abs=0.3)
    assert actions(skills, respelled, True) == pytest.approx(actions(skills, obs, True), abs=1e-4)
    learner = ext.SkillPriorSACPolicy(skills=skills)
    torch.testing.assert_close(*map(learner.deterministic_action, (obs, respelled)), atol=1e-4, rtol=0)


def test_neither_a_rotations_jumps_nor_a_wild_reading_widen_the_noise():
    def noise(flips, wild):
        episodes = [turning(np.random.default_rng(seed), flips) for seed in range(8)]
        episodes[0].obs[20, 4] += wild
        return trained(new_skills(5), episodes, 0).input_noise

    assert noise(flips=True, wild=1e4).max() < 0.2
    torch.testing.assert_close(noise(flips=True, wild=0), noise(flips=False, wild=0), rtol=0.3, atol=1e-3)


def test_a_trainers_optimiser_trains_the_networks_that_the_rotations_call_for():
    episodes = ext.load_episodes([turning(np.random.default_rng(seed), flips=True) for seed in range(4)])
    skills = train_offline(new_skills(5), episodes, 2)
    assert skills.inputs.quaternions == [0]
    assert set(skills.optim.state) == {weight for weight in skills.parameters() if weight.requires_grad}


def test_a_run_goes_on_and_starts_another_with_the_rotations_that_it_found(tmp_path):
    data = ext.load_episodes([turning(np.random.default_rng(seed), flips=True) for seed in range(4)])
    options = {"data": data, "policy": {"skill_length": 2, "width": 16}, "progress": False}
    ext.train("skills", **options, steps=3, out=tmp_path / "first")
    assert ext.train("skills", **options, steps=6, out=tmp_path / "first")["updates"] == 6
    few = ext.load_episodes([ext.Episode(one.obs[:6], one.act[:5]) for one in data])  # too few to show any
    ext.train("skills", **options | {"data": few}, steps=1, init=tmp_path / "first", out=tmp_path / "second")
    assert ext.load(tmp_path / "second").inputs.angles == {4: 2 * np.pi}
