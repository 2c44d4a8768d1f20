"""Telling a clone what to do: each episode's task and goal become parts of its observations."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.blends import differing_sources, hides_goal
from tianshou_ext.data.episodes.episode import Episode, Episodes
from tianshou_ext.data.episodes.schema import Schema, part_key
from tianshou_ext.data.episodes.tasks import MOST_LISTED, ONE_TASK, listed_tasks, one_hot, task_named
from tianshou_ext.data.episodes.validation import infer_observation_space, with_bare_names_moved
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import BARE, GOALS, TASK, ObservationPreprocessor, leaves, space_with_task

NO_GOALS = """--data-keys '{"goal": null}'"""
UNNAMED = (
    "the policy must be told each episode's task, and the data names none: "
    "if each task has a folder or a file, pass --tasks true"
)


def infer_clone_space(episodes: Episodes, tasks: Mapping[str, int]) -> gym.Space:
    """That of the observations, with a part for the goal and one for the task where a clone needs them."""
    space: Any = infer_observation_space(episodes)
    if not leaves(space).keys() & set(GOALS) and hides_goal(list(episodes)):
        parts = space if isinstance(space, gym.spaces.Dict) else {BARE: space}
        goal = gym.spaces.Box(-np.inf, np.inf, np.shape(episodes[0].goal))  # type: ignore[arg-type]
        space = gym.spaces.Dict([*parts.items(), (GOALS[0], goal)])
    return space_with_task(space, len(tasks))


def require_labels(episodes: Episodes) -> None:
    """Refuse episodes that seem to show different tasks, and do not say which."""
    aimless = sum(one.goal is None for one in episodes)
    require(
        aimless in (0, len(episodes)),
        f"{aimless} episodes have no fixed goal, unlike the others: give each one, or pass {NO_GOALS}",
    )
    if len(tasks := episodes.tasks) > 1:
        unnamed = sum(one.task is None for one in episodes)
        require(not unnamed, f"{unnamed} episodes name no task, and the others {listed_tasks(tasks)}")
    elif episodes[0].goal is None and (sources := differing_sources(list(episodes))):
        raise InputError(
            f"{listed_tasks(sources)} seem to show different tasks, which a clone would blend, as they pass "
            f"through the same states and end apart: pass --tasks '{json.dumps(sources[:MOST_LISTED])}' for "
            f"a policy that is told which, or if they are one task, {ONE_TASK}"
        )


def require_tasks(episodes: Episodes, tasks: Mapping[str, int]) -> None:
    """Refuse data with other tasks than a policy's, or with only some: it would forget the rest."""
    require(episodes.tasks, UNNAMED)
    require_labels(episodes)
    stepped = {task_named(one.task, tasks) for one in episodes if one.task and one.n_steps}
    for name in tasks:
        require(name in stepped, f"the task {name!r} has no episodes")


def require_told_apart(episodes: Episodes, reader: ObservationPreprocessor, tasks: Mapping[str, int]) -> None:
    """Refuse to teach a policy what its `reader` cannot tell apart, or only some of the `tasks` it knows."""
    require_labels(episodes)
    shown, count = episodes.tasks, reader.n_tasks or 1
    if count > 1 and (shown or TASK not in leaves(episodes[0].obs)):
        require_tasks(episodes, tasks or shown)
    require(
        len(shown) in (0, count),
        f"the data shows {len(shown)} of {count} tasks, {listed_tasks(shown)}"
        if len(shown) < count
        else f"the data shows {len(shown)} tasks, {listed_tasks(shown)}, and the policy is made for {count}: "
        "choose with --tasks, or give a new clone the space of a TaskEnv. "
        f"If they are one task, pass {ONE_TASK}",
    )
    require(
        reader.goal_path or not hides_goal(list(episodes)),
        "the episodes have different goals, which a clone would blend, as it observes none: give the "
        f"environment's observation a part {GOALS[0]!r}, or if it shows the goal otherwise, pass " + NO_GOALS,
    )


def without_goal(schema: Schema, episodes: Episodes) -> Schema:
    """What to match `episodes` against while they keep their goals apart from their observations."""
    apart = set(map(part_key, GOALS)) - episodes[0].columns().keys() if episodes[0].goal is not None else ()
    return replace(schema, parts={key: part for key, part in schema.parts.items() if key not in apart})


def conditioned(episodes: Episodes, reader: ObservationPreprocessor, tasks: Mapping[str, int]) -> Episodes:
    """With each episode's task, which is one of `tasks`, and its goal in the parts that are read for them."""
    given = leaves(episodes[0].obs)
    tells_task = reader.n_tasks and (TASK not in given or all(one.task for one in episodes))
    tells_goal = reader.goal_path not in ("", *given) and all(one.goal is not None for one in episodes)
    if not (tells_task or tells_goal):
        return episodes

    def told(one: Episode) -> Episode:
        require(one.task or not tells_task, UNNAMED)
        task = one_hot(task_named(one.task, tasks), tasks) if tells_task else None
        labels = task, one.goal if tells_goal else None
        parts = (x if x is None else np.repeat([x], one.n_observations, 0) for x in labels)
        return replace(one, obs=reader.completed(one.obs, *parts))

    return with_bare_names_moved(episodes.with_episodes(map(told, episodes)))
