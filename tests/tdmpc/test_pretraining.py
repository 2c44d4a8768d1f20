"""Pre-training the planner on demonstrations."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tianshou_ext as ext
from tests.skills.cases import trained_skills
from tests.tasks import Line, line_demonstrations
from tests.tdmpc.cases import SMALL_PLANNER, new_skill_tdmpc
from tianshou_ext.algorithms.tdmpc.losses import step_weights
from tianshou_ext.algorithms.tdmpc.pretraining import consistency_loss, unroll

BRIEF = {"n_envs": 1, "eval_episodes": 1, "final_episodes": 1, "batch_size": 4, "progress": False}
PLANNER = SMALL_PLANNER | {"distill_updates": 1, "pretrain_updates": 2}
SKILLS = {"steps": 2, "final_episodes": 1, "policy": {"skill_length": 3}}


def without_rewards(data):
    return data.with_episodes(replace(episode, rew=None) for episode in data)


def test_the_consistency_term_unrolls_the_model_on_its_own_predictions():
    skills = torch.tensor([0.5, 1.0]).view(2, 1, 1)
    targets = torch.tensor([1.0, 3.0]).view(2, 1, 1).requires_grad_()
    imagined = unroll(lambda x: x.sum(-1, keepdim=True), torch.zeros(1, 1), skills)
    loss = consistency_loss(imagined, targets, step_weights(torch.ones(2, 1)))
    assert loss == 1.375 and not loss.requires_grad


def test_the_model_learns_where_skills_lead_without_rewards():
    def error(updates):
        policy = new_skill_tdmpc(skills=trained_skills(updates=400), pretrain_updates=updates, lr=3e-3)
        policy.pretrain(without_rewards(line_demonstrations()))
        return policy.prediction_error

    assert 0 < error(300) < 0.7 and error(0) > 0.9


def test_pretraining_comes_before_the_first_update():
    policy = new_skill_tdmpc()
    policy.n_updates += 1
    with pytest.raises(ext.InputError, match="before its first update"):
        policy.pretrain(line_demonstrations())


def test_a_run_pretrains_once_on_the_data_of_its_skills(tmp_path, monkeypatch):
    without_rewards(line_demonstrations()).save(tmp_path / "data.npz")
    options = {"env": Line, "data": tmp_path / "data.npz", "pretrain": SKILLS, "policy": PLANNER} | BRIEF
    first = ext.train("skill-tdmpc", out=tmp_path / "run", steps=30, **options)
    monkeypatch.delattr(ext.TDMPCPriorPolicy, "pretrain")
    more = ext.train("skill-tdmpc", out=tmp_path / "run", steps=60, **options)
    assert more["env_steps"] > first["env_steps"]
    assert more["prediction_error"] == first["prediction_error"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given_skills", "replay_data", "is_seeded"),
    [(False, None, False), (False, True, True), (True, None, True), (True, False, False)],
)
def test_replay_data_decides_whether_the_recorded_rewards_are_used(
    given_skills, replay_data, is_seeded, tmp_path
):
    data = line_demonstrations()
    data = data.with_episodes(replace(episode, rew=np.full(episode.n_steps, 100.0)) for episode in data)
    inputs = {"env": Line, "data": data}
    if given_skills:
        ext.train("skills", out=tmp_path / "skills", **inputs | SKILLS)
    inputs |= {"skills": tmp_path / "skills"} if given_skills else {"pretrain": SKILLS}
    options = BRIEF | {"steps": 30, "policy": PLANNER, "replay_data": replay_data}
    policy = ext.train("skill-tdmpc", out=tmp_path / "run", **inputs | options).agent.policy
    assert policy.is_pretrained
    assert (0 < policy.reward_scaler.scale < 0.1) == is_seeded


def test_options_that_need_data_are_refused_without_it(tmp_path):
    ext.train("skills", out=tmp_path / "skills", env=Line, data=line_demonstrations(), **SKILLS)
    inputs = {"out": tmp_path / "run", "env": Line, "skills": tmp_path / "skills"}
    with pytest.raises(ext.InputError, match="pretrain_updates needs --data"):
        ext.train("skill-tdmpc", policy=PLANNER, **inputs)
    with pytest.raises(ext.InputError, match="replay-data needs --data"):
        ext.train("skill-sac", replay_data=True, **inputs)
    with pytest.raises(ext.InputError, match="--data has no effect"):
        ext.train("skill-sac", replay_data=False, data=line_demonstrations(), **inputs)
