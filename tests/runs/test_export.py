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
from tests.families import RUNS
from tests.ppo.cases import new_ppo
from tests.sac.cases import new_sac
from tests.skills.cases import new_skill_sac, new_skills, over_encoder, trained_skills
from tests.tasks import CameraLine, DictLine, PixelLine, Spot, line_demonstrations
from tianshou_ext.envs.make import make_env
from tianshou_ext.host.action_spaces import to_row
from tianshou_ext.nn.observations import leaves
from tianshou_ext.runs.export import feed_the_noise
from tianshou_ext.runs.folder import RunFolder


def assert_plays_as_its_agent(path, agent, env):
    """The loop that the docs give, on real episodes. Any noise of the model is replaced by the agent's."""
    model, deterministic = onnx.load(path), agent.policy.graph().deterministic
    noise = feed_the_noise(model)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    kinds = {"tensor(int64)": np.int64, "tensor(uint8)": np.uint8, "tensor(float)": np.float32}
    for seed in range(2):
        feed = {port.name: np.zeros(port.shape, kinds[port.type]) for port in session.get_inputs()}
        obs, done = env.reset(seed=seed)[0], False
        agent.reset()
        while not done:
            feed |= {name: part[None] for name, part in leaves(obs, "obs").items() if name in feed}
            start = torch.get_rng_state()
            feed |= {name: torch.randn(shape).numpy() for name, shape in noise.items()}
            torch.set_rng_state(start)
            action, *state = session.run(None, feed)
            feed |= {port.name[5:]: x for port, x in zip(session.get_outputs()[1:], state, strict=True)}
            expected = agent.act(obs, deterministic=deterministic)
            np.testing.assert_allclose(action[0].ravel(), to_row(env.action_space, expected), 1e-5, 1e-4)
            obs, _, terminated, truncated, _ = env.step(expected)
            done = terminated or truncated


@pytest.mark.parametrize("name", RUNS)
def test_every_recipe_exports(name, trained, tmp_path, capsys):
    out = tmp_path / "policy.onnx"
    assert run(f"export {trained / name} --out {out}") == 0
    assert ("without the planner" in capsys.readouterr().out) == ("tdmpc" in name)
    if name == "icvf":
        obs, goal = np.float32([[0.1, 1]]), np.float32([[0.7, 1]])
        (value,) = onnxruntime.InferenceSession(out).run(None, {"obs": obs, "goal": goal})
        np.testing.assert_allclose(value, ext.load(trained / name).value(obs, goal), atol=1e-4)
        return
    agent = ext.Agent.load(trained / name)
    if "tdmpc" in name:
        agent.policy.config = replace(agent.policy.config, act_with="actor")
    assert_plays_as_its_agent(out, agent, make_env(RunFolder(trained / name).environment()[0]))


def open_skills():
    skills = new_skills(DictLine, decoding="open-conditioned", frames=2, bound_actions="tanh")
    return host_training.train_offline(skills, line_demonstrations(DictLine), 2)


@pytest.mark.parametrize(
    ("new", "new_env"),
    [
        (open_skills, DictLine),
        (lambda: train(new_skill_sac(PixelLine, trained_skills(PixelLine)), PixelLine, 4), PixelLine),
        (
            lambda: train(new_ppo(Spot, action_space=Spot(5).action_space), lambda: Spot(5), 1),
            lambda: Spot(5),
        ),
        (lambda: train(new_ppo(CameraLine), CameraLine, 1), CameraLine),
    ],
    ids=["open skills on pairs of dicts", "pixels", "discrete", "two cameras"],
)
def test_other_observations_and_actions(new, new_env, tmp_path):
    new().save(tmp_path / "policy.pt")
    ext.export(tmp_path / "policy.pt", tmp_path / "policy.onnx")
    assert_plays_as_its_agent(tmp_path / "policy.onnx", ext.Agent.load(tmp_path / "policy.pt"), new_env())


def test_a_frozen_encoder_is_exported_and_takes_each_cameras_raw_frames(tmp_path):
    encoder = Camera().requires_grad_(False)
    policy = train(over_encoder(new_skill_sac)(CameraLine, encoder), CameraLine, 4)
    policy.save(tmp_path / "policy.pt")
    ext.export(tmp_path / "policy.pt", tmp_path / "policy.onnx", encoder=encoder)
    assert_plays_as_its_agent(tmp_path / "policy.onnx", ext.Agent(policy), CameraLine())


def test_a_model_that_differs_from_the_agent_is_not_written(tmp_path, monkeypatch):
    train(new_sac(encoder=nn.Linear(2, 4))).save(tmp_path / "policy.pt")
    monkeypatch.setattr(ext.SACPolicy, "traced_map_action", lambda policy, act: act)
    with pytest.raises(ext.InputError, match="differs from the agent"):
        ext.export(tmp_path / "policy.pt", tmp_path / "policy.onnx", encoder=nn.Linear(2, 4))
    assert not (tmp_path / "policy.onnx").exists()


def test_export_cannot_overwrite_a_checkpoint(trained, capsys):
    assert run(f"export {trained}/sac --out {trained}/sac/policy.pt") == 2
    assert "should end in .onnx" in capsys.readouterr().err
