"""Which task each episode shows: by an array that names it or holds its goal, or by its folder or file."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from unicodedata import normalize

import numpy as np

from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.data.episodes.reading import Reading, TaskChoice
from tianshou_ext.errors import require

MOST_LISTED = 10  # names in a message
ONE_TASK = "--tasks false (in Python, tasks=False)"


def listed_tasks(names: Any) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:MOST_LISTED])) + (", ..." if len(names) > MOST_LISTED else "") or "none"


def task_named(task: Any, tasks: Mapping[str, int]) -> str:
    """The one of a policy's `tasks` that has this name or number. A command line gives a number as text."""
    require(tasks, f"the policy cannot be told the task {task!r}, as its data named no task")
    by_number = {str(number): name for name, number in tasks.items()}
    name = task if isinstance(task, str) and task in tasks else by_number.get(str(task))
    require(name, f"the policy never saw the task {task!r}; it knows {listed_tasks(tasks)}")
    return str(name)


def one_hot(name: str, tasks: Collection[str]) -> np.ndarray:
    return np.array([name == one for one in tasks], np.uint8)


def labelled(
    episode: Episode, labels: Mapping[str, np.ndarray], names: Mapping[int, str], reading: Reading
) -> Episode:
    """With its `task` and `goal`, from the rows [N, ...] that each has in `labels`.

    `names` are those of the tasks' numbers. The last of several rows may be the next episode's already.
    """
    for role, rows in labels.items():
        is_blank = (rows != rows) | (rows == "" if rows.dtype.kind in "OU" else False)
        changes = ((rows != rows[0]) & ~is_blank)[:-1].any()
        if role == "goal":
            episode = _with_goal(episode, np.asarray(rows[0]), changes, reading)
            continue
        require(
            rows[:1].size == 1,
            "a task is a name or a number: if that array holds a goal, pass keys={'goal': NAME}",
        )
        episode = replace(episode, task=_task_name(rows[:1].item(), names))
        if changes and not names and not any("its first row" in one for one in reading.warnings):
            reading.warnings.append(
                "the task changes within an episode, which counts as that of its first row"
            )
    return episode


def _task_name(value: Any, names: Mapping[int, str]) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if value is None or isinstance(value, str):
        text = normalize("NFC", value or "").strip()
        require(text, f"an episode names no task in its first row: name it, or to read none, pass {ONE_TASK}")
        return re.sub(r"^(\d+)\.0+$", r"\1", text)
    require(
        isinstance(value, int | float) and value % 1 == 0,
        f"a task is a name or a whole number, not {value!r}: if it is a goal, pass keys={{'goal': NAME}}",
    )
    return names.get(int(value), str(int(value)))


def _with_goal(episode: Episode, goal: np.ndarray, changes: bool, reading: Reading) -> Episode:
    is_goal = goal.dtype.kind in "biuf" and not changes and np.isfinite(goal).all()
    problem = "the goal is not one vector of numbers for each episode"
    require(is_goal or "goal" not in reading.keys, f"{problem}: if it moves, list it among the observations")
    if not is_goal:
        reading.notes.append(f"{problem}, so it is not read")
    return replace(episode, goal=np.array(goal, np.float32, ndmin=1)) if is_goal else episode


def check_choice(tasks: Any) -> None:
    names = tasks if isinstance(tasks, list | tuple) else [tasks]
    require(
        tasks is None or (names and all(isinstance(name, str | int) for name in names)),
        f"tasks must be true, false, a name or a list of names, not {tasks!r}",
    )


def chosen(
    episodes: Sequence[Episode], choice: TaskChoice, numbers: Mapping[str, int], whole: str = ""
) -> dict[int, Episode]:
    """By their index, the episodes that the option `tasks` keeps, under the names that it gives them.

    `numbers` are those that the source gave its tasks, and `whole` is the source's own name.
    """
    if choice is False:
        return {i: replace(one, task=None, goal=None, source="") for i, one in enumerate(episodes)}
    if choice is None or (choice is True and len({one.task for one in episodes}) > 1):
        return dict(enumerate(episodes))
    if choice is True:
        names = first_names(episodes)
        require(
            len(set(names)) > 1 and all(names),
            "the data has no folder or file for each task, and no array that tells several apart: "
            "name the array with keys={'task': NAME}, or list the tasks' folders, as in --tasks [push,pull]",
        )
        return {i: replace(one, task=name) for i, (one, name) in enumerate(zip(episodes, names, strict=True))}
    wanted = dict.fromkeys(map(str, choice if isinstance(choice, list | tuple) else [choice]))
    stated = {str(number): name for name, number in numbers.items()} | {
        one.task: one.task for one in episodes
    }
    kept, found = {}, set()
    for i, one in enumerate(episodes):
        places = {form for place in (whole, *one.source.split("/")) for form in (place, *_short_names(place))}
        own = [name for name in wanted if (stated[name] == one.task if name in stated else name in places)]
        require(len(own) < 2, f"{one.source or f'episode {i}'} could be of any of {listed_tasks(own)}")
        if own:
            kept[i] = one if own[0] in stated else replace(one, task=own[0])
            found.add(own[0])
    for name in (name for name in wanted if name not in found):
        others = filter(None, dict.fromkeys([*(one.task for one in episodes), *first_names(episodes)]))
        require(False, f"the task {name!r} has no episodes; found: {listed_tasks(others)}")
    return kept


def first_names(episodes: Sequence[Episode]) -> list[str]:
    """For each episode, the uppermost folder, file or group that it lies in.

    A file that is one episode goes without its number, so that push_1.npz and push_2.npz have one name.
    """
    places = [one.source.partition("/")[0] for one in episodes]
    counts = Counter(places)
    return [_short_names(place)[max(counts.values()) == 1] for place in places]


def _short_names(place: str) -> tuple[str, str]:
    """Without a file's suffix, and then without a number at the end too."""
    place = normalize("NFC", place)  # macOS spells accents otherwise than a keyboard does
    stem = PurePosixPath(place).stem if re.search(r"\.[a-z]\w*$", place, re.I) else place
    return stem, re.sub(r"[\W_]*\d+$", "", stem)
