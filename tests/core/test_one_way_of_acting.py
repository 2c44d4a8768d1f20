"""The contract of acting: an evaluation, an `Agent` and the ONNX model are one policy."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy.stats import ks_2samp

import tianshou_ext as ext
from tests.families import RUNS
from tests.marks import slow_except
from tianshou_ext.envs.make import make_env
from tianshou_ext.host.action_spaces import from_row, to_row
from tianshou_ext.nn.observations import leaves
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.export_check import SeededModel
from tianshou_ext.runs.folder import RunFolder

TYPES = {"tensor(int64)": np.int64, "tensor(uint8)": np.uint8, "tensor(float)": np.float32}


class SameNoise(gym.Wrapper):
    """Seeds torch before every decision, and notes the actions."""

    def reset(self, **kwargs):
        self.actions = []
        torch.manual_seed(0)
        return self.env.reset(**kwargs)

    def step(self, action):
        self.actions.append(to_row(self.action_space, action))
        torch.manual_seed(len(self.actions))
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated or len(self.actions) == 12, info


def actions_of(act, env):
    obs, done = env.reset(seed=0)[0], False
    while not done:
        obs, _, terminated, truncated, _ = env.step(act(obs))
        done = terminated or truncated
    return env.actions


def assert_plays_as_its_agent(path, agent, env):
    """Action by action with the same noise, and in the distribution of the first action with their own."""
    env, model = SameNoise(env), SeededModel(onnx.load(path))
    agent.reset()
    Evaluator(agent.policy, lambda: env, 1).play(1, seed=0)
    evaluated = env.actions
    np.testing.assert_allclose(actions_of(agent.act, env), evaluated, atol=1e-5)
    exported = actions_of(lambda obs: from_row(env.action_space, model(obs=obs).ravel()), env)
    np.testing.assert_allclose(exported, evaluated, 1e-5, 1e-4)

    onnxruntime.set_seed(0)
    session, obs, count = onnxruntime.InferenceSession(path), env.reset(seed=0)[0], 200
    feed = {port.name: np.zeros(port.shape, TYPES[port.type]) for port in session.get_inputs()}
    feed |= {name: part[None] for name, part in leaves(obs, "obs").items() if name in feed}
    exported = np.array([session.run(None, feed)[0].ravel() for _ in range(count)], float)
    ours = np.array([to_row(env.action_space, agent.reset() or agent.act(obs)) for _ in range(count)])
    # Not by their moments: the rare ways of a mixture make those vary widely.
    for theirs, own in zip(exported.T, ours.T, strict=True):
        assert ks_2samp(theirs - 1e-4, own, "less").pvalue > 1e-3
        assert ks_2samp(theirs + 1e-4, own, "greater").pvalue > 1e-3


@pytest.mark.parametrize("name", slow_except([name for name in RUNS if name != "icvf"], ["bc", "sac"]))
def test_every_recipe_that_acts(name, trained, tmp_path):
    run, out = trained / name, tmp_path / "policy.onnx"
    policy, env = ext.load(run), RunFolder(run).environment()[0]
    options = {}
    if "tdmpc" in name:
        played = SameNoise(make_env(env))
        Evaluator(policy, lambda: played, 1).play(1, seed=0)
        np.testing.assert_allclose(played.actions, actions_of(ext.Agent(policy).act, played), atol=1e-5)
        policy.config = replace(policy.config, act_with="actor")
        options = {"actor_only": True, "env": env, "episodes": 1}
    ext.export(run, out, **options)
    assert_plays_as_its_agent(out, ext.Agent(policy), make_env(env))
