"""Each format's reader, on files that its own library wrote wherever that is light enough to test with."""

import json
import tempfile
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer as StableBaselinesBuffer
from tianshou.data import Batch, ReplayBuffer, VectorReplayBuffer

from tests.data.layouts import write_hdf5
from tianshou_ext import Episode, Episodes, InputError, load_episodes

REAL_DATA = Path(__file__).parents[3] / "shared" / "data"
VECTOR, ACTION = Box(-np.inf, np.inf, (2,)), Box(-2, 2, (1,))


def episode(number, steps, terminated=False, final=True):
    """Observation 100·number + t is step t."""
    times = np.float32(100 * number + np.arange(steps + 1))
    obs = np.stack([times, -times], 1)
    return Episode(obs[: steps + final], times[:-1, None] / 2048, times[:-1] + 0.5, terminated)


endings = st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=12)
any_episodes = endings.map(lambda drawn: [episode(n, *one) for n, one in enumerate(drawn)])
THREE = [episode(0, 3, True), episode(1, 2), episode(2, 4, True)]


def plain(episodes):
    return [({name: x.tolist() for name, x in one.columns().items()}, one.terminated) for one in episodes]


def without_final(episodes):
    return [Episode(one.obs[:-1], one.act, one.rew, one.terminated) for one in episodes]


def last_rows(episodes, condition=lambda one: True):
    return np.concatenate([[0] * (one.n_steps - 1) + [condition(one)] for one in episodes]).astype(bool)


# Minari


def write_minari(root, data_format, buffers, observation_space=VECTOR):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(root))
        spaces = {"observation_space": observation_space, "action_space": ACTION}
        minari.create_dataset_from_buffers("group/set-v0", buffers, data_format=data_format, **spaces)
    return Path(root) / "group/set-v0"


def minari_buffer(one, observations=None):
    flags = last_rows([one])
    return EpisodeBuffer(
        observations=one.obs if observations is None else observations,
        actions=one.act,
        rewards=one.rew,
        terminations=flags & one.terminated,
        truncations=flags,
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
class TestMinari:
    @settings(max_examples=10)
    @given(episodes=any_episodes)
    def test_episodes_come_back(self, data_format, episodes):
        with tempfile.TemporaryDirectory() as root:
            assert plain(
                load_episodes(write_minari(root, data_format, [*map(minari_buffer, episodes)]))
            ) == plain(episodes)

    def test_a_long_episode_by_its_id(self, data_format, tmp_path, monkeypatch):
        write_minari(tmp_path, data_format, [minari_buffer(episode(0, 40_000)), minari_buffer(episode(1, 3))])
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
        assert [one.n_steps for one in load_episodes("group/set-v0")] == [40_000, 3]
        with pytest.raises(InputError, match="over the limit"):
            load_episodes("group/set-v0", max_gb=1e-4)

    def test_nested_spaces_images_and_text(self, data_format, tmp_path):
        pair = Tuple([Box(0, 9, (2, 2)), Discrete(5), MultiBinary([2, 3])])
        space = Dict({"pair": pair, "eye": Box(0, 255, (32, 32, 3), np.uint8), "say": Text(5)})
        frames = np.zeros((3, 32, 32, 3), np.uint8)
        frames[1, 16:], frames[2] = 200, 90
        obs = {
            "pair": (np.ones((3, 2, 2), np.float32), np.arange(3), np.ones((3, 2, 3), np.int8)),
            "eye": frames,
            "say": ["a", "b", "c"],
        }
        folder = write_minari(tmp_path, data_format, [minari_buffer(episode(0, 2), obs)], space)
        found = load_episodes(folder)[0].obs
        assert {path: part.shape for path, part in found.items()} == {
            "eye": frames.shape,
            "pair/0": (3, 2, 2),
            "pair/1": (3,),
            "pair/2": (3, 2, 3),
        }
        np.testing.assert_allclose(found["eye"], frames, atol=3)
        assert load_episodes(folder, keys={"obs": "observations/pair/1"})[0].obs.tolist() == [0, 1, 2]


# Replay buffers


def steps_of(episodes):
    for one in episodes:
        for t in range(one.n_steps):
            end = t == one.n_steps - 1
            yield (
                one.obs[t],
                one.obs[t + 1],
                one.act[t],
                one.rew[t],
                end and one.terminated,
                end and not one.terminated,
            )


def still_held(steps):
    """The episodes in a ring that holds these steps."""
    runs = np.split(np.arange(len(steps)), [n + 1 for n, step in enumerate(steps[:-1]) if step[4] or step[5]])
    held = []
    for run in runs if steps else []:
        obs, obs_next, act, rew, terminated, _ = map(np.array, zip(*[steps[n] for n in run], strict=True))
        held.append(Episode(np.vstack([obs, obs_next[-1:]]), act, rew, bool(terminated[-1])))
    return held


@given(st.lists(any_episodes, min_size=1, max_size=3), st.integers(2, 9), st.integers(0, 2), st.booleans())
def test_tianshous_buffers_give_back_what_they_hold(streams, size, unfinished, ignore_obs_next):
    streams = [list(steps_of(one)) for one in streams]
    streams = [streams[0], *(one[: len(one) - unfinished] for one in streams[1:])]
    options = {"ignore_obs_next": ignore_obs_next}
    buffer = (
        VectorReplayBuffer(size * len(streams), len(streams), **options)
        if streams[1:]
        else ReplayBuffer(size, **options)
    )
    for ring, steps in enumerate(streams):
        for step in steps:
            row = dict(zip(["obs", "obs_next", "act", "rew", "terminated", "truncated"], step, strict=True))
            buffer.add(Batch([row | {"info": {"note": object()}}]), buffer_ids=[ring])
    expected = [one for steps in streams for one in still_held(steps[-size:])]
    with tempfile.TemporaryDirectory() as folder:
        buffer.save_hdf5(f"{folder}/buffer.hdf5")
        for found in (load_episodes(buffer), load_episodes(f"{folder}/buffer.hdf5")):
            assert plain(found) == plain(without_final(expected) if ignore_obs_next else expected)
            assert found.action_units is None


@given(
    st.lists(any_episodes, min_size=1, max_size=3),
    st.integers(3, 9),
    st.sampled_from(["box", "dict", "shared"]),
)
def test_stable_baselines_buffers_give_back_what_they_hold(streams, size, kind):
    streams = list(zip(*zip(*map(steps_of, streams), strict=False), strict=True))
    shared, wrap = kind == "shared", (lambda x: {"x": x}) if kind == "dict" else (lambda x: x)
    buffer = (DictReplayBuffer if kind == "dict" else StableBaselinesBuffer)(
        size * len(streams),
        Dict({"x": VECTOR}) if kind == "dict" else VECTOR,
        ACTION,
        n_envs=len(streams),
        optimize_memory_usage=shared,
        handle_timeout_termination=not shared,
    )
    for step in zip(*streams, strict=True):
        obs, obs_next, act, rew, terminated, truncated = map(np.array, zip(*step, strict=True))
        buffer.add(
            wrap(obs),
            wrap(obs_next),
            act,
            rew,
            terminated | truncated,
            [{"TimeLimit.truncated": x} for x in truncated],
        )
    held = [one for steps in streams for one in still_held(steps[shared - size :])]
    expected = [
        Episode(wrap(one.obs[: -1 if shared else None]), one.act, one.rew, one.terminated and not shared)
        for one in held
    ]
    assert plain(load_episodes(buffer)) == plain(expected)
    assert load_episodes(buffer).action_units == "unit"


# D4RL, OGBench and robomimic


def d4rl(episodes):
    return {
        "observations": np.concatenate([one.obs[:-1] for one in episodes]),
        "next_observations": np.concatenate([one.obs[1:] for one in episodes]),
        "actions": np.concatenate([one.act for one in episodes]),
        "rewards": np.concatenate([one.rew for one in episodes])[:, None],
        "terminals": last_rows(episodes, lambda one: one.terminated) * 1.0,
        "timeouts": last_rows(episodes, lambda one: not one.terminated),
        "metadata/algorithm": "SAC",
    }


def test_d4rl_with_and_without_its_optional_arrays(tmp_path):
    arrays, path = d4rl(THREE), tmp_path / "d.hdf5"
    assert plain(load_episodes(write_hdf5(path, arrays))) == plain(THREE)
    assert load_episodes(path).action_units is None
    del arrays["next_observations"]
    assert plain(load_episodes(write_hdf5(path, arrays))) == plain(without_final(THREE))
    del arrays["timeouts"]
    with pytest.raises(InputError, match="give episode_length"):
        load_episodes(write_hdf5(path, arrays))


def test_d4rls_qlearning_output_does_not_end_an_episode_at_the_next_reset(tmp_path):
    arrays = {name: array for name, array in d4rl(THREE).items() if name != "timeouts"}
    arrays["next_observations"][2] = arrays["observations"][3]
    assert plain(load_episodes(write_hdf5(tmp_path / "d.h5", arrays))) == plain(
        [*without_final(THREE[:1]), *THREE[1:]]
    )


def test_ant_mazes_terminals_are_asked_about(tmp_path):
    episodes = [episode(0, 4), episode(1, 4)]
    path = write_hdf5(tmp_path / "d.h5", d4rl(episodes) | {"terminals": [0, 1, 1, 1, 0, 0, 0, 0]})
    with pytest.raises(InputError, match="AntMaze"):
        load_episodes(path)
    assert plain(load_episodes(path, keys={"terminated": None})) == plain(episodes)


@pytest.mark.parametrize("variant", ["raw", "regular", "compact", "single-task"])
def test_ogbench(variant, tmp_path):
    padded = [episode(n, steps + 1, final=False) for n, steps in enumerate([3, 2])]
    expected = [Episode(one.obs, one.act[:-1]) for one in padded]
    ends = last_rows(padded)
    arrays = {
        "observations": np.vstack([one.obs for one in padded]),
        "actions": np.vstack([one.act for one in padded]),
    }
    arrays["terminals"] = ends
    if variant == "regular":
        arrays = {name: x[~ends] for name, x in arrays.items()} | {"terminals": np.roll(ends, -1)[~ends]}
        arrays["next_observations"] = np.vstack([one.obs[1:] for one in padded])
    if variant == "compact":
        arrays |= {"terminals": ends | np.roll(ends, -1), "valids": 1.0 - ends}
    if variant == "single-task":
        arrays |= {"rewards": np.concatenate([one.rew for one in padded]), "masks": np.ones(7)}
        expected = [one.first(-1) for one in padded]
    np.savez(tmp_path / "d.npz", **arrays)
    assert plain(load_episodes(tmp_path / "d.npz")) == plain(expected)


def test_robomimic_is_cut_by_its_groups_and_its_images_wait_to_be_asked_for(tmp_path):
    episodes, arrays = [episode(n, 3) for n in range(11)], {"mask/train": [b"demo_0"]}
    for n, one in enumerate(episodes):
        parts = {"obs/object": one.obs[:-1], "next_obs/object": one.obs[1:], "states": one.obs[1:, 0]}
        parts |= {f"{group}/eye": np.zeros((3, 8, 8, 3), np.uint8) for group in ("obs", "next_obs")}
        parts |= {"actions": one.act, "rewards": one.rew, "dones": [0, 1, 1]}
        arrays |= {f"data/demo_{n}/{name}": part for name, part in parts.items()}
    path = write_hdf5(tmp_path / "d.hdf5", arrays)
    assert plain(load_episodes(path)) == plain(
        Episode({"object": one.obs}, one.act, one.rew) for one in episodes
    )
    assert plain(load_episodes(path, keys={"obs": "obs/object"})) == plain(episodes)
    assert load_episodes(path, keys={"obs": ["obs/eye", "obs/object"]})[0].obs["eye"].shape == (4, 8, 8, 3)
    assert load_episodes(path).action_units == "unit"
    with pytest.raises(InputError, match="raw robomimic"):
        load_episodes(write_hdf5(path, {name: x for name, x in arrays.items() if "obs/" not in name}))


# LeRobot


def write_lerobot(folder, files):
    (folder / "data/chunk-000").mkdir(parents=True)
    for number, rows in enumerate(files):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"data/chunk-000/file-{number:03}.parquet")
    return folder


def lerobot_rows():
    return [
        {
            "observation.state": one.obs[t].tolist(),
            "observation.effort": [1.0],
            "observation.image": {"bytes": b"PNG", "path": "a.png"},
            "action": one.act[t].tolist(),
            "next.reward": float(one.rew[t]),
            "next.done": t > 0,
            "episode_index": 7 + n,
            "frame_index": t,
        }
        for n, one in enumerate(THREE)
        for t in range(one.n_steps)
    ]


def test_lerobot_tables_of_many_episodes_in_any_order(tmp_path):
    folder = write_lerobot(tmp_path, [lerobot_rows()[4:], lerobot_rows()[3::-1]])
    assert plain(load_episodes(folder)) == plain(Episode(one.obs[:-1], one.act, one.rew) for one in THREE)
    both = load_episodes(folder, keys={"obs": ["observation.state", "observation.effort"]})
    assert list(both[0].obs) == ["state", "effort"]


def test_a_missing_lerobot_frame_is_named(tmp_path):
    with pytest.raises(InputError, match=r"frame 2 \(episode 7\) does not follow"):
        load_episodes(write_lerobot(tmp_path, [lerobot_rows()[:1], lerobot_rows()[2:]]))


@pytest.mark.parametrize(
    ("name", "counts", "mean_return"),
    [
        ("sb_expert_pendulum.npz", (100, 19_900), -149.8728),
        ("imitation_cartpole.npz", (57, 26_964), 473.0526),
        ("lerobot_v1_pusht", (1, 160), 22.7395),
        ("lerobot_v1_aloha_sim_transfer_cube_human", (1, 399), None),
        ("lerobot_v21_g1_bottle", (12, 4935), None),
    ],
)
def test_real_files(name, counts, mean_return):
    if not (REAL_DATA / name).exists():
        pytest.skip("third-party data is not shipped with the project")
    episodes = load_episodes(REAL_DATA / name)
    assert (len(episodes), episodes.n_transitions) == counts
    found = episodes[0].rew if mean_return is None else np.mean([one.rew.sum() for one in episodes])
    assert found == pytest.approx(mean_return, abs=1e-3)


# Episodes themselves


@given(
    endings, st.booleans(), st.sampled_from(["env", "unit", None]), st.sampled_from(["all", "dict", "bare"])
)
def test_saved_episodes_come_back(drawn, first_is_final, units, kind):
    made = [episode(n, *one, final=n > 0 or first_is_final) for n, one in enumerate(drawn)]
    if kind != "all":
        made = [
            Episode({"a": {"b": one.obs}}, one.act) if kind == "dict" else Episode(one.obs) for one in made
        ]
    with tempfile.TemporaryDirectory() as folder:
        Episodes(made, units).save(f"{folder}/episodes")
        found = load_episodes(f"{folder}/episodes")
    assert (plain(found), found.action_units) == (plain(made), units)


@given(any_episodes)
def test_a_buffer_made_from_episodes_gives_them_back_and_knows_their_ends(episodes):
    buffer = Episodes(episodes).to_buffer()
    rows = np.arange(len(buffer))
    assert plain(load_episodes(buffer)) == plain(episodes)
    assert (buffer.next(rows) == rows + ~last_rows(episodes)).all()


def test_a_buffer_keeps_a_last_step_without_its_next_observation_only_if_it_terminates():
    nested = [Episode({"a/b": one.obs}, one.act, one.rew, one.terminated) for one in without_final(THREE[:2])]
    buffer = Episodes(nested).to_buffer(gym.spaces.Box(0, 1, (1,)))
    assert buffer.obs.a.b[:, 0].tolist() == [0, 1, 2, 100]
    assert buffer.terminated.tolist() == [0, 0, 1, 0]
    assert buffer.act[0] == -1


def test_filtering_and_joining():
    data = Episodes(THREE)
    assert plain(data.filter(lambda one: not one.terminated) + data) == plain([THREE[1], *THREE])
    with pytest.raises(InputError, match="cannot be joined"):
        data + Episodes(THREE, "unit")
    with pytest.raises(InputError, match="keeps no episodes"):
        data.filter(lambda one: False)


# Bad files


def test_a_declared_size_is_refused_before_anything_is_read(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("obs", (10**12, 9), "f4", chunks=(8, 9))
        file.update({"state": np.zeros((4, 1)), "lengths": [4]})
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive, archive.open("obs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 9)}
        )
    for name in ("d.h5", "d.npz"):
        with pytest.raises(InputError, match=r"3\.6e\+04 GB, over the limit of 8"):
            load_episodes(tmp_path / name)
    assert len(load_episodes(tmp_path / "d.h5", keys={"obs": "state"})) == 1
    with pytest.raises(InputError, match="over the limit"):
        load_episodes(write_lerobot(tmp_path, [lerobot_rows()]), max_gb=1e-7)


def test_files_that_were_cut_short(tmp_path):
    hdf5, folder = (
        write_hdf5(tmp_path / "d.h5", d4rl(THREE)),
        write_lerobot(tmp_path / "set", [lerobot_rows()]),
    )
    for source, file in ((hdf5, hdf5), (folder, *folder.rglob("*.parquet"))):
        file.write_bytes(file.read_bytes()[:-300])
        with pytest.raises(InputError, match="cut short"):
            load_episodes(source)


def test_unknown_layouts_list_what_was_found(tmp_path):
    with pytest.raises(InputError, match="among: arm/qpos, time"):
        load_episodes(write_hdf5(tmp_path / "d.h5", {"arm/qpos": [1], "time": [1]}))
    (tmp_path / "d.h5").unlink()
    (tmp_path / "buffer.pkl").write_text(json.dumps({}))
    with pytest.raises(InputError, match=r"It holds: buffer\.pkl"):
        load_episodes(tmp_path)
    with pytest.raises(InputError, match="never loaded"):
        load_episodes(tmp_path / "buffer.pkl")


# What could be read wrongly without a word

OBS, ACT, ENDS = np.arange(20.0).reshape(10, 2), np.full((10, 1), 0.5), np.array([0, 0, 0, 0, 1] * 2)
D4RL = {"observations": OBS, "actions": ACT, "terminals": ENDS}


@pytest.mark.parametrize("rewards", [{"reward": ENDS}, {"rewards": ENDS, "masks": 1 - ENDS}, {"r": ENDS}])
def test_a_file_with_rewards_and_time_limits_is_not_ogbench(rewards):
    episodes = load_episodes(D4RL | rewards | {"timeouts": 0 * ENDS}, keys={"rew": next(iter(rewards))})
    assert [(one.rew.sum(), one.terminated) for one in episodes] == [(1, True)] * 2


@pytest.mark.parametrize(
    "more",
    [
        {"terminals": ENDS | np.roll(ENDS, -1), "valids": 1 - ENDS},
        {"rewards": ENDS, "masks": 1 - ENDS},
        {"rewards": ENDS, "next_observations": OBS + 2},
    ],
)
def test_a_layout_reads_alike_in_every_container(more, tmp_path):
    np.savez(tmp_path / "a.npz", **D4RL | more)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(D4RL | more)
    first, *others = (
        plain(load_episodes(one)) for one in (D4RL | more, tmp_path / "a.npz", tmp_path / "a.h5")
    )
    assert len(first) == 2
    assert others == [first, first]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"rew": ENDS, "terminated": np.eye(10)[-1], "t": np.arange(10) / 50}, "does not say where"),
        ({"episode": 0 * ENDS, "done": ENDS}, "'done' falls after row 4"),
        ({"episode": 0 * ENDS, "step": [0, 1, 10, 2, 3, 4, 5, 6, 7, 8]}, "'step' falls after row 2"),
        ({"step": np.arange(10) // 2, "done": ENDS}, "environments take turns"),
        ({"obs": [OBS[:4], OBS[4:]]}, "differ in length"),
    ],
)
def test_signs_that_disagree_are_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        load_episodes({"obs": OBS, "act": ACT} | arrays)


def test_keys_win_over_found_boundaries_and_keep_parts_of_one_name_apart():
    arrays = {"left/p": OBS, "right/p": -OBS, "episode": 0 * ENDS, "n": np.array([4, 6])}
    episodes = load_episodes(arrays, keys={"obs": ["left/p", "right/p"], "lengths": "n"})
    assert [list(one.obs) for one in episodes] == [["left/p", "right/p"]] * 2


def test_a_buffer_scales_only_to_a_bounded_box_that_fits():
    episodes = load_episodes({"obs": OBS, "act": 6 * ACT, "rew": ENDS, "done": ENDS})
    for space in (gym.spaces.Discrete(4), gym.spaces.Box(-np.inf, np.inf, (1,))):
        assert episodes.to_buffer(space).act[0] == 3
    with pytest.raises(InputError, match="actions have shape"):
        episodes.to_buffer(gym.spaces.Box(-4, 4, (3,)))
