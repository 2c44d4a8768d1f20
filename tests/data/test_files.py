"""Several files, the containers that people use, and what is said of those that cannot be read."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import zarr

from tests.data.layouts import write_csv, write_hdf5, write_npz, write_zarr
from tests.data.test_formats import lerobot_rows, write_lerobot
from tianshou_ext import InputError, load_episodes
from tianshou_ext.data.episodes.validation import infer_action_space

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OBS, ACT = np.arange(12.0).reshape(6, 2), np.arange(6.0)[:, None] / 8
DIFFUSION = {"data/state": OBS, "data/action": ACT, "meta/episode_ends": np.array([2, 6])}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def firsts(episodes):
    return [one.obs.flat[0] for one in episodes]


# Several files


def test_a_folder_a_pattern_and_a_list():
    for number in (1, 2, 10):
        Path(f"set/take_{number}").mkdir(parents=True)
        write_npz(f"set/take_{number}/steps.npz", {"obs": OBS + number, "act": ACT})
    for name in ("._steps.npz", "metadata.json", "notes.txt"):
        Path("set", name).write_text("{}")
    assert firsts(load_episodes("set")) == [1, 2, 10]
    assert firsts(load_episodes("set/take_1*/*.npz")) == [1, 10]
    assert firsts(load_episodes([Path("set/take_10/steps.npz"), "set/take_2"])) == [10, 2]
    with pytest.raises(InputError, match="take_3: no such file"):
        load_episodes(["set", "set/take_3"])
    with pytest.raises(InputError, match=r"take_2/steps\.npz: the data would take at least"):
        load_episodes("set", max_gb=2e-7)
    write_csv(Path("set/log.csv"), {"obs": OBS})
    with pytest.raises(InputError, match="choose with a pattern"):
        load_episodes("set")


def test_one_of_several_files_may_hold_several_episodes():
    write_npz("a.npz", {"obs": OBS, "done": [0, 1, 0, 0, 0, 1]})
    write_npz("b.npz", {"obs": OBS + 20, "done": [0, 0, 0, 0, 1, 1]})
    assert firsts(load_episodes("*.npz")) == [0, 4, 20]
    write_npz("c.npz", {"obs": OBS[:, :1]})
    with pytest.raises(InputError, match=r"c\.npz has {'obs': \(1,\)}, but episode 0 of a\.npz"):
        load_episodes("*.npz")


def test_columns_are_matched_by_name_across_files():
    Path("a.csv").write_text("episode,obs_x,obs_y,act_u,act_v\n0,1,2,3,4\n")
    Path("b.csv").write_text("episode,act_v,obs_y,obs_x,act_u\n0,4,2,1,3\n")
    Path("c.csv").write_text("episode,obs_x,obs_z,act_u,act_v\n0,1,2,3,4\n")
    load_episodes("b.csv").save("b.npz")
    for both in (load_episodes(["a.csv", "b.csv"]), load_episodes("a.csv") + load_episodes("b.npz")):
        assert [(one.obs.tolist(), one.act.tolist()) for one in both] == [([[1, 2]], [[3, 4]])] * 2
    with pytest.raises(InputError, match=r"columns of obs, c\.csv lacks y and has z, unlike a\.csv"):
        load_episodes("*.csv")
    with pytest.raises(InputError, match="lacks y and has z"):
        load_episodes("a.csv") + load_episodes("c.csv")


def test_alohas_images_wait_to_be_asked_for():
    parts = {"observations/qpos": OBS, "observations/images/top": np.zeros((6, 900), np.uint8)}
    episodes = load_episodes(write_hdf5("episode_0.hdf5", parts | {"action": ACT}))
    assert list(episodes[0].obs) == ["qpos"] and "images/top" in episodes.notes[0]
    assert list(load_episodes("episode_0.hdf5", keys={"obs": list(parts)})[0].obs) == ["qpos", "images/top"]


def test_npy_files():
    np.save("take_1.npy", OBS)
    np.save("take_2.npy", OBS + 20)
    assert firsts(load_episodes("take_1.npy", episode_length=3)) == [0, 6]
    assert firsts(load_episodes(".")) == [0, 20]
    np.save("torque.npy", OBS)
    with pytest.raises(InputError, match="among: take_1, take_2, torque"):
        load_episodes(".")
    np.save("table.npy", np.array([([1, 2], 0), ([3, 4], 1)], [("obs", "f4", 2), ("episode", "i4")]))
    assert firsts(load_episodes("table.npy")) == [1, 3]
    np.save("dict.npy", {"obs": OBS})
    with pytest.raises(InputError, match="pickle"):
        load_episodes("dict.npy")


# An episode to a group or a number


def test_maniskills_success_flag_ends_nothing():
    flags = {"traj_0": [0, 1, 0, 1, 1], "traj_1": [0, 1, 1, 0, 0]}
    source = {
        name: {"obs": {"agent": {"qpos": OBS}}, "actions": ACT[:5], "terminated": flags[name]}
        for name in flags
    }
    episodes = load_episodes(source)
    assert [(one.n_steps, one.terminated) for one in episodes] == [(5, True), (5, False)]
    assert firsts(load_episodes(source, keys={"obs": "obs/agent/qpos"})) == [0, 0]
    with pytest.raises(InputError, match="traj_2: no observations"):
        load_episodes(source | {"traj_2": {"actions": ACT}})


def test_d3rlpys_tuples_and_lone_flags():
    named = {"num_episodes": 2, "columns": ["observations", "actions", "terminated"]}
    for n in (0, 1):
        named |= {f"observations_{n}_{part}": OBS + n for part in (0, 1)}
        named |= {f"actions_{n}": ACT, f"terminated_{n}": bool(n)}
    episodes = load_episodes(write_hdf5("d.h5", named))
    assert [(list(one.obs), one.terminated) for one in episodes] == [(["0", "1"], False), (["0", "1"], True)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"obs_0": ACT[:, 0], "obs_1": ACT[:, 0]}, "columns of one table"),
        ({"obs_0": OBS, "obs_1": OBS, "done": np.arange(6) == 5}, "no observations among"),
        ({"left": {"obs": OBS}, "right": {"obs": OBS}}, "no observations among"),
        ([{"obs": OBS[0], "act": OBS[0], "reward": 1.0}], "looks like one step"),
    ],
)
def test_parts_and_steps_are_not_taken_for_episodes(source, message):
    with pytest.raises(InputError, match=message):
        load_episodes(source)


def test_robomimics_masks_and_absolute_actions():
    named = {"mask/train": [b"demo_2", b"demo_0"], "mask/valid": [b"demo_1"], "mask/old": [b"demo_7"]}
    for n in range(3):
        named |= {f"data/demo_{n}/{k}": x for k, x in {"obs/p": OBS + n, "actions": ACT, "abs": ACT}.items()}
    path = write_hdf5("d.hdf5", named)
    assert "old, train, valid" in load_episodes(path).notes[0]
    for mask, chosen in (("train", [0, 2]), ("mask/valid", [1]), (["train", "valid"], [0, 1, 2])):
        assert firsts(load_episodes(path, keys={"obs": "obs/p", "mask": mask})) == chosen
    for source, mask, message in (
        (path, "test", "no mask"),
        (path, "old", "demo_7"),
        (DIFFUSION, "a", "only a"),
    ):
        with pytest.raises(InputError, match=message):
            load_episodes(source, keys={"mask": mask})
    assert load_episodes(path, keys={"act": "abs"}).action_units == "env"
    assert load_episodes(path, keys={"act": "obs/p"}).action_units == "env"


# Containers


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_as_a_folder_a_zip_file_and_an_open_group(zarr_format):
    write_zarr("set.zarr", DIFFUSION, zarr_format)
    zips = shutil.make_archive("flat", "zip", "set.zarr"), shutil.make_archive("top", "zip", ".", "set.zarr")
    for source in ("set.zarr", *zips, zarr.open_group("set.zarr", mode="r")):
        assert firsts(load_episodes(source)) == [0, 4]
    assert firsts(load_episodes("set.zarr", keys={"obs": "data/action"})) == [0, 0.25]


def test_a_zarr_store_that_is_damaged_or_pickled():
    write_zarr("set.zarr", DIFFUSION)
    chunk, metadata = Path("set.zarr/data/state/0.0"), Path("set.zarr/data/state/.zarray")
    chunk.write_bytes(chunk.read_bytes()[:9])
    with pytest.raises(InputError, match="'data/state' is damaged"):
        load_episodes("set.zarr")
    chunk.unlink()
    with pytest.raises(InputError, match="chunks of 'data/state' are missing"):
        load_episodes("set.zarr")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="'data/state' is pickled"):
        load_episodes("set.zarr")
    assert len(load_episodes("set.zarr", keys={"obs": "action"})) == 2


def test_hdf5_links_are_followed_within_the_file():
    with h5py.File("d.h5", "w") as file:
        file.update({"debug/v": OBS, "obs/p": OBS, "raw/a": ACT, "lengths": [6]})
        file.update({"obs/v": file["debug/v"], "actions": h5py.SoftLink("/raw/a"), "raw/up": file["/"]})
        file.update({"far": h5py.ExternalLink("other.h5", "/x"), "lost": h5py.SoftLink("/nowhere")})
        layout = h5py.VirtualLayout(OBS.shape, OBS.dtype)
        layout[:] = h5py.VirtualSource("other.h5", "x", OBS.shape)
        file.create_virtual_dataset("joined", layout)
    (episode,) = load_episodes("d.h5")
    assert list(episode.obs) == ["p", "v"] and np.array_equal(episode.act, ACT)
    for name, message in (("far", "link"), ("lost", "link"), ("joined", r"other\.h5 is missing")):
        with pytest.raises(InputError, match=message):
            load_episodes("d.h5", keys={"obs": name})
    write_hdf5("other.h5", {"x": OBS})
    assert np.array_equal(load_episodes("d.h5", keys={"obs": "joined"})[0].obs, OBS)


def test_lerobot_with_a_plain_reward_and_the_files_that_macos_leaves():
    folder = write_lerobot(
        Path("set"), [[{k.removeprefix("next."): x for k, x in row.items()} for row in lerobot_rows()]]
    )
    (folder / "data/chunk-000/._file-000.parquet").write_bytes(bytes(99))
    for source in (folder, folder / "data/chunk-000/file-000.parquet"):
        assert load_episodes(source, keys={"done": None})[0].rew.tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize("name", ["d.npz", "d.npy", "d.csv", "data/d.parquet", "data/main_data.hdf5"])
def test_a_git_lfs_pointer_is_called_that(name):
    Path("data").mkdir()
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    for source in (name, "."):
        with pytest.raises(InputError, match="Git LFS pointer"):
            load_episodes(source)


def test_an_archive_is_called_that():
    write_csv(Path("log.csv"), {"obs": OBS})
    for kind in ("zip", "gztar"):
        with pytest.raises(InputError, match="unpack it"):
            load_episodes(shutil.make_archive("log", kind, ".", "log.csv"))


def test_running_out_of_memory_is_not_called_damage(monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    write_npz("d.npz", {"obs": OBS})
    monkeypatch.setattr(np.lib.npyio.NpzFile, "__getitem__", fail)
    with pytest.raises(InputError, match=r"memory ran out.*max_gb"):
        load_episodes("d.npz")


# Actions


def test_an_action_in_several_columns_is_joined_in_the_order_listed():
    source = {"obs": OBS, "action/arm": OBS, "action/grip": ACT[:, 0], "lengths": [6]}
    with pytest.raises(InputError, match="list them in the environment's order"):
        load_episodes(source)
    assert np.array_equal(
        load_episodes(source, keys={"act": ["action/grip", "action/arm"]})[0].act, np.c_[ACT, OBS]
    )


def test_actions_out_of_bounds_are_refused_clipped_or_rescaled():
    act = np.array([[0, 2, 8, 8], [1, 1, 1, 1], [-6, -4, -4, 2]]).T
    source, box = [{"obs": np.eye(5), "act": act, "rew": np.ones(4)}], gym.spaces.Box(-2, 2, (3,))
    with pytest.raises(InputError, match=r"50.0% of action 0 outside \[-2, 2\], 75.0% of action 2"):
        load_episodes(source).to_buffer(box)
    for choice, expected in (
        ("clip", [[0, 1, 1, 1], [0.5] * 4, [-1, -1, -1, 1]]),
        ("rescale", [[-1, -0.5, 1, 1], [0.5] * 4, [-1, -0.5, -0.5, 1]]),
    ):
        episodes = load_episodes(source, out_of_bounds=choice).filter(bool)
        assert episodes.to_buffer([box, box]).act.T.tolist() == expected
    with pytest.raises(InputError, match="one action space"):
        episodes.to_buffer(gym.make("Pendulum-v1"))


def test_integers_of_many_values_are_continuous_actions():
    positions = np.arange(1000, 1080).reshape(40, 2)
    assert infer_action_space(load_episodes([{"obs": positions, "act": positions}])).shape == (2,)
    with pytest.raises(InputError, match="discrete"):
        infer_action_space(load_episodes([{"obs": positions, "act": positions % 3}]))
