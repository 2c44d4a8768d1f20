"""The refiner on tasks with known answers, and what a run tells its user."""

import copy
import json
import warnings
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tianshou.data import Batch, PrioritizedVectorReplayBuffer, ReplayBuffer, VectorReplayBuffer

import tianshou_ext as ext
from tests import chain, host_training, oracles
from tests.bc.cases import new_bc
from tests.bc.tasks import Pad, clone_of, reaches
from tests.bc.test_bc import record
from tests.cases import same, train, weights
from tests.commands import LINE, ONLINE, run
from tests.marks import slow_except
from tests.refine.cases import new_refine, rewarded_demonstrations, trained_clone
from tests.runs.test_export import assert_plays_as_its_agent
from tests.tasks import Line
from tianshou_ext.algorithms.refine.networks import score
from tianshou_ext.algorithms.refine.report import warn_about_rewards
from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.host import subbuffers
from tianshou_ext.host.action_spaces import to_row
from tianshou_ext.storage.checkpoint import read_checkpoint
from tianshou_ext.storage.plain import from_plain

QUICK = {"width": 32, "critic_warmup": 40, "critic_lr": 3e-3, "actor_lr": 1e-3, "tau": 0.2, "samples": 4}
QUICK |= {"edit_size": 1.5}
ASSUMED = "--data data.npz --policy.assume_success true"
REWARDS = {
    "sparse": lambda x, reached: float(reached),
    "a cost for each step": lambda x, reached: -1.0,
    "staged, in thousands": lambda x, reached: 100.0 * (x > 0.4) + 50_000 * reached,
    "dense, in thousandths": lambda x, reached: 1e-3 * (x - 0.8),
}


class Paying(gym.Wrapper):
    def __init__(self, reward):
        super().__init__(Line())
        self.reward = reward

    def step(self, action):
        obs, _, reached, truncated, info = self.env.step(action)
        return obs, self.reward(obs[0], reached), reached, truncated, info


def slow_demonstrations(reward):
    """They are so slow that most run out of time."""
    episodes = []
    for one in record(Line(), lambda _: np.float32([np.clip(np.random.normal(2.42, 0.25), 1, 3)]), 20):
        x = one.obs[1:, 0]
        rew = np.array([reward(*step) for step in zip(x, x >= 0.8, strict=True)])
        episodes.append(ext.Episode(one.obs, one.act, rew, bool(x[-1] >= 0.8)))
    return ext.Episodes(episodes)


def refine(out, env, data, steps=600, policy=None, **options):
    clone = {
        "steps": 60,
        "batch_size": 64,
        "policy": {"width": 32, "lr": 1e-2, "head": "regression", "keep_failures": True},
    }
    sizes = {
        "steps": steps,
        "batch_size": 64,
        "eval_episodes": 10,
        "final_episodes": 20,
        "updates_per_transition": 0.4,
    }
    options = sizes | {"pretrain": clone, "progress": False, "policy": QUICK | (policy or {})} | options
    return ext.train("refine", env=env, data=data, out=out, **options)


# Learning


@pytest.mark.parametrize("reward", slow_except(REWARDS, ["a cost for each step"]))
def test_any_kind_of_reward_improves_a_slow_clone(reward, tmp_path):
    result = refine(tmp_path, partial(Paying, REWARDS[reward]), slow_demonstrations(REWARDS[reward]))
    assert result["clone"]["success"] < 0.5
    assert result["success"] == 1


def test_the_control_with_the_reward_reversed_gets_no_faster(tmp_path):
    def reward(x, reached):
        return -float(reached)

    result = refine(tmp_path, partial(Paying, reward), slow_demonstrations(reward))
    assert max(result["success"], result["clone"]["success"]) < 0.5


@pytest.mark.slow
def test_demonstrations_without_rewards_can_be_declared_successful(tmp_path):
    data = slow_demonstrations(REWARDS["sparse"]).filter(lambda one: one.terminated)
    bare = ext.Episodes(ext.Episode(one.obs[:-1], one.act) for one in data)
    env = partial(Paying, REWARDS["a cost for each step"])
    result = refine(tmp_path, env, bare, 1_500, {"assume_success": True})
    assert result["success"] == result["demonstrations"]["success"] == 1
    assert result["length"] < result["clone"]["length"] - 2


@pytest.mark.parametrize("control", [False, True])
def test_q_values_on_the_chain(control):
    env, episodes = chain.Chain(control), []
    for seed in range(150):
        obs, act = env.reset(seed=seed)[0], np.float32([np.random.uniform(1, 3)])
        obs_next, rew, terminated, *_ = env.step(act)
        episodes.append(ext.Episode(np.array([obs, obs_next]), act[None], np.array([rew]), terminated))
    data = ext.Episodes(episodes)
    clone = host_training.train_offline(new_bc(chain.Chain, chunk_size=1, input_noise=0), data, 20)
    policy = ext.RefinePolicy(clone=clone, demonstrations=data, gamma=chain.GAMMA, **QUICK | {"samples": 16})
    train(policy, partial(chain.Chain, control), updates=400, batch_size=64)
    obs, act = oracles.tensor([one.obs[0] for one in data]), oracles.tensor([one.act[0] for one in data])
    chunk = clone.actions.normalize(obs, act - 2)[:, None]
    q = policy.returns.values().unscale(score(policy.critics, clone.read(obs, obs), chunk).sigmoid().mean(0))
    state = (obs.numpy()[:, None] == chain.STATES).all(-1).argmax(1)
    exact = np.array([one.rew[0] for one in data]) + chain.GAMMA * np.append(chain.BEST_VALUES, 0)[state + 1]
    assert (np.sqrt(np.mean((q.detach().numpy() - exact) ** 2)) < 0.2) != control
    assert np.allclose(policy.state_values(chain.STATES), chain.BEST_VALUES, atol=0.3) != control


class Buttons(gym.ActionWrapper):
    """Back, still or forward, and a second button that does nothing."""

    def __init__(self):
        super().__init__(Line())
        self.action_space = gym.spaces.MultiDiscrete([3, 2])

    def action(self, action):
        return np.float32([1 + action[0]])


@pytest.mark.slow
def test_choosing_alone_speeds_up_a_dithering_clone_of_discrete_actions(tmp_path):
    def dither(_):
        return [np.random.choice(3, p=[0.15, 0.3, 0.55]), np.random.randint(2)]

    data = ext.Episodes(
        replace(one, rew=1.0 * (one.obs[1:, 0] >= 0.8)) for one in record(Buttons(), dither, 40)
    )
    clone = {
        "steps": 150,
        "batch_size": 64,
        "policy": {"width": 32, "keep_failures": True, "chunk_size": 2, "head": "flow", "temperature": 1},
    }
    result = refine(tmp_path, Buttons, data, 900, {"samples": 16}, pretrain=clone, eval_episodes=15)
    assert result["clone"]["success"] < 0.7
    assert result["success"] > 0.9


@pytest.mark.parametrize("name", ["Tuple", "MultiBinary"])
@pytest.mark.parametrize("robot", [False, True])
def test_any_space_of_actions_is_stored_as_it_was_played(name, robot, tmp_path):
    data = Pad(name).demonstrations()
    with pytest.warns(UserWarning, match="never earned"):
        result = refine(
            tmp_path, partial(Pad, name), data, 30, {"assume_success": True}, robot=robot, warmup_updates=2
        )
    assert Pad(name).action_space.contains(result.agent.act(data[0].obs[0]))
    (file, *_) = sorted((tmp_path / "replay").iterdir())
    stored = from_plain(read_checkpoint(file))["rows"]
    played = [to_row(Pad(name).action_space, one) for one in result.agent.policy.map_action(stored.act)]
    assert np.abs(played[0] - Pad(name).right(*stored.obs[0])).max() < 0.7


def test_refining_starts_as_the_clone_and_leaves_the_users_copy_alone():
    clone, _ = trained_clone()
    before, policy = weights(clone), new_refine()
    obs = Line().reset(seed=0)[0]
    ours, cloned = oracles.same_noise(*(partial(ext.Agent(one).act, obs) for one in (policy, clone)))
    assert ours == cloned
    train(policy, partial(Line, goal=0.1), updates=120)
    assert same(before, weights(clone))
    assert not same(before, weights(policy.clone))


def test_a_network_of_ones_own_reaches_the_clone_that_is_trained_first(tmp_path):
    network = torch.nn.Linear(2, 2)
    result = refine(
        tmp_path,
        Line,
        rewarded_demonstrations(),
        steps=40,
        network=network,
        pretrain={"steps": 5},
    )
    assert result.agent.policy.clone.heads.network.weight.shape == (2, 2)
    with pytest.raises(ext.InputError, match="pass it again"):
        ext.load(tmp_path)


@pytest.mark.slow
def test_an_export_chooses_edits_and_holds_as_the_policy_does(tmp_path):
    episodes = [ext.Episode(one.obs[:16], 2 + one.act[:15] / 2) for one in reaches(6)]
    clone = clone_of(episodes, Line().action_space, 1, position_targets=[0], head="flow")
    policy = train(
        ext.RefinePolicy(clone=clone, demonstrations=episodes, learned_reward=True, **QUICK), updates=60
    )
    assert (policy.learner.conduct.samples, policy.learner.conduct.holds) == (4, True)
    policy.save(tmp_path / "policy.pt")
    ext.export(tmp_path / "policy.pt", tmp_path / "policy.onnx")
    assert_plays_as_its_agent(tmp_path / "policy.onnx", ext.Agent(policy), Line())


# The experience


@example(capacity=4, lengths=[1, 1, 4], vector=False, every=1)
@example(capacity=4, lengths=[2, 2, 2, 2], vector=False, every=4)
@settings(max_examples=30)
@given(
    capacity=st.integers(4, 12),
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=12),
    vector=st.booleans(),
    every=st.integers(1, 14),
)
def test_the_experience_is_the_same_when_kept_up_as_when_rebuilt(capacity, lengths, vector, every):
    """So a resumed run is exact, also when the buffer has gone round, once or more between two updates."""
    buffer = VectorReplayBuffer(2 * capacity, 2) if vector else ReplayBuffer(capacity)
    policy = new_refine(demonstrations=[trained_clone()[1][0]])
    episodes, count = [], 0
    for length in lengths:
        episodes.append(range(count, count + length))
        for t in range(length):
            obs, count = np.float32([[count / 100, 1]]), count + 1
            ends = {"terminated": [t == length - 1], "truncated": [False]}
            step = Batch(obs=obs, act=-obs[:, :1], rew=[count - 1.0], obs_next=obs + 0.01, **ends)
            buffer.add(step, buffer_ids=[int(vector)])
            if count % every:
                continue
            kept, rebuilt = policy.experience_of(buffer), copy.copy(policy).experience_of(buffer)
            assert kept is not rebuilt
            assert kept.ranking == rebuilt.ranking
            samples = (
                partial(lambda one: one.transitions(one.sample_for_critics(20)), x) for x in (kept, rebuilt)
            )
            assert all(map(torch.equal, *oracles.same_noise(*samples)))
            whole = [one for one in episodes if one.stop <= count and one.start > count - capacity]
            assert sorted(buffer.rew[kept.is_online]) == [step for one in whole for step in one]


def test_taking_in_an_episode_reads_only_its_own_rows(monkeypatch):
    policy, read = new_refine(), []
    collector = host_training.collector_for(policy, Line, count=1)
    collector.collect(n_step=600)
    policy.experience_of(collector.buffer)
    rows = subbuffers._Ring.rows
    monkeypatch.setattr(subbuffers._Ring, "rows", lambda ring, a, b: read.append(b - a) or rows(ring, a, b))
    collector.collect(n_step=12)
    policy.experience_of(collector.buffer)
    assert 0 < sum(read) <= 4 * 12


def test_a_final_reward_counts_without_a_final_observation():
    clone, data = trained_clone()
    short = [ext.Episode(one.obs[:-1], one.act, one.rew) for one in data]
    kept = ext.RefinePolicy(clone=clone, demonstrations=short).demonstrations
    assert sum(one.rew.sum() for one in kept) == sum(one.rew.sum() for one in data) > 0


def test_another_runs_weights_are_only_a_candidate():
    other, policy = train(new_refine(), partial(Line, goal=0.1), updates=120), new_refine()
    other.incumbent.take_over(other.learner)
    policy.start_from(other.state_dict())
    assert same(weights(policy.learner), weights(other.learner))
    assert same(weights(policy.incumbent.heads), weights(trained_clone()[0].heads))
    other.observations.standardizer.mean += 1
    with pytest.raises(ext.InputError, match="pass that run's clone"):
        policy.start_from(other.state_dict())


def test_a_prioritised_buffer_is_refused():
    with pytest.raises(ext.InputError, match="no prioritised buffer"):
        train(new_refine(), buffer=PrioritizedVectorReplayBuffer(400, 4, alpha=0.6, beta=0.4))


@pytest.mark.parametrize("n_envs", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_a_run_goes_on_exactly_through_the_gate_and_the_cloning_back(n_envs, tmp_path):
    data, options = (
        slow_demonstrations(REWARDS["sparse"]),
        {"buffer_size": 240, "n_envs": n_envs, "checkpoint_every": 50},
    )
    whole = refine(tmp_path / "whole", Line, data, **options)

    def stop(result):
        if result["env_steps"] > 500:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        refine(tmp_path / "broken", Line, data, callback=stop, **options)
    assert ext.load(tmp_path / "broken").trials.is_open
    assert refine(tmp_path / "broken", Line, data, **options) | {"seconds": 0} == whole | {"seconds": 0}
    assert same(weights(ext.load(tmp_path / "whole")), weights(ext.load(tmp_path / "broken")))


# What a run says


@pytest.mark.runs("refine")
def test_the_summary_sets_the_demonstrations_the_clone_and_the_result_side_by_side(trained):
    result = json.loads((trained / "refine/result.json").read_text())
    header, *rows = (line.split() for line in result["summary"][1:5])
    assert header == ["episodes", "success", "(95%", "interval)", "at", "the", "end", "return", "length"]
    assert [row[0] for row in rows] == ["demonstrations", "clone", "result"]
    assert [row[2] for row in rows] == [
        f"{x:.2f}" for x in (1, result["clone"]["success"], result["success"])
    ]
    for row, measures in zip(rows[1:], (result["clone"], result), strict=True):
        assert row[3:6] == [f"({measures['success_low']:.2f}", "to", f"{measures['success_high']:.2f})"]
    assert result["eval_steps"] > 0


@pytest.mark.parametrize(
    ("recorded", "paid", "message"),
    [
        ([0, 1], [0, 1], None),
        ([0, 1, 5], [0, 1], None),
        ([-1], [-1], None),
        (np.linspace(-9, 0, 99), np.linspace(-12, -1, 99), None),
        (None, [-1, 0], None),
        ([0], [-1, 0], None),
        ([0, 1], [0], "never earned"),
        ([-0.1, 10], [-0.1], "never earned"),
        (None, [0], "never earned"),
        (np.linspace(0, 5, 99), [0, 1], "never seems to pay"),
    ],
)
def test_warnings_about_rewards(recorded, paid, message):
    rew = None if recorded is None else torch.tensor(recorded)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_about_rewards(np.array(paid, float), False, [Trajectory(None, None, rew, True)])
    assert [message in str(one.message) for one in caught] == ([True] if message else [])


@pytest.mark.filterwarnings("error")
def test_ending_an_episode_of_costs_counts_as_a_reward():
    demonstrations = [Trajectory(None, None, None, True)]
    warn_about_rewards(np.array([-1.0]), True, demonstrations)
    with pytest.warns(UserWarning, match="never earned"):
        warn_about_rewards(np.array([-1.0]), False, demonstrations)


def test_a_run_warns_of_a_clone_that_never_earns(tmp_path):
    with pytest.warns(UserWarning, match="never earned a reward"):
        refine(tmp_path, partial(Line, goal=9), rewarded_demonstrations(), steps=40)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data data.npz", "--policy.assume_success true"),
        ("--bc bc", "--policy.assume_success true"),
        ("--data data.npz --env CartPole-v1 --policy.assume_success true", "does not fit"),
        ("--data data.npz --env Pendulum-v1 --policy.assume_success true", "does not fit the environment"),
        ("--bc bc --env Pendulum-v1", "made for other spaces"),
        ("--bc skills", "not a BCPolicy"),
        ("--bc bc --episode-length 5", "needs --data"),
        (f"{ASSUMED} --buffer-size 40 --env Pendulum-v1", "buffer_size must be at least 802"),
        (f"{ASSUMED} --steps 100 --warmup-steps 100", "warmup_steps must leave steps"),
        (f"{ASSUMED} --init sac", "not a RefinePolicy"),
        (f"{ASSUMED} --policy.width 10000000", "memory ran out"),
        (f"{ASSUMED} --pretrain.policy.width 10000000", "memory ran out"),
        ("", "needs --bc"),
    ],
)
@pytest.mark.runs("bc", "sac", "skills")
def test_bad_input_is_one_line_and_leaves_nothing(arguments, message, among_runs, capsys, tmp_path):
    assert run(f"train refine {ONLINE} {arguments} --out new") == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "work/new").exists()


@pytest.mark.runs("bc")
def test_a_clone_whose_data_has_moved_asks_for_it(among_runs, capsys, tmp_path):
    (tmp_path / "work/data.npz").rename("moved.npz")
    assert run(f"train refine {LINE} --bc bc --out new") == 2
    assert "pass them as --data" in capsys.readouterr().err
