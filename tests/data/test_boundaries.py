"""The rule for where episodes end, on the cases that are easy to get wrong."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch, HERVectorReplayBuffer

from tests.data.layouts import FLAGS, STEP, arrays, random_episodes, rows_of, with_reset_rows
from tests.data.test_formats import plain, without_final
from tianshou_ext import InputError, load_episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FOUR = random_episodes([(6, False), (6, True), (6, False), (6, False)], seed=0)
ROWS = rows_of(FOUR)


def lengths(episodes):
    return [one.n_steps for one in episodes]


def without_row(row, *names):
    return arrays([*ROWS[:row], *ROWS[row + 1 :]], STEP + names)


# Rows that went missing


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("step", *FLAGS), "row 8 does not follow the step"),
        (("obs_next", *FLAGS), "row 8 is not where the row before led"),
        (("obs_next", "episode"), r"row 8 \(episode 1\) is not where"),
    ],
)
def test_a_lost_row_is_named(names, message):
    with pytest.raises(InputError, match=message):
        load_episodes(without_row(8, *names))


def test_a_break_can_be_taken_for_a_reset_on_request():
    keys = {"truncated": None}
    assert lengths(load_episodes(without_row(8, "obs_next", *FLAGS), keys=keys)) == [6, 2, 3, 6, 6]


def test_time_limits_that_a_done_flag_leaves_out_are_no_lost_rows():
    log = arrays(ROWS, (*STEP, "obs_next")) | {"done": arrays(ROWS, FLAGS)["terminated"]}
    assert lengths(load_episodes(log)) == [6] * 4


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            without_row(8),
            {"episode_length": 6},
            "jump at row 17, but episode_length=6 starts an episode at row 18",
        ),
        (without_row(5, *FLAGS), {}, "ends at row 10 is as long as two"),
        (without_row(5, *FLAGS), {"episode_length": 6}, "ends an episode at row 5, where no flag"),
        (arrays(ROWS, STEP) | {"done": np.arange(24) % 12 >= 10}, {}, "row 10 and the next both end"),
        ({"obs": [1.0, 2, 3, 0, 0], "done": [0, 0, 1, 0, 0]}, {}, "row 3 and all after it are zeros"),
        ([{"obs": np.eye(3), "act": [0, 0.5, 0.5], "rew": [0, 1, 1]}] * 2, {}, "first action is 0"),
        ([{"obs": np.eye(3)[:n], "act": [1, 1]} for n in (3, 2, 3)], {}, "episode 1 has 2 observations"),
    ],
)
def test_what_would_be_misread_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        load_episodes(source, **options)


def test_naming_a_flag_vouches_for_it():
    log = arrays(ROWS, STEP) | {"done": np.arange(24) % 12 >= 10}
    assert lengths(load_episodes(log, keys={"done": "done"})) == [11, 1, 11, 1]


def test_shuffled_transitions_stay_true_ones():
    with pytest.warns(UserWarning, match="most rows are not where"):
        found = load_episodes(arrays(ROWS[::2] + ROWS[1::2], (*STEP, "obs_next")))
    assert [np.diff(one.obs[:, 0]).tolist() for one in found] == [[1]] * 24


@pytest.mark.parametrize("actions", [[[0], [0.5], [0.25]], [[0, 0], [0, 1.0], [1, 0]]])
def test_actions_that_led_to_their_rows_are_moved_up(actions):
    source = [{"obs": np.eye(3), "action": actions, "reward": [0, 1, 2]}] * 2
    with pytest.raises(InputError, match="'prev_act'"):
        load_episodes(source)
    moved = load_episodes(source, keys={"prev_act": "action"})[1]
    assert (moved.act.tolist(), moved.rew.tolist(), moved.n_observations) == (actions[1:], [1, 2], 3)
    assert load_episodes(source, keys={"act": "action"})[1].act.tolist() == actions


def reach(length, seed):
    """From near a home pose to a goal, with a quaternion that flips its sign on the way."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, length)[:, None]
    path = rng.normal(0.3, 0.01, 7) + time * rng.uniform(0.6, 1.4, 7)
    path[length // 3 : length // 2, 3:] *= -1
    return path


@given(st.lists(st.integers(40, 60), min_size=1, max_size=5))
def test_takes_in_one_episode_are_cut_apart(steps):
    obs = np.concatenate([reach(length, seed) for seed, length in enumerate(steps)])
    source = [{"obs": obs, "act": obs + 0.1, "terminated": True}]
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = load_episodes(source)
    assert lengths(found) == steps and len(caught) == (len(steps) > 1)
    assert [one.terminated for one in found] == [False] * (len(steps) - 1) + [True]
    assert np.array_equal(np.concatenate([one.act for one in found]), obs + 0.1)
    assert lengths(load_episodes(source, episode_length=1000)) == [sum(steps)]


def test_takes_are_found_across_the_blocks_of_a_long_recording():
    obs = np.concatenate([reach(50, seed) for seed in range(210)])
    with pytest.warns(UserWarning, match="jumps back to its start at step 50"):
        assert lengths(load_episodes([{"obs": obs, "act": obs}])) == [50] * 210


def test_a_sensor_that_drops_out_ends_no_take():
    obs = reach(60, 0) - 0.3
    obs[45] = 0
    assert lengths(load_episodes([{"obs": obs, "act": obs}])) == [60]


def test_an_unfinished_last_episode_is_noted():
    assert "unfinished" in load_episodes(arrays(ROWS[:-2], STEP + FLAGS)).notes[0]
    assert not load_episodes(arrays(ROWS, STEP + FLAGS)).notes
    assert "has 4 of 6 rows" in load_episodes(arrays(ROWS[:-2], STEP), episode_length=6).notes[0]


def test_each_environment_may_number_its_own_episodes():
    log = {"obs": np.arange(8.0), "env_id": [0, 1] * 4, "episode": [0, 0, 0, 0, 1, 0, 1, 1]}
    assert [one.obs.tolist() for one in load_episodes(log)] == [[0, 2], [1, 3, 5], [4, 6], [7]]


@pytest.mark.parametrize("note", [{"env": "Line-v0"}, {"env": {"g": [1.0]}}, {"env_id": [0, 1, 0, 1]}])
def test_a_note_on_the_environment_is_no_id(note):
    assert lengths(load_episodes(arrays(ROWS, STEP + FLAGS) | note)) == [6] * 4


# Two leading axes


def stack(*names):
    return {name: x.reshape(4, 6, *x.shape[1:]) for name, x in arrays(ROWS, names).items()}


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("obs", "act"), {"episode_length": 6}),
        (("obs",), {"episode_length": 6}),
        (STEP + FLAGS, {}),
        ((*STEP, "obs_next"), {}),
        (STEP, {"layout": "stacked"}),
    ],
)
def test_stacked_arrays_need_no_lengths_unless_they_are_padded(names, options):
    found = load_episodes(stack(*names), **options)
    assert [one.obs[:6].tolist() for one in found] == [one.obs[:6].tolist() for one in FOUR]


def test_padding_ends_at_a_flag_or_is_asked_about():
    padded = stack(*STEP, *FLAGS)
    for array in padded.values():
        array[1, 4:] = 0
    for options in ({"episode_length": 6}, {"layout": "stacked"}):
        with pytest.raises(InputError, match="episode 1 ends in zeros"):
            load_episodes(padded, **options)
    padded["terminated"][1, 3] = 1
    assert lengths(load_episodes(padded, layout="stacked")) == [6, 4, 6, 6]


def test_arrays_that_fit_two_layouts_are_asked_about():
    source = {"obs": np.random.random((10, 5, 3))}
    with pytest.raises(InputError, match="layout='stacked'"):
        load_episodes(source, episode_length=5)
    assert len(load_episodes(source, episode_length=5, layout="stacked")) == 10
    assert len(load_episodes(source, episode_length=5, layout="flat")) == 2


def test_a_vector_environments_arrays_are_cut_along_their_first_axis():
    streams = [arrays(rows, (*STEP, *FLAGS, "obs_next")) for rows in (ROWS[:12], ROWS[12:])]
    log = {name: np.stack([one[name] for one in streams], axis=1) for name in streams[0]}
    in_order = [FOUR[n] for n in (0, 2, 1, 3)]
    assert plain(load_episodes(log)) == plain(in_order)
    del log["obs_next"]
    with pytest.raises(InputError, match="layout='vector'"):
        load_episodes(log)
    assert plain(load_episodes(log, layout="vector")) == plain(without_final(in_order))


# Autoreset


@pytest.mark.skipif(gym.__version__ < "1", reason="next-step autoreset came with Gymnasium 1")
def test_a_log_of_gymnasiums_vector_environment_holds_only_true_steps():
    envs = gym.make_vec("Pendulum-v1", 2, vectorization_mode="sync", max_episode_steps=5)
    observations, steps = [envs.reset(seed=0)[0]], []
    for _ in range(17):
        obs, *outcome, _ = envs.step(act := np.ones((2, 1), np.float32))
        observations.append(obs)
        steps.append((act, *outcome))
    log = dict(zip(("act", "rew", *FLAGS), map(np.array, zip(*steps, strict=True)), strict=True))
    found = load_episodes(log | {"obs": np.array(observations)})
    expected = [np.array(observations)[first : first + 6, env] for first in (0, 6, 12) for env in (0, 1)]
    assert np.array_equal([one.obs for one in found], expected)
    assert all(one.rew.all() for one in found)


def test_reset_rows_give_the_final_observations_of_a_log_without_next_ones():
    log = arrays(with_reset_rows(ROWS), STEP + FLAGS)
    expected = plain([*FOUR[:3], *without_final(FOUR[3:])])
    with pytest.warns(UserWarning, match="row 6 and other rows after an ending pay exactly 0"):
        assert plain(load_episodes(log)) == expected
    assert plain(load_episodes(log, autoreset="next-step", episode_length=6)) == expected
    assert lengths(load_episodes(log, autoreset="disabled")) == [6, 7, 7, 7]


def test_with_sparse_rewards_the_mode_is_asked_for():
    log = arrays(with_reset_rows(ROWS), (*STEP, *FLAGS, "obs_next"))
    log["rew"] = log["terminated"]
    with pytest.raises(InputError, match="autoreset='next-step'"):
        load_episodes(log)
    assert lengths(load_episodes(log, autoreset="next-step")) == [6] * 4


def test_with_sparse_rewards_and_no_next_observations_the_jumps_show_the_resets():
    episodes = random_episodes([(20, True)] * 4, seed=0)
    log = arrays(with_reset_rows(rows_of(episodes)), STEP + FLAGS)
    with pytest.warns(UserWarning, match="only then does the observation jump"):
        found = load_episodes(log | {"rew": log["terminated"]})
    assert [one.obs.tolist() for one in found][:3] == [one.obs.tolist() for one in episodes[:3]]


def test_a_next_observation_that_is_the_reset_is_left_out():
    log = arrays(ROWS, STEP + FLAGS)
    log["obs_next"] = np.roll(log["obs"], -1, axis=0)
    assert plain(load_episodes(log)) == plain(without_final(FOUR))


def test_autoreset_is_refused_where_it_cannot_act():
    with pytest.raises(InputError, match="autoreset is for a log"):
        load_episodes(arrays(ROWS, (*STEP, "episode")), autoreset="next-step")


# A reward on the last row


def test_a_reward_that_only_an_ending_pays_reaches_the_buffer():
    log = arrays(ROWS, ("obs", "act", "episode")) | {"rew": arrays(ROWS, FLAGS)["terminated"]}
    episodes = load_episodes(log)
    assert [one.terminated for one in episodes] == [False, True, False, False]
    assert episodes.to_buffer().rew.sum() == 1
    with pytest.warns(UserWarning, match="episode 1 ends in a reward"):
        assert not load_episodes(log, keys={"terminated": None})[1].terminated
    assert load_episodes(log | {"rew": 100 * log["rew"] - 1}).to_buffer().rew.max() == 99


def test_hindsight_goals_are_not_read_as_recorded():
    def goals(t):
        return Batch(observation=[[0.0]], achieved_goal=[[float(t)]], desired_goal=[[99.0]])

    buffer = HERVectorReplayBuffer(
        20, 1, compute_reward_fn=lambda a, b: (a == b)[..., 0], horizon=5, future_k=8
    )
    for t in [*range(5)] * 2:
        flags = {"terminated": [False], "truncated": [t == 4]}
        buffer.add(Batch(obs=goals(t), obs_next=goals(t + 1), act=[[0.5]], rew=[0.0], **flags), [0])
    buffer.sample(8)
    for one in load_episodes(buffer):
        assert (one.obs["desired_goal"] == 99).all() and not one.rew.any()
