"""Reading episodes, and drawing windows from them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch, ReplayBuffer, VectorReplayBuffer

from tianshou_ext import Episode, InputError, load_episodes
from tianshou_ext.data.sampling.windows import WindowBuffer

episode_lengths = st.lists(st.integers(2, 6), min_size=2, max_size=5)


def table(lengths):
    """Every way to mark the episodes. Observation 100·e + t is step t of episode e."""
    episode, step = (
        np.repeat(np.arange(len(lengths)), lengths),
        np.concatenate([np.arange(n) for n in lengths]),
    )
    obs, last = (100.0 * episode + step)[:, None], step == np.repeat(lengths, lengths) - 1
    marks = {
        "episode_id": episode,
        "lengths": np.array(lengths),
        "episode_ends": np.cumsum(lengths),
        "episode_starts": step == 0,
        "dones": last.astype(float)[:, None],
        "timeouts": last,
        "t": step,
        "next_obs": obs + 1,
    }
    return {"Observations": obs, "actions": -obs, "rewards": step * 1.0}, marks


def observed(episodes):
    return [episode.obs[:, 0].tolist() for episode in episodes]


def expected(lengths, final):
    return [[100 * e + t for t in range(n + final)] for e, n in enumerate(lengths)]


@given(episode_lengths, st.sampled_from(list(table([2, 2])[1])))
def test_each_kind_of_boundary_gives_the_same_episodes(lengths, mark):
    arrays, marks = table(lengths)
    episodes, final = load_episodes(arrays | {mark: marks[mark]}), mark == "next_obs"
    assert observed(episodes) == expected(lengths, final)
    assert [len(episode.act) for episode in episodes] == lengths
    assert episodes.n_transitions == sum(lengths) - (not final) * len(lengths)


@given(episode_lengths, st.sampled_from(["lengths", "indices"]))
def test_final_observations_stored_in_line(lengths, mark):
    arrays, _ = table(lengths)
    arrays["Observations"] = np.concatenate(expected(lengths, True))[:, None] * 1.0
    marks = {"indices": np.cumsum(lengths)[:-1], "terminal": np.ones(len(lengths), bool)}
    episodes = load_episodes(arrays | (marks if mark == "indices" else {"lengths": lengths}))
    assert observed(episodes) == expected(lengths, True)
    assert not any(episode.terminated for episode in episodes)


def test_termination_is_kept_apart_from_truncation():
    arrays, _ = table([2, 2, 2])
    flags = {"terminated": [0, 1, 0, 0, 0, 0], "truncated": [0, 1, 0, 1, 0, 0]}
    assert [episode.terminated for episode in load_episodes(arrays | flags)] == [True, False, False]


def test_a_step_limit_supplies_the_missing_endings():
    arrays = table([3, 2, 3])[0] | {"terminals": [0, 0, 0, 0, 1, 0, 0, 0]}
    with pytest.raises(InputError, match="give episode_length"):
        load_episodes(arrays)
    assert observed(load_episodes(arrays, episode_length=3)) == expected([3, 2, 3], False)


def test_stacked_arrays_are_cut_to_their_lengths():
    obs = np.arange(8.0).reshape(2, 4, 1)
    assert observed(load_episodes({"obs": obs, "act": obs[:, :3], "lengths": [3, 1]})) == [
        [0, 1, 2, 3],
        [4, 5],
    ]


def test_interleaved_rows_are_regrouped():
    arrays = {"obs": np.float32([[0], [100], [1], [101]]), "episode": [7, 3, 7, 3]}
    assert observed(load_episodes(arrays | {"step": [0, 0, 1, 1]})) == expected([2, 2], False)
    with pytest.raises(InputError, match="comes back"):
        load_episodes(arrays)


def test_npz_with_dict_observations_chosen_keys_and_an_unused_pickle(tmp_path):
    parts = {"seen/a": np.zeros((4, 2)), "seen.b": np.ones((4, 1)), "infos": np.array([{}, {}], dtype=object)}
    np.savez(tmp_path / "d.npz", **parts, obs=np.zeros(9), torque=np.zeros((4, 1)), lengths=[1, 3])
    episodes = load_episodes(tmp_path / "d.npz", keys={"obs": "seen", "act": "torque"})
    assert {key: part.shape for key, part in episodes[1].obs.items()} == {"a": (3, 2), "b": (3, 1)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": None}, "does not say where"),
        ({"Observations": None}, "no observations among: actions"),
        ({"obs": np.zeros((5, 1))}, "could both be 'obs'"),
        ({"lengths": [2, 2]}, "need 4 or 6 observations"),
        ({"lengths": [5, 0]}, "positive"),
        ({"rewards": np.zeros(4)}, "one row a step"),
        ({"Observations": np.zeros((6, 1))}, "need 5 or 7 observations"),
        ({"actions": np.float32([0, 0, 0, np.nan, 0])}, "row 3 has no action"),
        ({"actions": np.array(list("abcde"))}, "must hold numbers"),
        ({"Observations": np.array([[None]] * 5)}, "pickle"),
        ({"lengths": None, "dones": [0, 2, 0, 0, 1]}, "0 or 1"),
        (
            {
                "lengths": None,
                "rewards": np.zeros((5, 3)),
                "actions": None,
                "Observations": np.zeros((5, 3, 2)),
            },
            "padded",
        ),
    ],
)
def test_bad_files_name_the_file_and_the_cause(changes, message, tmp_path):
    arrays = table([2, 3])[0] | {"lengths": [2, 3]} | changes
    np.savez(tmp_path / "bad.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(InputError, match=rf"bad\.npz: .*{message}"):
        load_episodes(tmp_path / "bad.npz")


def test_a_truncated_or_missing_file(tmp_path):
    np.savez(tmp_path / "d.npz", obs=np.zeros((50, 2)), lengths=[50])
    (tmp_path / "d.npz").write_bytes((tmp_path / "d.npz").read_bytes()[:400])
    with pytest.raises(InputError, match="cut short"):
        load_episodes(tmp_path / "d.npz")
    with pytest.raises(InputError, match="no such file"):
        load_episodes(tmp_path / "other.npz")


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(["on", "on", "done", "reset"])), min_size=1, max_size=40
    )
)
def test_a_wrapped_vector_buffer_gives_back_what_it_still_holds(steps):
    buffer, clock, held = VectorReplayBuffer(15, 3), [0, 1000, 2000], [[], [], []]
    for env, event in steps:
        now = clock[env]
        row = {"obs": {"x": [[now]]}, "obs_next": {"x": [[now + 1]]}, "act": [0], "rew": [0.0]}
        buffer.add(Batch(row, terminated=[event == "done"], truncated=[False]), buffer_ids=[env])
        clock[env] += 1 if event == "on" else 10  # a reset without a flag shows only in the observations
        held[env] = [*held[env], now][-5:]
    runs = [run for times in held if times for run in np.split(times, np.flatnonzero(np.diff(times) > 1) + 1)]
    assert [one.obs["x"][:, 0].tolist() for one in load_episodes(buffer)] == [
        [*run, run[-1] + 1] for run in runs
    ]


def test_a_buffer_made_from_data_has_no_false_first_ending():
    arrays, marks = table([3, 2])
    done = marks["timeouts"]
    buffer = ReplayBuffer.from_data(*arrays.values(), done & False, done, done, marks["next_obs"])
    assert observed(load_episodes(buffer)) == expected([3, 2], True)


@given(episode_lengths, st.booleans())
def test_windows_cover_every_start_and_never_cross_an_end(lengths, final):
    episodes = [
        Episode(np.array(obs)[:, None], np.array(obs[:n])[:, None])
        for obs, n in zip(expected(lengths, final), lengths, strict=True)
    ]
    batch, _ = WindowBuffer(episodes, length=2, frames=2).sample(2000)
    now, before = batch.obs.current[..., 0], batch.obs.previous[..., 0]
    assert set(now[:, 0]) == {100 * e + t for e, n in enumerate(lengths) for t in range(n - 1)}
    assert (now[:, 1] == now[:, 0] + 1).all()
    assert (batch.act[..., 0] == now).all()
    assert (before == now - (now % 100 > 0)).all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"obs": np.zeros((40, 20, 2))}, "look stacked"),
        ({"obs": np.zeros((42, 2))}, "give episode_length=21"),
        ([{"obs": np.zeros((40, 2))}], "past an ending"),
        ([{"obs": np.zeros((4, 2)), "done": [0, 1, 0, 1]}], "past an ending"),
    ],
)
def test_a_step_limit_does_not_hide_another_layout(source, message):
    with pytest.raises(InputError, match=message):
        load_episodes(source, episode_length=20)


def test_a_single_number_is_not_taken_for_a_column():
    assert len(load_episodes({"obs": np.zeros((4, 2)), "lengths": [2, 2], "steps": 4})) == 2
