import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.cases import same, spaces_of, train, weights
from tests.families import CASES, CHECKPOINTS
from tests.icvf.cases import new_icvf
from tests.skills.cases import new_skill_sac, new_skills, trained_skills
from tests.tasks import DictLine, Line, line_demonstrations
from tests.tdmpc.cases import new_tdmpc


@pytest.fixture
def saved(tmp_path):
    new_skills().save(tmp_path / "skills.pt")
    return tmp_path / "skills.pt"


def flip_a_weight(content):
    middle = len(content) // 2
    return (
        content[:middle]
        + bytes(byte ^ 1 for byte in content[middle : middle + 400])
        + content[middle + 400 :]
    )


@pytest.mark.parametrize("damage", [lambda content: content[:-100], lambda content: b"", flip_a_weight])
def test_a_damaged_file_is_named(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ext.InputError, match=r"skills\.pt is damaged"):
        ext.load(saved)


@given(place=st.floats(0, 1, exclude_max=True) | st.integers(-40, -1), bit=st.integers(0, 7))
def test_any_flipped_bit_is_noticed(tmp_path_factory, place, bit):
    trained_skills().save(path := tmp_path_factory.mktemp("flipped") / "skills.pt")
    content = bytearray(path.read_bytes())
    content[place if place < 0 else int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    with pytest.raises(ext.InputError, match=r"skills\.pt is damaged"):
        ext.load(path)


def answer(policy, case):
    """One number that passes through the normalisers, the networks and the action's scaling."""
    obs = case.kind().reset(seed=0)[0]
    if not case.acts:
        return float(policy.value(obs, 2 * obs))
    if hasattr(policy, "planner"):  # whose samples differ between releases of torch
        policy.config = replace(policy.config, act_with="actor")
    return ext.Agent(policy, deterministic=True).act(obs).item()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_version_1_checkpoint_opens_answers_as_it_did_and_trains_on(case):
    policy = ext.load(CHECKPOINTS[case.name])
    expected = json.loads(CHECKPOINTS[case.name].with_name("answers.json").read_text())[case.name]
    np.testing.assert_allclose(answer(policy, case), expected, atol=1e-4)
    before = int(policy.n_updates)
    assert train(policy, case.kind, updates=4).n_updates > before > 0


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_file_from_before_the_clip_was_saved_clips_only_if_it_did(case):
    clips = {
        float(x) for name, x in weights(ext.load(CHECKPOINTS[case.name])).items() if name.endswith(".clip")
    }
    assert clips == {10 if case.name in ("BCPolicy", "RefinePolicy") else torch.finfo().max}


def test_loading_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"format_version": 1, "blueprint": Payload()}, tmp_path / "bad.pt")
    with pytest.raises(ext.InputError, match="not a tianshou-ext checkpoint"):
        ext.load(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "newer"),
        ({"weights": {}}, "does not fit"),
        ({"blueprint": {}}, "does not fit"),
    ],
)
def test_a_file_that_cannot_be_rebuilt(saved, changes, message):
    torch.save(torch.load(saved, weights_only=True) | changes, saved)
    with pytest.raises(ext.InputError, match=message):
        ext.load(saved)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def full_disk(contents, file):
        file.write(b"half")
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        new_skills().save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_numpy_numbers_as_options_load_again(tmp_path):
    new_skills(lr=np.float64(0.01), skill_length=np.int64(2)).save(tmp_path / "skills.pt")
    assert ext.load(tmp_path / "skills.pt").config.skill_length == 2


def test_key_order_is_saved(tmp_path):
    new_skills(DictLine).save(tmp_path / "skills.pt")
    assert ext.load(tmp_path / "skills.pt").config.obs_keys == ["bias", "arm/x"]


def test_loading_leaves_the_random_stream_alone(saved):
    before = torch.get_rng_state()
    ext.load(saved)
    assert torch.equal(before, torch.get_rng_state())


def over_own_skills(prior):
    return new_skill_sac(
        skills=host_training.train_offline(new_skills(prior=prior), line_demonstrations(), 2)
    )


@pytest.mark.parametrize(
    ("new", "name"), [(new_tdmpc, "encoder"), (new_icvf, "encoder"), (over_own_skills, "prior")]
)
def test_a_users_own_network_is_passed_again(new, name, tmp_path):
    policy = train(new(**{name: nn.Linear(2, 4)}), updates=4)
    policy.save(tmp_path / "policy.pt")
    with pytest.raises(ext.InputError, match=rf"load\(path, {name}=\.\.\.\)"):
        ext.load(tmp_path / "policy.pt")
    loaded = ext.load(tmp_path / "policy.pt", **{name: nn.Linear(2, 4)})
    assert same(policy.checkpoint_state()["weights"], weights(loaded))


class Still(ext.SkillVAEPolicy):
    def decode(self, obs, skill):
        return 0 * super().decode(obs, skill)


def test_a_subclass_inside_a_policy_or_a_run_keeps_its_overrides(tmp_path):
    skills = host_training.train_offline(Still(**spaces_of(Line), skill_length=3), line_demonstrations(), 2)
    skills.save(path := tmp_path / "skills.pt")
    options = {"env": Line, "steps": 120, "n_envs": 2, "eval_episodes": 1, "final_episodes": 1}
    result = ext.train("skill-sac", skills=path, out=tmp_path / "run", SkillVAEPolicy=Still, **options)
    assert result.agent.act(np.float32([0, 1])) == 2
    with pytest.raises(ext.InputError, match=r"load\(path, SkillVAEPolicy=Still\)"):
        ext.Agent.load(tmp_path / "run")
    with pytest.raises(ext.InputError, match="SkillVAEPolicy must be a subclass"):
        ext.load(tmp_path / "run", SkillVAEPolicy=ext.SACPolicy)


def test_a_script_cannot_resume_as_another_class(tmp_path):
    def resume(kind):
        policy = kind(**spaces_of(Line), skill_length=3)
        with ext.resumable(tmp_path, policy, policy.process_buffer(line_demonstrations())) as run:
            run.state.save(0, {})

    resume(Still)
    with pytest.raises(ext.InputError, match="holds a Still, not a SkillVAEPolicy"):
        resume(ext.SkillVAEPolicy)


@pytest.mark.parametrize(
    ("obs", "message"), [([0.0], "shape"), ([[0.0, 1.0]], "one observation"), ([np.nan, 1], "NaN")]
)
def test_an_agent_refuses_a_bad_observation(saved, obs, message):
    with pytest.raises(ext.InputError, match=message):
        ext.Agent.load(saved).act(obs)
