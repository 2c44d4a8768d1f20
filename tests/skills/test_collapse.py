"""A skill model that gives a learner no control says so."""

import warnings

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

import tianshou_ext as ext
from tests.cases import same, weights
from tests.families import CHECKPOINTS
from tests.skills.cases import new_skill_sac, new_skills
from tests.tasks import Line, line_demonstrations
from tests.tdmpc.cases import new_skill_tdmpc

NO_CONTROL = "almost no control.*refine"


def trained_on_held_actions(variance, beta=3e-3, updates=700):
    """A linear VAE encodes a held action only if 10·`variance` is over β·horizon."""
    actions = np.float32(np.random.randn(2000, 1, 2) * variance**0.5).repeat(10, 1)
    episodes = ext.load_episodes([ext.Episode(np.ones((11, 1), np.float32), act) for act in actions])
    quick = {"width": 32, "prior_depth": 1, "norm": "none", "lr": 1e-2}  # these do not move the optimum
    skills = ext.SkillVAEPolicy(
        observation_space=Box(0, 2, (1,)), action_space=Box(-1, 1, (2,)), beta=beta, **quick
    )
    windows = skills.process_buffer(episodes)
    decay = torch.optim.lr_scheduler.LambdaLR(skills.optim, lambda done: 1 - done / updates)
    for _ in range(updates):
        skills.learn(windows.sample(128)[0])
        decay.step()
    return skills


def test_skills_reach_the_linear_optimum_and_do_not_warn():
    skills = trained_on_held_actions(0.012)
    found = skills.validate()
    assert (found["kl"], found["skill_effect"]) == pytest.approx((0.69, 0.75), abs=0.15)
    with warnings.catch_warnings(action="error", category=UserWarning):
        new_skill_sac(skills=skills)


def test_skills_collapse_below_the_decoders_variance_and_each_learner_warns(tmp_path):
    skills = trained_on_held_actions(0.001)
    found = skills.validate()
    assert (found["kl"], found["skill_effect"]) == pytest.approx((0, 0), abs=0.02)
    skills.save(tmp_path / "skills.pt")
    loaded = ext.load(tmp_path / "skills.pt")
    assert loaded.skill_effect() == found["skill_effect"]
    for new, given in ((new_skill_sac, loaded), (new_skill_tdmpc, skills)):
        with pytest.warns(UserWarning, match=NO_CONTROL):
            new(skills=given)


def test_by_default_small_actions_do_not_collapse():
    assert trained_on_held_actions(0.001, beta=None).skill_effect() > 0.5


def test_a_standard_deviation_beyond_its_clamp_comes_back():
    skills = new_skills(lr=1e-2, prior_components=1)
    windows = skills.process_buffer(line_demonstrations())
    for head in (skills.posterior.head, skills.prior[1]):
        head[-1].bias.data[3] = 10
    for _ in range(100):
        stats = skills.learn(windows.sample(16)[0])
    assert stats.kl < 5
    assert skills.prior_at(skills.examples).components.log_std[0].max() < 1


class Deaf(nn.Linear):
    """A decoder that ignores the skill, which the KL does not show."""

    def forward(self, features, skill):
        return super().forward(features)


def test_a_run_logs_the_effect_and_warns_at_its_end_without_held_out_episodes(tmp_path):
    options = {"steps": 2, "final_episodes": 1, "policy": {"skill_length": 3, "validation": 0}}
    with pytest.warns(UserWarning, match=NO_CONTROL):
        result = ext.train(
            "skills", env=Line, data=line_demonstrations(), out=tmp_path, decoder=Deaf(2, 1), **options
        )
    assert result["validation"] == {"skill_effect": 0}
    assert "validation/skill_effect" in (tmp_path / "progress.csv").read_text()


def test_measuring_does_not_change_the_training():
    def train(measure):
        np.random.seed(0)
        torch.manual_seed(0)
        skills = new_skills(norm="batch")
        windows = skills.process_buffer(line_demonstrations())
        for _ in range(3):
            skills.learn(windows.sample(8)[0])
            assert not measure or skills.skill_effect() > 0
        return weights(skills)

    assert same(train(measure=True), train(measure=False))


def test_a_file_without_a_record_of_its_data_claims_no_effect():
    assert ext.load(CHECKPOINTS["SkillVAEPolicy"]).skill_effect() is None
