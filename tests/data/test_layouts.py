"""Whatever the layout, episodes come back exactly, and a damaged row never makes other episodes."""

import re
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.layouts import LAYOUTS, blank, random_episodes
from tests.data.test_formats import plain
from tianshou_ext import InputError, load_episodes

DAMAGES = {"dropped": lambda row: [], "blanked": lambda row: [blank(row)], "repeated": lambda row: [row, row]}
# Lengths alone show that a row is missing, but not which: then the counts are the place.
PLACE = r"(line|row|step|frame|episode) \d|episode_\d|the rows are"


def any_episodes(shortest):
    endings = st.lists(st.tuples(st.integers(shortest, 5), st.booleans()), min_size=2, max_size=4)
    return st.builds(random_episodes, endings, st.integers(0, 99))


def load(layout, rows, episodes):
    with tempfile.TemporaryDirectory() as folder:
        found = load_episodes(layout.write(rows, episodes, Path(folder)), **layout.options)
    return list(found) if layout.in_order else sorted(found, key=lambda one: one.obs[0, 0])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@settings(max_examples=5)
@given(episodes=any_episodes(shortest=1))
def test_episodes_come_back_exactly(layout, episodes):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert plain(load(layout, layout.rows(episodes), episodes)) == plain(layout.expected(episodes))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@settings(max_examples=12)
@given(episodes=any_episodes(shortest=3), damage=st.sampled_from(list(DAMAGES)), data=st.data())
def test_a_damaged_row_gives_the_right_episodes_or_is_named(layout, episodes, damage, data):
    rows = layout.rows(episodes)
    check_damage(layout, episodes, damage, data.draw(st.integers(0, len(rows) - 1)))


def check_damage(layout, episodes, damage, at):
    """Right is: all but the damaged episode exactly, and that one with only its own steps, all true."""
    rows = layout.rows(episodes)
    try:
        found = load(layout, [*rows[:at], *DAMAGES[damage](rows[at]), *rows[at + 1 :]], episodes)
    except InputError as error:
        assert re.search(PLACE, str(error)), error
        return
    expected, damaged = layout.expected(episodes), rows[at]["of"]
    assert len(found) == len(expected)
    ours, true = found.pop(damaged), expected.pop(damaged)
    assert plain(found) == plain(expected)
    times = (ours.obs[:, 0] - 100 * damaged - 0.5).astype(int)
    assert np.array_equal(ours.obs, episodes[damaged].obs[times])
    steps = times[: ours.n_steps]
    assert np.array_equal(ours.act, true.act[steps]) and np.array_equal(ours.rew, true.rew[steps])
    assert abs(ours.n_steps - true.n_steps) <= 1
    assert ours.terminated == (true.terminated and steps[-1] == true.n_steps - 1)
    assert (np.diff(times) == 1).all() or not layout.sees_steps


def test_loading_never_holds_a_third_copy_of_the_observations(tmp_path):
    """Without flags, the ends are found by comparing them, which goes block by block."""
    states = np.random.default_rng(0).random((10, 1001, 50))
    obs, obs_next = states[:, :-1].reshape(-1, 50), states[:, 1:].reshape(-1, 50)
    np.savez(tmp_path / "logs.npz", obs=obs, obs_next=obs_next)
    tracemalloc.start()
    data = load_episodes(tmp_path / "logs.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal([one.obs for one in data], states)
    assert peak < 2.5 * obs.nbytes
