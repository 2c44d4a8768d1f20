"""Regions of starts and departures from the recordings, on made-up numbers with known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tianshou_ext.runs.report import coverage
from tianshou_ext.runs.report.charts import side_by_side
from tianshou_ext.runs.report.clips import MOST_FRAMES, Reel
from tianshou_ext.runs.report.coverage import Coverage
from tianshou_ext.runs.report.regions import (
    LEVEL,
    alike_columns,
    farthest_first,
    find_regions,
    inside,
    ranked_ranges,
)

INF = np.inf


@pytest.mark.parametrize(
    "wanted",
    [
        [{2: (0.7, INF)}],
        [{1: (0.4, 0.65)}],
        [{0: (0.6, INF), 3: (-INF, 0.5)}],
        [{0: (-INF, 0.3)}, {1: (0.85, INF)}],
    ],
    ids=["side", "band", "corner", "two"],
)
def test_regions_are_found_among_other_columns_and_other_failures(wanted):
    rng = np.random.default_rng(0)
    starts = rng.random((200, 4))
    failed = rng.random(200) < np.where(np.any([inside(one, starts) for one in wanted], 0), 0.95, 0.05)
    found = find_regions(starts, failed, [0, 1, 2, 3])
    assert [one.keys() for one in found] == [one.keys() for one in wanted]
    for ours, true in zip(found, wanted, strict=True):
        np.testing.assert_allclose([ours[column] for column in true], list(true.values()), atol=0.05)


def test_failures_that_are_luck_are_given_a_region_as_seldom_as_the_test_allows():
    rng, trials = np.random.default_rng(0), 200
    named = [bool(find_regions(rng.random((16, 3)), rng.random(16) < 0.4, [0, 1, 2])) for _ in range(trials)]
    assert 0 < np.mean(named) < LEVEL + 2 * np.sqrt(LEVEL / trials)


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=2, max_size=12, unique=True), st.data())
def test_a_bound_as_printed_parts_the_starts_as_they_were_counted(values, data):
    starts, count = np.sort(values)[:, None], data.draw(st.integers(1, len(values) - 1))
    failed = np.arange(len(values)) < count
    (found,) = ranked_ranges(starts, failed, [0])
    assert (inside({0: (found.low, float(repr(found.high)))}, starts) == failed).all()


def test_columns_that_order_the_starts_alike_count_once():
    x, y = np.random.default_rng(0).random((2, 20))
    assert alike_columns(np.column_stack([x, y, 3 - x, np.exp(x)]), [0, 1, 2, 3]) == {0: [2, 3], 1: []}


def test_the_first_starts_to_demonstrate_are_far_from_the_recordings_and_from_each_other():
    starts = np.array([[1.0], [9], [10], [10], [5]])
    assert farthest_first(starts, np.zeros((1, 1))) == [2, 4, 0, 1, 3]
    assert farthest_first(starts, np.zeros((0, 1))) == [0, 2, 4, 1, 3]


def circles(count, rng):
    """In metres and in millimetres, beside a constant and a sensor's faint noise."""
    angles = rng.uniform(0, 7, (count, 1)) + np.linspace(0, 1, 30)
    columns = np.cos(angles), 1000 * np.sin(angles), 0 * angles + 5, 0 * angles
    return list(np.stack(columns, -1) + rng.normal(0, [0.02, 20, 0, 1e-6], (count, 30, 4)))


@pytest.mark.parametrize("most_rows", [coverage.MOST_ROWS, 1000])
def test_an_episode_leaves_where_it_was_pushed_and_others_like_the_recordings_seldom_do(
    most_rows, monkeypatch
):
    monkeypatch.setattr(coverage, "MOST_ROWS", most_rows)
    rng = np.random.default_rng(0)
    recorded, played = circles(100, rng), circles(100, rng)
    recorded[0][3, 0] = 1e6  # a wild reading must not blunt its column
    covered = Coverage(recorded)
    assert np.mean([bool(covered.follow(one)[1]) for one in played]) < 0.35

    pushed = recorded[1].copy()
    pushed[12:] = 2, 0, 5, 1e-4
    distances, (step, [(column, value, nearest)]) = covered.follow(pushed)
    assert (step, column, value) == (12, 0, 2)
    assert nearest == pytest.approx(1, abs=0.1)
    assert distances[:12].max() <= 1 < distances[12:].min()


def test_a_value_and_the_recorded_one_are_rounded_to_show_their_difference():
    assert side_by_side(-0.14213, -7e-19) == ["-0.14", "0"]
    assert side_by_side(1000.01234, 1000.0) == ["1000.012", "1000"]


def test_a_long_episode_is_filmed_at_even_steps():
    reel = Reel()
    for step in filter(reel.wants, range(2 * MOST_FRAMES + 30)):
        reel.add(np.full((288, 2, 3), step % 256, np.uint8))
    assert reel.stride == 4
    assert [frame[0, 0, 0] for frame in reel.frames] == [
        step % 256 for step in range(0, 2 * MOST_FRAMES + 30, 4)
    ]
