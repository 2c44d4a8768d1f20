"""Who acted and who succeeded, as environments report it."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tianshou_ext as ext
from tests.sac.cases import new_sac
from tests.tasks import Line
from tianshou_ext.envs.info import TAKEN_ACTION
from tianshou_ext.envs.robot import Robot
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.task import env_factory

LIMIT = 8
POLICY = new_sac(backend="torch")


class Scripted(Line):
    """The episode of seed i pays the rewards of `episodes[i]`, and gives their infos."""

    def __init__(self, episodes):
        super().__init__()
        self.episodes = episodes

    def reset(self, *, seed=None, options=None):
        self.script = list(self.episodes[seed or 0])
        return super().reset(seed=seed)

    def step(self, action):
        reward, info = self.script.pop(0)
        return self.observe(), reward, not self.script, False, dict(info)


def robot(*episodes, keys=None):
    return Robot(env_factory(lambda: gym.wrappers.TimeLimit(Scripted(episodes), LIMIT), {}, keys, True))


def score(*episodes, keys=None):
    return Evaluator(POLICY, robot(*episodes, keys=keys), 1)(len(episodes), 0)


OWN = {"success": "solved", "takeover": "pedal", "human_action": "stick"}


@pytest.mark.parametrize(
    ("alone", "helped", "keys"),
    [
        ({"is_success": True}, {"intervene_action": [3]}, None),
        ({"succeed": True, "is_intervention": False, "teleop_action": [3]}, {"is_intervention": True}, None),
        ({"succeed": True, "next.success": False, "action_intervention": [3]}, {"is_intervention": 1}, None),
        ({"succeed": False, "next.success": True}, {"intervene_action": [3]}, None),
        ({"solved": True, "pedal": False, "stick": [3]}, {"pedal": True}, OWN),
        ({"success": True}, {"stick": [3]}, {"human_action": "stick"}),
    ],
)
def test_each_convention_tells_the_policys_success_from_a_persons(alone, helped, keys):
    unaided, rescued = (score([(1, info)], keys=keys) for info in (alone, alone | helped))
    assert (unaided["success"], unaided["return"], "takeovers" in unaided) == (1, 1, False)
    assert (rescued["success"], rescued["return"], rescued["takeovers"]) == (0, 0, 1)
    for info, taken in [(alone, 2), (alone | helped, 3)]:
        (env := robot([(1, info)], keys=keys)()).reset()
        assert env.step(np.float32([2]))[-1][TAKEN_ACTION] == taken


def test_what_cannot_be_told_is_refused():
    with pytest.raises(ext.InputError, match="their action is not in"):
        score([(0, {"is_intervention": True})])
    with pytest.raises(ext.InputError, match=r"names 'pedl'.*had: pedal"):
        score([(0, {"pedal": True})], keys={"takeover": "pedl"})
    with pytest.raises(ext.InputError, match="pass --robot"):
        Evaluator(POLICY, lambda: Scripted([[(0, {"intervene_action": [3]})]]), 1)(1, 0)


REWARDS = st.lists(st.integers(-3, 3), min_size=1, max_size=LIMIT)


@given(st.lists(REWARDS, min_size=1, max_size=3), REWARDS)
def test_a_rescued_episode_never_scores_above_an_unaided_one(unaided, rescued):
    episodes = [[(reward, {}) for reward in one] for one in unaided]
    result = score(*episodes, [(reward, {"intervene_action": [3]}) for reward in rescued])
    totals = list(map(sum, unaided))
    assert result["return"] * (len(totals) + 1) - sum(totals) <= min(totals) + 1e-9


def test_a_rescue_saves_no_costs():
    quick, rescue = [(-1, {})] * 2, [(-1, {"intervene_action": [3]})] * 2
    assert score(quick, rescue)["return"] == (-2 - LIMIT) / 2
    assert "return" not in score(rescue)
