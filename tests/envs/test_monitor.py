"""What counts as a success."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from tianshou.env import DummyVectorEnv

from tests.tasks import Line
from tianshou_ext.core.summary import describe_result
from tianshou_ext.envs.monitor import Monitor, Outcome, rate, summarize


class Reports(Line):
    def __init__(self, infos):
        super().__init__(limit=len(infos), goal=2)
        self.infos = infos

    def step(self, action):
        return *super().step(action)[:-1], dict(self.infos[self.t - 1])


def play(infos, opened=None):
    monitor = Monitor(DummyVectorEnv([lambda: Reports(infos)]))
    monitor.reset()
    monitor._open[0] = opened or Outcome()
    for _ in infos:
        monitor.step(np.float32([[2]]))
    return monitor


@pytest.mark.parametrize("key", ["success", "is_success"])
@pytest.mark.parametrize(
    ("flags", "at_any_step", "at_the_last"),
    [
        ([False, True, False], True, False),
        ([0.0, 0.0, np.float32([1])], True, True),
        ([False, np.nan, np.nan], False, False),
        ([True, None, None], True, False),
        ([None, None], None, None),
    ],
)
def test_success_is_kept_at_any_step_and_at_the_last(key, flags, at_any_step, at_the_last):
    monitor = play([{key: flag} for flag in flags])
    assert monitor.outcomes == [(0, len(flags), at_any_step, at_the_last, False, None)]
    assert monitor.success_key == (None if at_any_step is None else key)


def test_outcomes_of_an_older_checkpoint_count_where_their_last_step_is_known():
    monitor = play([{"success": False}], opened=(1.0, 3, True))
    assert monitor.outcomes == [(1.0, 4, True, False, False, None)]
    summary = summarize([(1.0, 4, True), (0.0, 4, False), Outcome(1.0, 4, True, True), *monitor.outcomes])
    assert (summary["success"], summary["success_last"]) == (3 / 4, 1 / 3)
    assert "success_last" not in summarize([(1.0, 4, True)])


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_a_rate_comes_with_its_wilson_interval(flags):
    share, low, high = rate("success", flags).values()
    assert 0 <= low <= share <= high <= 1
    assert (low, high) == pytest.approx(binomtest(sum(flags), len(flags)).proportion_ci(method="wilson"))


def test_a_summary_prints_each_rate_with_its_interval():
    outcomes = [Outcome(1.0, 4, number < 9, number < 5) for number in range(10)]
    assert describe_result(summarize(outcomes)).startswith(
        "success 0.90 (95% interval 0.60 to 0.98), at the last step 0.50 (0.24 to 0.76), return 1"
    )
    assert describe_result({"success": 0.5}) == "success 0.50"  # as an older run stored it
