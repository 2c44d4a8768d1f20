"""The gate: its verdicts, who plays when, and what the budget pays for."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import tianshou_ext as ext
from tests import host_training
from tests.bc.cases import new_bc
from tests.bc.tasks import Fork, both_ways
from tests.bc.test_bc import record
from tests.cases import same, weights
from tests.refine.test_refine import REWARDS, refine, slow_demonstrations
from tests.tasks import Line
from tianshou_ext.algorithms.refine.policy import RefinePolicy
from tianshou_ext.algorithms.refine.rewards import Rewards
from tianshou_ext.algorithms.refine.trials import Played, Trials
from tianshou_ext.core.gate import admits, rules_out
from tianshou_ext.envs.monitor import Outcome
from tianshou_ext.runs.config import RunConfig


def outcomes(successes, length=100, pay=1.0, count=50):
    return [
        Outcome(pay * (i < successes), length + i % 3, i < successes, i < successes) for i in range(count)
    ]


def costs(length):
    return [Outcome(-length - i % 3, length + i % 3) for i in range(20)]


@pytest.mark.parametrize(
    ("clone", "incumbent", "candidate", "admitted"),
    [
        (outcomes(20), outcomes(20), outcomes(30), True),
        (outcomes(20), outcomes(20), outcomes(24), False),  # chance
        (outcomes(20), outcomes(20), outcomes(20), False),
        (outcomes(50), outcomes(50), outcomes(50, length=80), True),  # equal success goes to the faster
        (outcomes(50), outcomes(50), outcomes(47, length=10), False),  # but speed buys no success
        (outcomes(40), outcomes(40), outcomes(33, pay=5), False),  # and neither does the return
        (outcomes(20), outcomes(40), outcomes(35), False),
        (outcomes(20), outcomes(40), outcomes(40), False),  # a tie keeps the incumbent
        (outcomes(20), outcomes(40), outcomes(41), True),
        (outcomes(0), outcomes(0), outcomes(0, length=5), False),  # failing sooner is no gain
        (outcomes(0), outcomes(0), outcomes(1, count=1), False),  # one episode is no evidence
        (costs(200), costs(200), costs(150), True),
        (costs(200), costs(200), costs(400), False),
    ],
)
def test_the_gate_admits_only_a_real_gain(clone, incumbent, candidate, admitted):
    assert admits(candidate, clone, incumbent, 0.99) == admitted


@pytest.mark.parametrize(
    ("successes", "edit_size", "admitted"), [(34, 0, True), (34, 1, False), (37, 1, True)]
)
def test_edits_may_not_trade_any_success_for_speed(successes, edit_size, admitted):
    policy, clone = ext.RefinePolicy(clone=new_bc(), edit_size=edit_size), list(map(Played, outcomes(37)))
    quicker = list(map(Played, outcomes(successes, length=50)))
    policy.trials = Trials(clone=clone, incumbent=clone, candidate=quicker)
    policy.close_trial()
    assert policy.trials.incumbent == (quicker if admitted else clone)


@pytest.mark.parametrize(
    ("played", "successes", "stops"), [(4, 0, False), (5, 0, True), (10, 7, False), (20, 9, True)]
)
def test_a_candidate_that_is_clearly_behind_stops_early(played, successes, stops):
    assert rules_out(outcomes(successes, count=played), outcomes(40), 0.99) == stops


@pytest.mark.parametrize(("rate", "most"), [(0.6, 0.1), (0.45, 0.01)])
def test_a_candidate_that_is_no_better_is_rarely_admitted(rate, most):
    def play(rate):
        return [
            Outcome(float(x), np.random.randint(50, 150), x, x) for x in (np.random.rand(30) < rate).tolist()
        ]

    assert np.mean([admits(play(rate), clone := play(0.6), clone, 0.99) for _ in range(600)]) <= most


@pytest.mark.parametrize(
    ("alone", "rescued"), [(outcomes(1, count=2), outcomes(1)[0]), (costs(200), costs(9)[0])]
)
def test_a_rescued_episode_counts_as_the_worst(alone, rescued):
    trials = Trials(clone=list(map(Played, alone)), candidate=[Played(rescued, helped=True)])
    (judged,) = trials.outcomes(Rewards(0.9, 1))[2]
    assert judged.total_reward == min(one.total_reward for one in alone)
    assert not judged.success_last


class Noting(gym.Wrapper):
    """Appends a seed and a count of steps to `episodes` for each of them."""

    def __init__(self, episodes):
        super().__init__(Line())
        self.episodes = episodes

    def reset(self, *, seed=None, options=None):
        self.own = [seed, 0]
        self.episodes.append(self.own)
        return self.env.reset(seed=seed)

    def step(self, action):
        self.own[1] += 1
        return self.env.step(action)


@pytest.mark.parametrize("push", [-1, 1])
def test_a_gated_policy_acts_as_the_incumbent_even_after_loading(push, tmp_path):
    data, episodes = slow_demonstrations(REWARDS["sparse"]), []
    clone = host_training.train_offline(new_bc(lr=1e-2, head="regression", keep_failures=True), data, 40)
    policy, obs = ext.RefinePolicy(clone=clone, demonstrations=data), Line().reset(seed=0)[0]
    policy.learner.editor[-1].bias.fill_(push)
    candidate, cloned = ext.Agent(policy).act(obs), ext.Agent(clone).act(obs)
    measures = policy.gate(lambda: Noting(episodes), episodes=30)
    assert [seed for seed, _ in episodes] == list(range(60 if push > 0 else len(episodes)))
    policy.learner.editor[-1].bias.fill_(-0.1)
    policy.save(tmp_path / "policy.pt")
    assert ext.Agent.load(tmp_path / "policy.pt").act(obs) == (candidate if push > 0 else cloned)
    assert measures["candidate_success"] == (push > 0)
    assert ext.load(tmp_path / "policy.pt").gate(Line, episodes=30)["success"] == measures["success"] > 0


@pytest.mark.parametrize(
    "options", [{}, {"robot": True}, {"n_envs": 3}, {"pretrain": {"steps": 5, "final_episodes": 3}}]
)
def test_every_step_but_the_final_evaluations_is_in_the_budget(options, tmp_path):
    episodes, data = [], slow_demonstrations(REWARDS["sparse"])
    result = refine(tmp_path, lambda: Noting(episodes), data, 200, **options)
    episodes = [one for one in episodes if one[1]]  # a simulator's first observation is looked at first
    spent, final = episodes[:-20], episodes[-20:]
    assert sum(steps for _, steps in spent) == result["env_steps"] == 200
    assert sum(steps for _, steps in final) == result["eval_steps"]
    assert [seed for seed, _ in final] == [RunConfig().final_seed + i for i in range(20)]
    training = [seed for seed, _ in spent[3 * ("pretrain" in options) :]]
    assert len({*training, *(seed for seed, _ in final)}) == len(training) + 20


def test_a_candidate_is_frozen_and_the_result_is_one_that_was_tried(tmp_path, monkeypatch):
    opened, closed, open_trial, close_trial = [], [], RefinePolicy.open_trial, RefinePolicy.close_trial
    monkeypatch.setattr(
        RefinePolicy, "open_trial", lambda p, *a: open_trial(p, *a) or opened.append(weights(p.candidate))
    )
    monkeypatch.setattr(
        RefinePolicy, "close_trial", lambda p: close_trial(p) or closed.append(weights(p.candidate))
    )
    policy = refine(tmp_path, Line, slow_demonstrations(REWARDS["sparse"])).agent.policy
    assert len(opened) >= 3
    assert all(same(*pair) for pair in zip(opened, closed, strict=True))
    assert any(same(weights(policy.incumbent), one) for one in opened[1:])
    assert not same(weights(policy.incumbent), weights(policy.learner))


def test_a_run_that_goes_wrong_hands_back_its_clone(tmp_path):
    """The clone is as fast as can be, so any edit can only lose."""
    data = record(Line(), lambda _: np.float32([3]), 5)
    result = refine(tmp_path, Line, data, steps=300, policy={"assume_success": True, "max_edit": 1e4})
    obs = data[0].obs[0]
    assert result["incumbent_updates"] == 0
    assert result["return"] == result["clone"]["return"] == 1
    assert result.agent.act(obs) == pytest.approx(ext.Agent.load(tmp_path / "bc").act(obs))
    assert "the clone is kept" in result.summary[0]


def test_a_weak_clones_other_ways_of_acting_are_the_first_candidates(tmp_path, monkeypatch):
    monkeypatch.setattr("tianshou_ext.algorithms.bc.findings.NO_CHOICE", 9)
    data = ext.Episodes(replace(one, rew=np.eye(4)[3], terminated=True) for one in both_ways())
    clone = {"steps": 300, "batch_size": 64, "policy": {"width": 32, "chunk_size": 4}}
    with pytest.warns(UserWarning, match="never earned"):
        result = refine(
            tmp_path, Fork, data, 200, pretrain=clone, eval_every=200, eval_episodes=15, warmup_steps=199
        )
    assert (result["clone"]["success"], result["sampling"]["head"]) == (0, "flow")
    assert result["success"] > 0.8


@pytest.mark.parametrize("is_slow", [True, False])
def test_only_a_weak_clone_of_calm_data_is_edited_by_default(is_slow, tmp_path, monkeypatch):
    monkeypatch.setattr("tianshou_ext.algorithms.bc.findings.MUCH_TREMOR", 9)
    data = slow_demonstrations(REWARDS["sparse"])
    result = refine(tmp_path, partial(Line, limit=12 if is_slow else 30), data, 400, {"edit_size": None})
    assert (result["clone"]["success"] < 0.5) == is_slow == bool(result.agent.policy.editor[-1].weight.any())
