"""What `export` does beyond the contract of acting, which `tests/core` holds for every recipe."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.cases import Camera, train
from tests.commands import run
from tests.core.test_one_way_of_acting import assert_plays_as_its_agent
from tests.families import CASES
from tests.ppo.cases import new_ppo
from tests.ppo.test_familiar import new_env, well_trained
from tests.sac.cases import new_sac
from tests.skills.cases import new_skill_sac, new_skills, over_encoder
from tests.tasks import CameraLine, DictLine, Line, Spot, line_demonstrations
from tianshou_ext.runs.export_check import SeededModel

NEW = {case.name: case.new for case in CASES}
SLOW = pytest.mark.slow


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def open_skills():
    skills = new_skills(DictLine, decoding="open-conditioned", frames=2, bound_actions="tanh")
    return host_training.train_offline(skills, line_demonstrations(DictLine), 2)


@pytest.mark.parametrize(
    ("new", "new_env"),
    [
        pytest.param(
            lambda: train(NEW["DDPGPolicy"](deterministic_eval=False), updates=2), Line, id="OU noise"
        ),
        pytest.param(
            lambda: train(new_ppo(Spot, action_space=Spot(5).action_space), lambda: Spot(5), 1),
            lambda: Spot(5),
            id="choices",
        ),
        pytest.param(open_skills, DictLine, id="open skills on pairs of dicts", marks=SLOW),
        pytest.param(
            lambda: train(NEW["MDGPSPolicy"](deterministic_eval=False), updates=1),
            Line,
            id="float64",
            marks=SLOW,
        ),
        pytest.param(
            lambda: well_trained(miss_rate=0.1), lambda: new_env("Z4C4"), id="familiar scenes", marks=SLOW
        ),
    ],
)
def test_other_observations_actions_and_noise(new, new_env, tmp_path):
    new().save(tmp_path / "policy.pt")
    ext.export(tmp_path / "policy.pt", tmp_path / "policy.onnx")
    assert_plays_as_its_agent(tmp_path / "policy.onnx", ext.Agent.load(tmp_path / "policy.pt"), new_env())


@SLOW
def test_a_frozen_encoder_is_exported_and_takes_each_cameras_raw_frames(tmp_path):
    encoder = Camera().requires_grad_(False)
    policy = train(over_encoder(new_skill_sac)(CameraLine, encoder), CameraLine, 4)
    policy.save(tmp_path / "policy.pt")
    ext.export(tmp_path / "policy.pt", tmp_path / "policy.onnx", encoder=encoder)
    assert_plays_as_its_agent(tmp_path / "policy.onnx", ext.Agent(policy), CameraLine())


@pytest.mark.runs("icvf")
def test_a_value_is_exported(trained, tmp_path):
    assert run(f"export {trained / 'icvf'} --out {tmp_path}/value.onnx") == 0
    obs, goal = np.float32([[0.1, 1]]), np.float32([[0.7, 1]])
    (value,) = onnxruntime.InferenceSession(tmp_path / "value.onnx").run(None, {"obs": obs, "goal": goal})
    np.testing.assert_allclose(value, ext.load(trained / "icvf").value(obs, goal), atol=1e-4)


def test_the_limit_on_each_step_goes_with_the_model(tmp_path):
    options = {"steps": 10, "progress": False, "policy": {"width": 8, "chunk_size": 1, "head": "flow"}}
    ext.train("bc", data=line_demonstrations(), max_action_change=0.01, out=tmp_path / "run", **options)
    ext.export(tmp_path / "run", out := tmp_path / "policy.onnx")
    assert_plays_as_its_agent(out, ext.Agent.load(tmp_path / "run"), Line())
    model = SeededModel(onnx.load(out))
    actions = [torch.manual_seed(t) and model(obs=np.float32([0, 1])).item() for t in range(5)]
    assert abs(np.diff(actions)).max() == pytest.approx(0.01, abs=1e-6)
    assert metadata(out)["max_action_change"] == pytest.approx([0.01])


@pytest.mark.runs("tdmpc")
def test_a_planner_is_refused_until_its_actor_is_asked_for_which_is_then_scored(trained, tmp_path, capsys):
    command = f"export {trained / 'tdmpc'} --out {tmp_path}/policy.onnx"
    for flags, way_forward in [("", "pass --actor-only"), ("--actor-only", "pass --env tests.tasks:Line")]:
        assert run(f"{command} {flags}") == 2
        assert way_forward in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

    assert run(f"{command} --actor-only --deterministic --env tests.tasks:Line --episodes 3") == 0
    assert "without its planner and without noise.\nIn 3 episodes of its own" in capsys.readouterr().out
    actor = ext.load(trained / "tdmpc")
    actor.config = replace(actor.config, act_with="actor", deterministic_eval=True)
    actor.save(tmp_path / "actor.pt")
    described = metadata(tmp_path / "policy.onnx")
    assert described["evaluation"] == ext.evaluate(tmp_path / "actor.pt", env=Line, episodes=3)
    assert described["deterministic"] is True
    assert (described["action"]["low"], described["action"]["high"]) == ([1], [3])


def test_a_model_that_differs_from_the_agent_is_not_written(tmp_path, monkeypatch):
    train(new_sac(encoder=nn.Linear(2, 4))).save(tmp_path / "policy.pt")
    monkeypatch.setattr(ext.SACPolicy, "traced_map_action", lambda policy, act: act)
    with pytest.raises(ext.InputError, match="differs from the agent"):
        ext.export(
            tmp_path / "policy.pt", tmp_path / "policy.onnx", encoder=nn.Linear(2, 4), deterministic=False
        )
    assert not (tmp_path / "policy.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out policy.pt", "should end in .onnx"),
        ("--out policy.onnx --actor-only", "has no planner"),
        ("--out policy.onnx --episodes 3", "for another policy than the run's own"),
    ],
)
@pytest.mark.runs("sac")
def test_bad_options_are_refused(flags, message, trained, capsys):
    assert run(f"export {trained / 'sac'} {flags}") == 2
    assert message in capsys.readouterr().err
