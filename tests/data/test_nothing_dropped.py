"""What a recorder wrote is read, refused, or named as left out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from gymnasium.spaces import Box, Dict
from h5py import File

from tests.commands import run
from tests.data.layouts import write_csv, write_hdf5, write_npz
from tests.data.videos import write_table
from tianshou_ext import InputError, RefinePolicy, load, load_episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ARM, SCENE, WHEELS = np.split(np.random.default_rng(0).uniform(0.1, 0.9, (6, 7)), [2, 5], axis=1)
JOINTS = ["pan", "lift"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def vector(size):
    return Box(-1, 1, (size,))


# LeRobot


def lerobot(name="set", names=JOINTS, fps=30, tasks=("push",), **more):
    """Four episodes, each in its own table, which take the tasks in turn."""
    steps, root = np.arange(6), Path(name)
    for episode in range(4):
        columns = {"observation.state": ARM, "action": ARM + 0.01 * (1 + episode)} | more
        columns |= {"timestamp": steps / fps, "frame_index": steps, "episode_index": 0 * steps + episode}
        columns["task_index"] = 0 * steps + episode % len(tasks)
        write_table(
            root / f"data/chunk-000/file-{episode}.parquet", {k: x.tolist() for k, x in columns.items()}
        )
    features = {key: {"dtype": "float32", "names": names} for key in ("observation.state", "action")}
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text(json.dumps({"fps": fps, "features": features}))
    lines = [json.dumps({"task_index": index, "task": task}) for index, task in enumerate(tasks)]
    (root / "meta/tasks.jsonl").write_text("\n".join(lines))
    return root


@pytest.mark.parametrize("names", [JOINTS, [JOINTS], {"motors": JOINTS}, {"lift": 1, "pan": 0}])
def test_lerobots_joints_are_matched_by_name(names):
    other = lerobot("other", JOINTS[::-1], **{"observation.state": ARM[:, ::-1]})
    both = load_episodes([lerobot(names=names), other])
    assert both.column_names == {"obs": JOINTS, "act": JOINTS} and both.fps == 30
    assert np.array_equal(both[4].obs, ARM) and np.array_equal(both[4].act, both[0].act[:, ::-1])


def test_folders_of_two_rates_are_not_joined():
    with pytest.raises(InputError, match="slow has 10 steps a second, and set 30"):
        load_episodes([lerobot(), lerobot("slow", fps=10)])


def test_lerobots_scene_is_read_beside_the_robot():
    root = lerobot(**{"observation.environment_state": SCENE, "observation.effort": WHEELS})
    episodes = load_episodes(root)
    np.testing.assert_equal(episodes[0].obs, {"state": ARM, "environment_state": SCENE})
    assert "observation.effort" in episodes.notes[0] and episodes.unread == ["observation.effort"]
    space = Dict(agent_pos=vector(2), environment_state=vector(3), effort=vector(2))
    named = load_episodes(root, observation_space=space)
    np.testing.assert_equal(named[0].obs, {"agent_pos": ARM, "environment_state": SCENE, "effort": WHEELS})
    assert named.column_names["obs/agent_pos"] == JOINTS
    assert np.array_equal(load_episodes(root, observation_space=vector(2))[0].obs, ARM)


@pytest.mark.parametrize("version", [2, 3])
def test_lerobots_tasks_keep_their_texts_and_numbers(version, capsys):
    root = lerobot(tasks=["push", "pull"])
    if version == 3:
        (root / "meta/tasks.jsonl").unlink()
        pd.DataFrame({"task_index": [0, 1]}, index=["push", "pull"]).to_parquet(root / "meta/tasks.parquet")
    assert run("inspect set") == 0
    assert "task 1: 'pull', 2 episodes\ntask 0: 'push', 2 episodes" in capsys.readouterr().out
    load_episodes(root).save("saved.npz")
    for source in (root, "saved.npz"):
        both = load_episodes(source)
        assert both.tasks == {"pull": 1, "push": 0} and [one.task for one in both] == ["push", "pull"] * 2
        assert not load_episodes(source, tasks=False).tasks
        for pull in ("pull", 1):
            pulls = load_episodes(source, tasks=pull)
            assert np.allclose([one.act - ARM for one in pulls], [[[0.02]], [[0.04]]])
    with pytest.raises(InputError, match="'lift' has no episodes; found: 'push', 'pull'"):
        load_episodes(root, tasks=["push", "lift"])
    assert run("train bc --data set --steps 1 --out both") == 0 and load("both").tasks == both.tasks
    assert run("train bc --data set --tasks 1 --steps 1 --out clone") == 0
    assert load("clone").tasks == {"pull": 1}
    with pytest.raises(InputError, match="2 tasks"):
        RefinePolicy(clone=load("clone"), demonstrations=root, assume_success=True)


def test_lerobots_episodes_can_be_cut_anew():
    keys = {"episode": None, "step": None}
    assert [one.n_steps for one in load_episodes(lerobot(), keys=keys, episode_length=3)] == [3] * 8


def test_a_damaged_table_is_named():
    table = lerobot() / "data/chunk-000/file-2.parquet"
    table.write_bytes(table.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"chunk-000/file-2\.parquet is damaged"):
        load_episodes("set")


# Parts of an action


def test_mobile_alohas_wheels_follow_its_arms():
    path = write_hdf5("a.hdf5", {"observations/qpos": ARM, "action": SCENE, "base_action": WHEELS})
    assert np.array_equal(load_episodes(path)[0].act, np.c_[SCENE, WHEELS])
    assert np.array_equal(load_episodes(path, keys={"act": "action"})[0].act, SCENE)


@pytest.mark.parametrize(
    ("write", "path", "name"),
    [
        (write_npz, "a.npz", "base_action"),
        (write_npz, "a.npz", "action.gripper"),
        (write_csv, "a.csv", "grip_action"),
    ],
)
def test_a_limb_that_is_recorded_apart_is_asked_about(write, path, name):
    arrays = {"obs": SCENE, "action": ARM[:, 0], name: WHEELS[:, 0], "episode": np.zeros(6)}
    path = write(Path(path), arrays)
    with pytest.raises(InputError, match=f"{name} may be part of the action"):
        load_episodes(path)
    assert np.allclose(
        load_episodes(path, keys={"act": ["action", name]})[0].act, np.c_[ARM[:, 0], WHEELS[:, 0]]
    )


def test_arrays_without_a_role_are_listed(capsys):
    more = {"action_mask": WHEELS, "gripper_action": ARM[:, 1], "qvel": ARM}
    write_npz("a.npz", {"obs": SCENE, "action": ARM, "lengths": [6]} | more)
    assert run("inspect a.npz") == 0
    assert "not read: action_mask, gripper_action, qvel" in capsys.readouterr().out


# The units of actions


def test_actions_far_outside_the_bounds_are_refused_though_they_are_few():
    act = np.linspace(-1, 1, 200)[:, None]

    def scaled(odd, rows):
        act[rows] = odd
        return (
            load_episodes([{"obs": np.zeros((201, 1)), "act": act, "rew": np.zeros(200)}])
            .to_buffer(vector(1))
            .act
        )

    with pytest.warns(UserWarning, match="are clipped"):
        assert scaled(1.02, slice(50, 60)).max() == 1
    with pytest.raises(InputError, match=r"5\.0% of action 0 outside \[-1, 1\], by up to 6\.5"):
        scaled(7.5, slice(50, 60))
    act[50:60] = 0.5
    with pytest.warns(UserWarning, match="1 wild"):
        assert scaled(9999, 55)[55] == 0.5


def test_d4rls_dict_is_read_as_its_file_is():
    arrays = {"observations": SCENE, "actions": ARM, "rewards": ARM[:, 0], "terminals": np.zeros(6)}
    for source in (arrays, write_hdf5("a.hdf5", arrays)):
        assert load_episodes(source, episode_length=3).action_units is None


def robomimic(settings, successes=(), **more):
    demo = {"obs/joints": ARM, "actions": WHEELS} | more
    path = write_hdf5("a.hdf5", {f"data/demo_{n}/{name}": x for n in range(2) for name, x in demo.items()})
    with File(path, "a") as file:
        file["data"].attrs["env_args"] = json.dumps(settings)
        for number, success in enumerate(successes):
            file[f"data/demo_{number}"].attrs["success"] = success
    return path


@pytest.mark.parametrize(
    ("settings", "more", "units", "fps"),
    [
        ({"env_name": "Lift", "env_kwargs": {"control_freq": 20}}, {}, "unit", 20),
        ({"env_name": "Isaac-Reach-v0"}, {}, "env", None),
        ({"env_name": "Mine-v0"}, {"initial_state/robot": ARM[:1]}, "env", None),
        ({"sim_args": {"dt": 0.01, "decimation": 4}}, {}, "env", 25),
    ],
)
def test_isaac_labs_actions_keep_their_size(settings, more, units, fps):
    episodes = load_episodes(robomimic(settings, **more))
    assert (episodes.action_units, episodes.fps) == (units, fps)


def test_demonstrations_that_are_marked_as_failed_are_asked_about():
    with pytest.raises(InputError, match="1 of the demonstrations are marked as failed"):
        load_episodes(path := robomimic({}, [False, True]))
    assert [len(load_episodes(path, keys={"mask": mask})) for mask in ("success", None)] == [1, 2]


# Other sensors and containers


def test_a_depth_map_is_read_if_the_environment_has_it():
    path = robomimic({}, **{"obs/front_depth": np.full((6, 8, 8, 1), 900, np.uint16)})
    assert "obs/front_depth" in load_episodes(path).notes[0]
    space = Dict(joints=vector(2), front_depth=Box(0, 5000, (8, 8, 1), np.uint16))
    assert (load_episodes(path, observation_space=space)[0].obs["front_depth"] == 900).all()


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("state", {"chunks": (1, 2), "shards": (2, 2)}),
        ("action", {"chunks": (2,)}),
        ("reward", {"chunks": (2,)}),
    ],
)
def test_a_lost_chunk_is_refused_and_one_of_sparse_zeros_is_not(name, layout):
    root, last = zarr.open_group("a.zarr", mode="w"), np.arange(6) == 5
    arrays = {"state": ARM, "action": WHEELS[:, 0], "reward": last * 1.0, "done": last}
    for key, array in (arrays | {"reward": SCENE[:, 0]} if name == "reward" else arrays).items():
        root.create_array(key, data=array, **(layout if key == name else {"chunks": (2, *array.shape[1:])}))
    assert np.array_equal(load_episodes("a.zarr")[0].obs, ARM)
    next(path for path in Path(f"a.zarr/{name}/c").rglob("*") if path.is_file()).unlink()
    with pytest.raises(InputError, match=f"chunks of '{name}' are missing"):
        load_episodes("a.zarr")


def test_rlds_is_named():
    (shard := Path("arm/1.0.0/arm-train.tfrecord-00000-of-00001")).parent.mkdir(parents=True)
    shard.write_bytes(b"\xff" * 20)
    for path in (shard, *shard.parents[:2]):
        with pytest.raises(InputError, match=r"RLDS.*tensorflow_datasets"):
            load_episodes(path)


@pytest.mark.parametrize("separator", ", ;")
def test_a_table_without_a_header_says_so(separator):
    np.savetxt("a.csv", -SCENE, delimiter=separator)
    with pytest.raises(InputError, match="has no header"):
        load_episodes("a.csv")
