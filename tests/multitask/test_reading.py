"""Each episode keeps its task and its goal, in any layout."""

import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from tests.data import layouts
from tests.data.layouts import FLAGS, STEP, arrays, by_episode, rows_of, taking_turns, with_final_rows
from tests.data.test_layouts import any_episodes
from tests.multitask.scenes import GoalPlane, demonstrate, demonstrations, save_in_folders
from tianshou_ext import Episodes, InputError, load_episodes
from tianshou_ext.data.episodes.blends import hides_goal
from tianshou_ext.data.episodes.conditioning import require_labels

NAMES = ["pull", "007", "None", 'lift, "gently" ↑']
LABELS = ("task", "goal")
SOME = layouts.random_episodes([(4, True), (3, False), (5, True)], seed=0)


def parquet(rows, episodes, folder):
    named = arrays(rows, (*STEP, *LABELS, "episode", *FLAGS))
    pd.DataFrame({name: x.tolist() for name, x in named.items()}).to_parquet(folder / "all.parquet")
    return folder / "all.parquet"


def one_each(rows):
    return {name: x[[row["step"] == 0 for row in rows]] for name, x in arrays(rows, LABELS).items()}


def attributes(rows, episodes, folder):
    with h5py.File(folder / "all.h5", "w") as file:
        for number, named in enumerate(by_episode(rows, (*STEP, *LABELS))):
            group = file.create_group(f"traj_{number}")
            group.attrs["task"], named["goal"] = str(named.pop("task")[0]), named["goal"][0]
            group.update(named)
    return folder / "all.h5"


WAYS = {
    "a row each": (layouts.one_file("npz", *LABELS, "episode", *FLAGS), rows_of),
    "one for each episode": (
        lambda rows, *_: arrays(rows, (*STEP, "episode", *FLAGS)) | one_each(rows),
        rows_of,
    ),
    "interleaved": (layouts.in_memory(*LABELS, "env_id", "obs_next", *FLAGS), taking_turns),
    "stacked": (lambda rows, *more: layouts.stacked(rows, *more) | one_each(rows), rows_of),
    "CSV": (layouts.one_file("csv", *LABELS, "step", *FLAGS), rows_of),
    "CSV with final rows": (layouts.one_file("csv", *LABELS, "step", *FLAGS), with_final_rows),
    "a file each": (layouts.a_file_each("npz", *LABELS, "obs_next", *FLAGS), rows_of),
    "Parquet": (parquet, rows_of),
    "attributes": (attributes, rows_of),
}


@pytest.mark.parametrize(("write", "to_rows"), WAYS.values(), ids=WAYS)
@settings(max_examples=4)
@given(episodes=any_episodes(shortest=1))
def test_labels_stay_with_their_episodes(write, to_rows, episodes):
    rows = [row | {"task": NAMES[row["of"]], "goal": [row["of"], 0.5]} for row in to_rows(episodes)]
    with tempfile.TemporaryDirectory() as folder:
        found = load_episodes(write(rows, episodes, Path(folder)))
        found.save(Path(folder, "saved.npz"))
        for read in (found, load_episodes(Path(folder, "saved.npz"))):
            labels = {int(one.obs[0, 0] // 100): (one.task, one.goal.tolist()) for one in read}
            assert labels == {i: (NAMES[i], [i, 0.5]) for i in range(len(episodes))}


def test_numbers_name_tasks_and_choose_them():
    log = arrays(rows_of(SOME), (*STEP, "episode", *FLAGS))
    log["skill"] = np.array([10, 2, 10])[log["episode"]]
    assert not load_episodes(log).tasks
    assert list(load_episodes(log, keys={"task": "skill"}).tasks.items()) == [("2", 2), ("10", 10)]
    assert [one.n_steps for one in load_episodes(log, keys={"task": "skill"}, tasks=10)] == [4, 5]
    assert load_episodes(log | {"task_id": log["skill"]}).tasks == {"2": 2, "10": 10}


def test_a_csv_may_name_a_task_only_where_an_episode_begins(tmp_path):
    def read(names):
        rows = [row | {"task": "" if row["step"] else names[row["of"]]} for row in rows_of(SOME)]
        return load_episodes(layouts.one_file("csv", "task", "step", *FLAGS)(rows, SOME, tmp_path))

    assert [one.task for one in read(["a", "b", "a"])] == ["a", "b", "a"]
    with pytest.raises(InputError, match="names no task"):
        read(["a", "", "b"])


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ({"task": [0.5, 1, 2]}, {}, "a name or a whole number"),
        ({"task": np.eye(3)}, {}, "if that array holds a goal"),
        ({"task": ["a", "b"]}, {}, "2 rows, for 3 episodes"),
        ({"task": ["a", "b", "a"]}, {"tasks": ["a", "c"]}, "'c' has no episodes; found: 'a', 'b'"),
        ({"aim": np.arange(12.0)}, {"keys": {"goal": "aim"}}, "if it moves"),
        ({}, {"tasks": True}, "no folder or file for each task"),
        ({}, {"tasks": []}, "tasks must be"),
    ],
)
def test_bad_labels_are_refused(more, options, message):
    with pytest.raises(InputError, match=message):
        load_episodes(arrays(rows_of(SOME), (*STEP, "episode", *FLAGS)) | more, **options)


def test_a_folder_or_a_file_for_each_task(tmp_path):
    root = save_in_folders(tmp_path / "demos", demonstrations(["north", "east"], 2))
    assert not load_episodes(root).tasks
    assert [one.task for one in load_episodes(root, tasks=True)] == ["east"] * 2 + ["north"] * 2
    assert [one.task for one in load_episodes(root, tasks="north")] == ["north"] * 2
    assert load_episodes(root / "east", tasks="east").tasks == {"east": 0}
    for task in ("north", "east"):
        load_episodes(root / task).save(tmp_path / f"{task}.npz")
    files = load_episodes([tmp_path / "north.npz", tmp_path / "east.npz"], tasks=True)
    assert [(one.task, round(one.obs[-1, 0])) for one in files] == [("north", 0)] * 2 + [("east", 1)] * 2
    (root / "north").rename(root / "cafe\u0301")
    assert list(load_episodes(root, tasks=True).tasks) == ["caf\u00e9", "east"]
    (root / "west").mkdir()
    with pytest.raises(InputError, match="'west' has no episodes"):
        load_episodes(root, tasks=True)


def test_folders_that_a_clone_would_blend_are_named_but_not_the_days_of_one_task(tmp_path):
    tasks = save_in_folders(tmp_path / "tasks", demonstrations(["north", "east"]))
    with pytest.raises(InputError, match="""'east', 'north' seem to show different tasks"""):
        require_labels(load_episodes(tasks))
    require_labels(load_episodes(tasks, tasks=False))
    days = [replace(one, task=f"day {i // 8}") for i, one in enumerate(demonstrations(["north"], 16))]
    require_labels(load_episodes(save_in_folders(tmp_path / "days", days)))
    with pytest.raises(InputError, match="16 episodes name no task"):
        require_labels(load_episodes(tasks) + load_episodes(tasks, tasks=True))


def test_a_goal_is_hidden_unless_the_first_observation_repeats_it():
    episodes = demonstrate(GoalPlane(), 6)
    assert hides_goal(episodes)
    with pytest.raises(InputError, match="1 episodes have no fixed goal"):
        require_labels(Episodes([*episodes, replace(episodes[0], goal=None)]))
    assert not hides_goal([replace(one, obs=np.c_[one.obs, 0 * one.obs + one.goal]) for one in episodes])
    assert not hides_goal([replace(one, task=str(i)) for i, one in enumerate(episodes)])
    with pytest.raises(InputError, match="goals differ in shape"):
        Episodes([episodes[0], replace(episodes[1], goal=np.ones(3))])
