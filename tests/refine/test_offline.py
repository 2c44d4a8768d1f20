"""Refining on logs alone: known answers, each kind of reward, and such a run among the others."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tianshou_ext as ext
from tests import host_training
from tests.bc.cases import new_bc
from tests.cases import same, weights
from tests.commands import LINE, run
from tests.core.test_one_way_of_acting import assert_plays_as_its_agent
from tests.tasks import Line
from tianshou_ext.algorithms.refine.logs import are_mixed, steps_to_clone, tremble_too
from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.data.episodes.episode import RecordedEnv

QUICK = {"width": 32, "critic_warmup": 100, "critic_lr": 3e-3, "tau": 0.2, "samples": 4, "gamma": 0.9}
CLONE = {"width": 32, "lr": 1e-2, "head": "regression", "keep_failures": True}
SIZES = {"steps": 200, "batch_size": 64, "progress": False}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@cache
def trips(goal=0.8):
    """Three steps each, from anywhere and mostly away from `goal`. The task takes five or more."""
    rng, episodes = np.random.default_rng(0), []
    for start in rng.uniform(-0.79, 0.79, 200):
        moves = np.sign(goal) * rng.choice([-1, -1, 1]) * rng.uniform(0.7, 1, 3)
        x = np.append(start, start + 0.15 * moves.cumsum()).astype(np.float32)
        reached = x[1:] / goal >= 1
        end = reached.argmax() + 1 if reached.any() else 3
        obs, act = np.stack([x, 0 * x + 1], 1), np.float32(2 + moves[:, None])
        episodes.append(ext.Episode(obs[: end + 1], act[:end], 1.0 * reached[:end], bool(reached.any())))
    return ext.Episodes(episodes)


def save_flat(path, **columns):
    """The trips with no rewards and no terminations, and `columns` as functions of an episode."""
    columns |= {
        "obs": lambda one: one.obs[:-1],
        "next_obs": lambda one: one.obs[1:],
        "act": lambda one: one.act,
        "truncated": lambda one: np.arange(one.n_steps) == one.n_steps - 1,
    }
    np.savez(path, **{name: np.concatenate([of(one) for one in trips()]) for name, of in columns.items()})
    return path


def refine(out, data, policy=None, **options):
    clone = {"steps": 40, "batch_size": 64, "policy": CLONE}
    options = SIZES | {"pretrain": clone, "policy": QUICK | (policy or {})} | options
    return ext.train("refine", data=data, out=out, **options)


def success(path):
    return ext.evaluate(path, env=Line, episodes=10)["success"]


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    trips().save(folder / "logs.npz")
    refine(folder / "run", folder / "logs.npz")
    return folder / "run"


def test_it_joins_trips_of_which_none_does_the_task(offline):
    assert (success(offline / "bc"), success(offline)) == (0, 1)


def test_it_follows_the_rewards_and_not_the_majority():
    """The control: here most trips lead to the environment's goal, and the logs pay for the other end."""
    refine("run", trips(-0.8))
    assert success("run") == 0
    assert (
        ext.Agent.load("run/bc").act(np.float32([0, 1])) > 2 > ext.Agent.load("run").act(np.float32([0, 1]))
    )


def test_the_result_is_marked_as_not_evaluated(offline):
    result = json.loads((offline / "result.json").read_text())
    assert (result["evaluated"], result["env_steps"], result["eval_steps"]) == (False, 0, 0)
    assert result["summary"][0].startswith("not evaluated")
    assert not {"return", "success"} & result.keys()


@pytest.mark.parametrize("choices", [False, True])
def test_on_the_hosts_own_offline_trainer(choices):
    data, spaces = trips(), {}
    if choices:
        data = data.with_episodes(replace(one, act=(one.act[:, 0] > 2).astype(int)) for one in data)
        spaces = {"action_space": gym.spaces.Discrete(2)}
    clone = host_training.train_offline(new_bc(Line, **spaces, **CLONE), data, 40)
    policy = host_training.train_offline(ext.RefinePolicy(clone=clone, **QUICK), data, 200, 64)
    before, after = (
        np.mean([ext.Agent(x).act(np.float32([0, 1])) for _ in range(5)]) for x in (clone, policy)
    )
    assert before < (0.5 if choices else 2) < after


@pytest.mark.parametrize("name", ["success", "infos/is_success"])
def test_success_flags_stand_in_for_rewards(name):
    zeros = {"rewards": lambda one: 0 * one.rew} if "/" in name else {}
    refine("run", save_flat("logs.npz", **{name: lambda one: one.rew > 0}, **zeros))
    assert success("run") == 1


def test_the_verdicts_of_a_recording_stand_in_for_rewards():
    unpaid = (replace(one, rew=0 * one.rew, terminated=False, success=one.terminated) for one in trips())
    policy = ext.RefinePolicy(clone=host_training.train_offline(new_bc(Line), trips(), 1))
    policy.process_buffer(ext.Episodes(unpaid))
    read = [(one.rew.tolist(), one.terminated) for one in policy.demonstrations]
    assert read == [(one.rew.tolist(), one.terminated) for one in trips()]


def test_a_reward_is_learned_from_the_marked_episodes_alone():
    """Taking every trip's end for a success, it would find one everywhere."""
    result = refine("run", save_flat("logs.npz", success=lambda one: one.rew > 0), {"learned_reward": True})
    policy = ext.load("run")
    obs = torch.tensor([[-0.9, 1], [0, 1], [0.5, 1], [0.88, 1]])
    assert (policy.rewards.detector(policy.clone.read(obs, obs)) > 0).tolist() == [False] * 3 + [True]
    assert (policy.config.learned_reward, success("run")) == ("marked", 1)
    assert result["detector"]["recall"] > 0.8


@pytest.mark.parametrize("head", ["regression", "flow"])
def test_episodes_that_all_succeed_give_their_clone_unless_samples_are_asked_for(head):
    data = trips().filter(lambda one: one.terminated)
    data = data.with_episodes(replace(one, rew=None) for one in data)
    options = {"assume_success": True, "critic_warmup": 10}
    clone = {"steps": 40, "batch_size": 64, "policy": CLONE | {"head": head}}
    result = refine("run", data, options | {"samples": None}, steps=20, pretrain=clone)
    played, cloned = (ext.evaluate(path, env=Line, episodes=5) for path in ("run", "run/bc"))
    assert (result["mixed_logs"], result["samples"]) == (False, 1)
    assert (played["return"], played["length"]) == (cloned["return"], cloned["length"])
    assert refine("asked", data, options, steps=20, bc="run/bc", pretrain={})["samples"] == QUICK["samples"]


def test_dropout_is_kept_for_steps_that_tremble_as_the_others_do(offline):
    shaken = [replace(one, act=np.float32([[1.1], [2.9], [1.1]])[: one.n_steps]) for one in trips()]
    policy, n_calm = ext.load(offline), sum(one.n_steps for one in trips())
    experience = policy.experience_of(policy.process_buffer([*trips(), *shaken]))
    assert [tremble_too(experience, np.arange(n_calm) + first) for first in (0, n_calm)] == [False, True]


def test_each_task_has_its_best_episodes_cloned_back():
    logs = trips().as_task("right") + trips(-0.8).filter(lambda one: not one.terminated).as_task("unpaid")
    refine("run", logs, steps=2)
    policy = ext.load("run")
    experience = policy.experience_of(policy.process_buffer(logs))
    rows = steps_to_clone(experience, lambda inputs: inputs.new_zeros(len(inputs)), 1_000)
    assert 0 < np.mean(rows < sum(one.n_steps for one in trips())) < 1


def logged(*groups):
    """Each group is a count, the rewards and whether they terminate."""
    return [Trajectory(None, None, torch.tensor(rew), ends) for n, rew, ends in groups for _ in range(n)]


@given(st.floats(0.01, 100), st.integers(1, 5))
def test_logs_are_mixed_by_what_episodes_achieve_at_any_scale_and_speed(scale, slower):
    def mixed(*groups):
        varied = [
            (n, np.repeat(rew, slower if i else 1) * scale, ends) for i, (n, rew, ends) in enumerate(groups)
        ]
        return are_mixed(logged(*varied), action_width=1)

    assert not mixed((5, [0, 1], True), (4, [0, 0, 1], True), (1, [0, 0], False))
    assert not mixed((5, [-1, 0, 0], False), (5, [-1, -1, 0], False))
    assert not mixed((5, [-1], True), (5, [-1, -1], True))
    assert mixed((5, [-1], True), (5, [-1, -1], False))
    assert mixed((5, [1], True), (5, [1, 1], True))
    assert mixed((1, [0, 1], True), (30, [0, 0], False))
    assert mixed((8, [0, 1, 0], False), (2, [0, 1, 0, 1], False))
    assert mixed((9, [0, 0], False), (1, [0, -1], True))


def test_logs_are_not_thinned_out_to_fewer_episodes_than_an_action_has_numbers():
    logs = logged((8, [0, 1], True), (17, [0, 0], False))
    assert [are_mixed(logs, action_width) for action_width in (8, 9)] == [True, False]


def test_a_longer_run_is_the_same_whether_or_not_it_stopped_on_the_way(offline):
    data, short = offline.with_name("logs.npz"), {"critic_warmup": 10}
    for out, budgets in {"whole": [50], "parts": [30, 50]}.items():
        for steps in budgets:
            refine(out, data, short, steps=steps, bc=offline / "bc", pretrain={})
    assert same(weights(ext.load("whole")), weights(ext.load("parts")))
    assert ext.load("parts").learner.conduct == ext.load("whole").learner.conduct


@pytest.mark.slow
def test_the_export_plays_as_the_agent(offline):
    ext.export(offline, "policy.onnx")
    assert_plays_as_its_agent("policy.onnx", ext.Agent.load(offline), Line())


def test_an_online_run_starts_from_it_and_has_to_beat_it(offline, capsys):
    start = f"train refine --data {offline.with_name('logs.npz')} {LINE} --init {offline} --progress false"
    command = (
        f"{start} --steps 200 --eval-episodes 4 --final-episodes 4 --warmup-updates 50 --policy.samples 4"
    )
    assert run(f"{command} --out online") == 0
    result = json.loads(Path("online/result.json").read_text())
    assert (result["clone"]["success"], result["success"]) == (1, 1)  # its clone never succeeds
    assert "offline policy" in capsys.readouterr().out
    assert not Path("online/bc").exists()
    assert ext.load("online").gamma == QUICK["gamma"]
    assert run(f"{command} --steps 220 --out online") == 0
    assert run(f"{command} --policy.width 8 --out other") == 2
    assert "other sizes" in capsys.readouterr().err


def test_offline_leaves_out_the_environment_that_the_data_names():
    data = ext.Episodes([ext.Episode(np.random.rand(9, 3), np.random.rand(8, 1), np.random.rand(8))] * 3)
    data.env = RecordedEnv("Pendulum-v1", {})
    assert refine("run", data, offline=True, steps=2)["evaluated"] is False


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({}, "", "the logs have no rewards and mark no success"),
        ({"rew": lambda one: 0 * one.rew - 1}, "", "the logs pay -1 at every step and mark no success"),
        ({"success": lambda one: one.rew > 1}, "", "the logs pay 0 at every step and mark no success"),
        ({"success": lambda one: [one.terminated]}, "", "cannot read 'success' as the rewards"),
        ({"rew": lambda one: one.obs[1:, 0]}, "--policy.learned_reward marked", "marked as successes"),
        ({"rew": lambda one: one.rew}, "--n-envs 2", "--n-envs needs --env"),
        ({"rew": lambda one: one.rew}, "--final-episodes 2", "--final-episodes needs --env"),
        ({"rew": lambda one: one.rew}, "--policy.edit_size 1", "--policy.edit_size needs --env"),
        ({"rew": lambda one: one.rew}, f"--offline {LINE}", "--offline plays no episode"),
    ],
)
def test_bad_input_is_refused_before_the_clone_is_trained(columns, flags, message, capsys):
    assert run(f"train refine --data {save_flat('logs.npz', **columns)} {flags} --out run") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("run").exists()
