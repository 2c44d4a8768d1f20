"""The refiner on tasks with known answers, its gate, and what a run tells its user."""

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
from tests.bc.test_bc import record
from tests.cases import same, train, weights
from tests.commands import LINE, ONLINE, run
from tests.refine.cases import new_refine, rewarded_demonstrations, trained_clone
from tests.tasks import Line
from tianshou_ext.algorithms.refine.experience import Trajectory
from tianshou_ext.algorithms.refine.gate import Gate
from tianshou_ext.algorithms.refine.networks import joined
from tianshou_ext.algorithms.refine.report import warn_about_rewards
from tianshou_ext.envs.monitor import Outcome

QUICK = {"width": 32, "critic_warmup": 40, "clone_interval": 100, "clone_updates": 20, "clone_lr": 3e-3}
QUICK |= {"critic_lr": 3e-3, "actor_lr": 1e-3, "tau": 0.2, "average_tau": 0.1}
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
    clone = {"steps": 60, "final_episodes": 1, "policy": {"width": 32, "lr": 1e-2}}
    sizes = {"steps": steps, "batch_size": 64, "eval_every": 300, "eval_episodes": 20, "final_episodes": 20}
    options = sizes | {"pretrain": clone, "progress": False, "policy": QUICK | (policy or {})} | options
    return ext.train("refine", env=env, data=data, out=out, **options)


# Learning


@pytest.mark.parametrize("reward", REWARDS)
def test_any_kind_of_reward_improves_a_slow_clone(reward, tmp_path):
    result = refine(tmp_path, partial(Paying, REWARDS[reward]), slow_demonstrations(REWARDS[reward]))
    assert result["clone"]["success"] < 0.5
    assert result["success"] == 1


def test_the_control_with_the_reward_reversed_gets_no_faster(tmp_path):
    def reward(x, reached):
        return -float(reached)

    result = refine(tmp_path, partial(Paying, reward), slow_demonstrations(reward))
    assert result["success"] <= result["clone"]["success"] < 0.5


def test_demonstrations_without_rewards_can_be_declared_successful(tmp_path):
    data = slow_demonstrations(REWARDS["sparse"]).filter(lambda one: one.terminated)
    bare = ext.Episodes(ext.Episode(one.obs[:-1], one.act) for one in data)
    env = partial(Paying, REWARDS["a cost for each step"])
    result = refine(tmp_path, env, bare, policy={"assume_success": True})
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
    options = {name: x for name, x in QUICK.items() if not name.startswith("clone")} | {"clone_updates": 0}
    policy = ext.RefinePolicy(clone=clone, demonstrations=data, gamma=chain.GAMMA, **options)
    train(policy, partial(chain.Chain, control), updates=400, batch_size=64)
    obs, act = oracles.tensor([one.obs[0] for one in data]), oracles.tensor([one.act[0] for one in data])
    chunk = clone.actions.normalize(obs, act - 2)[:, None]
    q = policy._experience.values.unscale(
        policy.critics(joined(clone.observations(obs), chunk)).sigmoid().mean(0)
    )
    state = (obs.numpy()[:, None] == chain.STATES).all(-1).argmax(1)
    exact = np.array([one.rew[0] for one in data]) + chain.GAMMA * np.append(chain.BEST_VALUES, 0)[state + 1]
    assert (np.sqrt(np.mean((q[:, 0].detach().numpy() - exact) ** 2)) < 0.2) != control


@pytest.mark.parametrize(("n_actions", "n_step", "updates"), [(8, 3, 0.375), (9, 5, 0.25)])
def test_the_schedule_follows_the_action_dimensions(n_actions, n_step, updates, tmp_path):
    def wide():
        env = gym.ActionWrapper(Line())
        env.action_space, env.action = gym.spaces.Box(1, 3, (n_actions,)), lambda action: action[:1]
        return env

    episodes = (replace(one, act=np.tile(one.act, n_actions)) for one in rewarded_demonstrations())
    result = refine(tmp_path, wide, ext.Episodes(episodes), 64)
    assert result.agent.policy.config.n_step == n_step
    assert result["updates"] == QUICK["critic_warmup"] + updates * (64 - 16 - 8)


@pytest.mark.parametrize(("error", "noise"), [(0, 1), (0.1, 1), (0.15, 0.73), (0.5, 0.5)])
def test_a_precise_clone_explores_by_more_of_its_errors(error, noise):
    clone = copy.deepcopy(trained_clone()[0])
    clone.action_variance.fill_(error**2)
    assert new_refine(clone=clone).config.noise == noise


class Sticky(Line):
    """Pays only once an action differs from the first, and shows nothing that a policy could act on."""

    def reset(self, **kwargs):
        self.first = None
        return np.float32([0, 1]), super().reset(**kwargs)[1]

    def step(self, action):
        self.t += 1
        self.first = action if self.first is None else self.first
        moved = bool(self.t % 2 and action != self.first)
        return np.float32([0, 1]), float(moved), moved, self.t >= 6, {"success": moved}


@pytest.mark.filterwarnings("ignore:the clone never earned")
@pytest.mark.parametrize(
    ("env", "deterministic", "noisy"), [(Sticky, None, True), (Sticky, True, False), (Line, None, False)]
)
def test_the_result_keeps_its_noise_only_where_it_stalls_without(env, deterministic, noisy, tmp_path):
    data = rewarded_demonstrations().filter(lambda one: one.terminated)
    result = refine(tmp_path, env, data, 64, {"deterministic_eval": deterministic})
    assert result["noisy"] == noisy == ("acts with its exploration noise" in result.summary[-1])
    assert ext.evaluate(tmp_path, env=env, episodes=5)["success"] == (noisy or env is Line)
    assert ext.evaluate(tmp_path, env=env, episodes=5, deterministic=True)["success"] == (env is Line)


def test_refining_starts_as_the_clone_and_leaves_the_users_copy_alone():
    clone, _ = trained_clone()
    before, policy = weights(clone), new_refine()
    obs = Line().reset(seed=0)[0]
    assert ext.Agent(policy).act(obs) == ext.Agent(clone).act(obs)
    train(policy, partial(Line, goal=0.1), updates=60)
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
        pretrain={"steps": 5, "final_episodes": 1},
    )
    assert result.agent.policy.clone.network.weight.shape == (2, 2)
    with pytest.raises(ext.InputError, match="pass it again"):
        ext.load(tmp_path)


# The experience


@example(capacity=4, lengths=[1, 1, 4], vector=False)
@settings(max_examples=20)
@given(
    capacity=st.integers(4, 12),
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=12),
    vector=st.booleans(),
)
def test_the_experience_is_the_same_when_kept_up_as_when_rebuilt(capacity, lengths, vector):
    """So a resumed run is exact, also when the buffer has gone round."""
    buffer = VectorReplayBuffer(2 * capacity, 2) if vector else ReplayBuffer(capacity)
    kept, rebuilt = (new_refine(demonstrations=[trained_clone()[1][0]]) for _ in range(2))
    episodes, count = [], 0
    for length in lengths:
        episodes.append(set(range(count, count + length)))
        for t in range(length):
            obs, count = np.float32([[count / 100, 1]]), count + 1
            ends = {"terminated": [t == length - 1], "truncated": [False]}
            step = Batch(obs=obs, act=-obs[:, :1], rew=[count - 1.0], obs_next=obs + 0.01, **ends)
            buffer.add(step, buffer_ids=[int(vector)])
            rebuilt._experience = None
            for policy in (kept, rebuilt):
                policy.process_fn(Batch(), buffer, np.zeros(1))
            ours, theirs = kept._experience, rebuilt._experience
            rows = ours.good_rows
            assert ours.values == theirs.values
            assert rows.tolist() == theirs.good_rows.tolist()
            assert all(torch.equal(a[rows], b[rows]) for a, b in zip(ours.table, theirs.table, strict=True))
            listed = set(buffer.rew[ours.online_rows - len(ours.demo_rows)])
            assert listed == set().union(*(one for one in episodes if one & listed))
            if count < capacity:
                assert len(listed) == (count if t == length - 1 else count - t - 1)


def test_a_final_reward_counts_without_a_final_observation():
    clone, data = trained_clone()
    short = [ext.Episode(one.obs[:-1], one.act, one.rew) for one in data]
    kept = ext.RefinePolicy(clone=clone, demonstrations=short).demonstrations
    assert sum(one.rew.sum() for one in kept) == sum(one.rew.sum() for one in data) > 0


def test_another_runs_weights_are_only_a_candidate():
    other, policy = train(new_refine(), partial(Line, goal=0.1), updates=60), new_refine()
    other.incumbent_network.load_state_dict(other.clone.network.state_dict())
    policy.start_from(other.state_dict())
    assert same(weights(policy.editor), weights(other.editor))
    assert same(weights(policy.incumbent_network), weights(trained_clone()[0].network))
    other.observations.standardizer.mean += 1
    with pytest.raises(ext.InputError, match="pass that run's clone"):
        policy.start_from(other.state_dict())


def test_a_prioritised_buffer_is_refused():
    with pytest.raises(ext.InputError, match="no prioritised buffer"):
        train(new_refine(), buffer=PrioritizedVectorReplayBuffer(400, 4, alpha=0.6, beta=0.4))


# The gate


def outcomes(successes, length=100, pay=1.0):
    return [Outcome(pay * (i < successes), length + i % 3, i < successes, i < successes) for i in range(50)]


@pytest.mark.parametrize(
    ("clone", "incumbent", "candidate", "admitted"),
    [
        (outcomes(20), outcomes(20), outcomes(30), True),
        (outcomes(20), outcomes(20), outcomes(22), False),  # chance
        (outcomes(20), outcomes(20), outcomes(20), False),
        (outcomes(50), outcomes(50), outcomes(50, length=80), True),  # a tie goes to the faster
        (outcomes(50), outcomes(50), outcomes(49, length=10), False),  # but only a tie
        (outcomes(40), outcomes(40), outcomes(35, pay=5), False),  # success comes before the return
        (outcomes(20), outcomes(40), outcomes(35), False),
        (outcomes(20), outcomes(40), outcomes(41), True),
        (outcomes(0), outcomes(0), outcomes(0, length=5), False),  # failing sooner is no gain
        ((), outcomes(30), outcomes(31, pay=0.5), True),  # with no clone to beat, any more successes do
        ((), outcomes(30), outcomes(29, pay=5), False),
    ],
)
def test_the_gate_admits_only_a_real_gain(clone, incumbent, candidate, admitted):
    assert Gate(0, clone, incumbent).admits(candidate, 0.99) == admitted


@pytest.mark.parametrize(
    ("played", "failures", "stops"),
    [(10, 0, False), (10, 1, False), (10, 6, True), (20, 0, False), (20, 1, True)],
)
def test_a_candidate_that_is_behind_stops_early(played, failures, stops):
    candidate = outcomes(played - failures)[:played]
    assert Gate(0, outcomes(50), outcomes(50)).rules_out(candidate, 0.99) == stops


def test_a_candidate_that_is_no_better_is_rarely_admitted():
    def play():
        return [Outcome(float(x), 100, bool(x), bool(x)) for x in np.random.rand(50) < 0.5]

    assert np.mean([Gate(0, clone := play(), clone).admits(play(), 0.99) for _ in range(300)]) < 0.08


@pytest.mark.parametrize("push", [-1, 1])
def test_a_gated_policy_acts_as_the_incumbent_even_after_loading(push, tmp_path):
    data = slow_demonstrations(REWARDS["sparse"])
    clone = host_training.train_offline(new_bc(lr=1e-2), data, 40)
    policy, obs = ext.RefinePolicy(clone=clone, demonstrations=data), Line().reset(seed=0)[0]
    policy.average_editor[-1].bias.fill_(push)
    candidate, cloned = ext.Agent(policy).act(obs), ext.Agent(clone).act(obs)
    measures = policy.gate(Line, episodes=40)
    policy.average_editor[-1].bias.fill_(-0.1)
    policy.save(tmp_path / "policy.pt")
    assert ext.Agent.load(tmp_path / "policy.pt").act(obs) == (candidate if push > 0 else cloned)
    assert measures["candidate_success"] == (push > 0)
    assert ext.load(tmp_path / "policy.pt").gate(Line, episodes=40)["success"] == measures["success"] > 0


def test_a_run_that_goes_wrong_hands_back_its_clone(tmp_path):
    """The clone is as fast as can be, so any edit can only lose."""
    data = record(Line(), lambda _: np.float32([3]), 5)
    result = refine(tmp_path, Line, data, steps=300, policy={"assume_success": True, "max_edit": 1e4})
    obs = data[0].obs[0]
    assert result["incumbent_updates"] == 0
    assert result["return"] == result["clone"]["return"] == 1
    assert result.agent.act(obs) == ext.Agent.load(tmp_path / "bc").act(obs)
    assert "the clone is kept" in result.summary[0]


def test_a_run_goes_on_exactly_through_the_gate_and_the_cloning_back(tmp_path):
    data = slow_demonstrations(REWARDS["sparse"])
    whole = refine(tmp_path / "whole", Line, data, buffer_size=240)

    def stop(result):
        if result["env_steps"] > 400:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        refine(tmp_path / "broken", Line, data, buffer_size=240, callback=stop)
    assert ext.load(tmp_path / "broken").incumbent_updates
    assert refine(tmp_path / "broken", Line, data, buffer_size=240) | {"seconds": 0} == whole | {"seconds": 0}
    assert same(weights(ext.load(tmp_path / "whole")), weights(ext.load(tmp_path / "broken")))


# What a run says


def test_the_summary_sets_the_demonstrations_the_clone_and_the_result_side_by_side(trained):
    result = json.loads((trained / "refine/result.json").read_text())
    header, *rows = (line.split() for line in result["summary"][1:5])
    assert header == ["success", "at", "the", "end", "return", "length"]
    assert [row[0] for row in rows] == ["demonstrations", "clone", "result"]
    assert [float(row[1]) for row in rows] == [1, result["clone"]["success"], result["success"]]
    assert result["eval_steps"] > 0


@pytest.mark.parametrize(
    ("recorded", "paid", "message"),
    [
        ([0, 1], [0, 1], None),
        ([0, 1, 5], [0, 1], None),
        ([-1], [-1], None),
        (np.linspace(-9, 0, 99), np.linspace(-12, -1, 99), None),
        (None, [-1, 0], None),
        ([0], [0], "demonstrations never earn"),
        ([-1], [-1, 0], "demonstrations never earn"),
        ([0, 1], [0], "never earned"),
        ([-0.1, 10], [-0.1], "never earned"),
        (None, [0], "never earned"),
        ([0, 1], [-1, 0], "never seems to pay"),
        ([0, 1], [-1], "never seems to pay"),
        ([0, 1], [0, 10], "never seems to pay"),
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
        ("--data data.npz --env CartPole-v1", "must be continuous"),
        ("--data data.npz --env Pendulum-v1 --policy.assume_success true", "does not fit the environment"),
        ("--bc bc --env Pendulum-v1", "made for other spaces"),
        ("--bc skills", "not a BCPolicy"),
        ("--bc bc --episode-length 5", "needs --data"),
        ("--bc bc --prioritized true", "cannot be prioritized"),
        ("", "needs --bc"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(arguments, message, among_runs, capsys, tmp_path):
    assert run(f"train refine {ONLINE} {arguments} --out new") == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not list((tmp_path / "work/new").rglob("*.*"))


def test_a_clone_whose_data_has_moved_asks_for_it(among_runs, capsys, tmp_path):
    (tmp_path / "work/data.npz").rename("moved.npz")
    assert run(f"train refine {LINE} --bc bc --out new") == 2
    assert "pass them as --data" in capsys.readouterr().err
