"""The success detector, and refining with it as the only reward."""

from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch

import tianshou_ext as ext
from tests.bc.tasks import clone_of, reaches
from tests.cases import same, weights
from tests.refine.cases import new_refine
from tests.refine.test_refine import refine
from tests.tasks import Line
from tianshou_ext.algorithms.refine.rewards import LearnedRewards
from tianshou_ext.algorithms.refine.success import SuccessDetector
from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.algorithms.refine.trials import Played, Trials
from tianshou_ext.envs.monitor import Outcome

LEARNED = {"learned_reward": True}


class Timed(gym.Wrapper):
    """Only a timer ends an episode, and the reward is wrong. The success flag stays, unless `silent`."""

    def __init__(self, silent=False):
        super().__init__(Line(limit=10))
        self.silent = silent

    def step(self, action):
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, -reward, False, truncated, {} if self.silent else info


def unhurried():
    """Without rewards. They take twice the time that `Timed` allows."""
    episodes = []
    for seed in range(20):
        env, actions, reached = Line(limit=99), [], False
        observations = [env.reset(seed=seed)[0]]
        while not reached:
            actions.append(np.float32([np.clip(np.random.normal(2.42, 0.3), 1, 3)]))
            obs, _, reached, *_ = env.step(actions[-1])
            observations.append(obs)
        episodes.append(ext.Episode(np.array(observations), np.array(actions)))
    return ext.Episodes(episodes)


def walk(*corners):
    """Through the plane, in straight lines."""
    points = np.concatenate([np.linspace(a, b, 20) for a, b in pairwise(corners)])
    features = torch.tensor(points + np.random.normal(0, 0.02, points.shape), dtype=torch.float32)
    return Trajectory(features, features[1:], None, False)


@pytest.mark.slow
def test_the_detector_alone_speeds_up_a_slow_clone(tmp_path):
    result = refine(tmp_path, Timed, unhurried(), 1_500, LEARNED)
    detector = result["detector"]
    assert result["clone"]["success"] < 0.5
    assert detector["true_success_last"] >= 0.9
    assert min(detector["precision"], detector["recall"], detector["agreement"]) > 0.7
    assert f"agrees with the environment on {detector['agreement']:.0%}" in "".join(result.summary)
    assert ext.evaluate(tmp_path, env=Timed)["success_last"] >= 0.9


@pytest.mark.slow
def test_the_control_whose_demonstrations_end_elsewhere_is_led_there(tmp_path):
    mirrored = ext.Episodes(ext.Episode(one.obs * np.float32([-1, 1]), 4 - one.act) for one in unhurried())
    result = refine(tmp_path, Timed, mirrored, policy=LEARNED)
    assert result["success"] >= 0.9
    assert "true_success" not in result["detector"]
    assert ext.evaluate(tmp_path, env=Timed)["success"] == 0


@pytest.mark.slow
def test_the_environments_verdict_changes_nothing_and_a_resumed_run_neither(tmp_path):
    data, options = unhurried(), {"policy": LEARNED, "eval_every": 80, "eval_episodes": 2, "warmup_steps": 40}
    whole = refine(tmp_path / "a", Timed, data, 160, **options)
    silent = partial(Timed, silent=True)
    with pytest.raises(ZeroDivisionError):
        refine(tmp_path / "b", silent, data, 160, callback=lambda x: 0 / (160 - x["env_steps"]), **options)
    resumed = refine(tmp_path / "b", silent, data, 160, **options)
    assert same(weights(whole.agent.policy), weights(resumed.agent.policy))
    assert resumed["detector"].keys() == {"precision", "recall"}


def test_a_failure_of_the_policy_corrects_a_false_alarm():
    demonstrations, beyond = [walk((0, 0), (1, 0)) for _ in range(10)], torch.tensor([[1.5, 0]])
    (detector := SuccessDetector(2)).fit(demonstrations)
    assert detector(beyond) > 0
    detector.refit(demonstrations, [walk((0, 1), (1.5, 1), (1.5, -1), (0, -1)) for _ in range(5)])
    assert detector(beyond) < 0
    assert detector(torch.tensor([[1.0, 0]])) > 1


def test_refitting_does_not_wear_away_a_success_that_the_policy_holds():
    demonstrations, held = [walk((0, 0), (1, 0)) for _ in range(10)], torch.tensor([[1.05, 0]])
    (detector := SuccessDetector(2)).fit(demonstrations)
    episodes = [walk((0, 0), (1.05, 0), (1.05, 0)) for _ in range(8)] + [walk((0, 0), (1.05, 0), (0, 1))]
    for _ in range(3):
        detector.refit(demonstrations, episodes)
    assert detector(held) > 1


def test_the_score_peaks_inside_a_region_of_which_the_ends_show_only_the_rim():
    rim = [np.array([np.cos(angle), np.sin(angle)]) for angle in np.arange(40)]
    (detector := SuccessDetector(2)).fit([walk(3 * point, point) for point in rim])
    centre, edge, outside = detector(torch.tensor([[0, 0], [1, 0], [1.4, 0]]))
    assert centre - 1 > edge > 0 > outside


def test_what_lies_between_two_goals_is_no_success():
    (detector := SuccessDetector(2)).fit([walk((0, 0), (side, 0)) for side in (-1, 1) * 5])
    assert (detector(torch.tensor([[-1, 0], [0, 0], [0.5, 0], [1, 0]])) > 0).tolist() == [1, 0, 0, 1]


def test_precision_and_recall_show_ends_that_cannot_be_told_apart():
    noise = [Trajectory(torch.randn(10, 8), torch.zeros(9, 1), None, True) for _ in range(50)]
    (detector := SuccessDetector(8)).fit(noise)
    assert detector.recall < 0.5


@pytest.mark.parametrize(("terminated", "rewards"), [(False, [0, 0.05, 0.1]), (True, [0, 0.05, 1])])
def test_a_terminal_success_is_worth_staying_for_ever(terminated, rewards):
    learned = LearnedRewards(0.9, 1)
    learned.detector.network = torch.nn.Identity()
    logits = torch.tensor([[9.0], [-99], [3], [99]])
    rewarded = learned.rewarded(Trajectory(logits, logits[1:], None, terminated))
    np.testing.assert_allclose(rewarded.rew, rewards, atol=1e-6)


def test_too_few_demonstrations_are_refused():
    with pytest.raises(ext.InputError, match="needs 5 demonstrations or more, not 2"):
        new_refine(demonstrations=ext.Episodes(unhurried()[:2]), **LEARNED)


def test_passing_through_a_success_is_none_at_the_last_step(tmp_path):
    class ThereAndBack(Line):
        def step(self, action):
            return super().step(np.float32([3 if self.t < 8 else 1]))[0], 0.0, False, self.t == 16, {}

    result = refine(tmp_path, ThereAndBack, unhurried(), 48, LEARNED, warmup_updates=1, final_episodes=2)
    for row in (result, result["clone"]):
        assert (row["success"], row["success_last"]) == (1, 0)


def test_the_gates_episodes_are_judged_anew_when_the_detector_changes():
    learned, logits = LearnedRewards(0.5, 1), torch.tensor([[0.0], [-1], [3]])
    learned.detector.network = torch.nn.Identity()
    trials = Trials(clone=[Played(Outcome(), Trajectory(logits, logits[1:], None, True)), Played(Outcome(7))])
    assert trials.outcomes(learned)[0][0] == pytest.approx(
        (0.5 / (1 + np.exp(1.6)) + 0.25, 2, True, True, False, None)
    )
    learned.detector.network = torch.nn.Threshold(9, -9)
    trials.forget_unjudged()
    assert [one.success for one in trials.outcomes(learned)[0]] == [False]


@pytest.mark.parametrize("targets", [None, []])
def test_a_sure_success_is_held_where_the_action_for_that_is_known(targets):
    episodes = [ext.Episode(one.obs[:16], one.act[:15]) for one in reaches(6)]
    clone = clone_of(episodes, gym.spaces.Box(-1, 5, (1,)), 1, position_targets=targets)
    policy, obs = ext.RefinePolicy(clone=clone, demonstrations=episodes, **LEARNED), episodes[0].obs[9]
    agent, output = ext.Agent(policy), policy.rewards.detector.first_network[-1]
    output.weight.zero_()
    for logit, holds in [(3, False), (5, True), (-3, True), (-5, False), (3, False)]:
        output.bias.fill_(logit)
        for _ in range(policy.chunk_size):
            assert (abs(agent.act(obs) - obs[0]) < 1e-5) == (targets is None and holds)
