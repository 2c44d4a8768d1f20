"""What `tianshou-ext inspect` reports about a data set."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.conditioning import conditioned, require_labels
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.matching import Matched, in_order_of
from tianshou_ext.data.episodes.schema import Schema
from tianshou_ext.data.episodes.validation import (
    bounds_of_data,
    check_action_shape,
    matching_keys,
    policy_actions,
    select_observations,
)
from tianshou_ext.data.sampling.demonstrations import require_commands
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.action_spaces import column_bounds
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.observations import ObservationPreprocessor, leaves, without_task

SHORT = 10  # the steps of a default skill


def summarize(episodes: Episodes) -> dict[str, Any]:
    lengths, notes = np.array([one.n_steps for one in episodes]), list(episodes.notes)
    arrays: dict[str, dict[str, Any]] = {}
    for name, first in episodes[0].columns().items():
        parts = [part for one in episodes if len(part := np.asarray(one.columns()[name]))]
        if not parts or parts[0].dtype.kind not in "biuf":
            continue
        low, high = np.min([part.min(0) for part in parts], 0), np.max([part.max(0) for part in parts], 0)
        ranges = {"min": float(low.min()), "max": float(high.max())}
        arrays[name] = {"shape": list(first.shape[1:]), "dtype": str(first.dtype), **ranges}
        if low.ndim <= 1 and (constant := np.flatnonzero(low == high).tolist()):
            notes.append(f"{name} never changes" + (f" in columns {constant}" if low.ndim else ""))
    if (
        "act" in arrays
        and episodes.action_units == "unit"
        and max(-arrays["act"]["min"], arrays["act"]["max"]) > 1.001
    ):
        notes.append("some actions are outside [-1, 1], which should be their range")
    notes += cloning_refusals(episodes)
    if short := (lengths < SHORT).sum():
        notes.append(f"{short} episodes are shorter than {SHORT} steps, the length of a default skill")
    terminated = np.array([one.terminated for one in episodes])
    if terminated.any() and (cut := (~terminated & (lengths < lengths.max())).sum()):
        notes.append(
            f"{cut} episodes look unfinished: they neither terminate nor last as long as the longest"
        )
    summary = {
        "episodes": len(episodes),
        "n_transitions": episodes.n_transitions,
        "steps": {"min": int(lengths.min()), "mean": float(lengths.mean()), "max": int(lengths.max())},
        "terminated": int(terminated.sum()),
        "action_units": episodes.action_units,
        "shapes": {name: array["shape"] for name, array in arrays.items()},
        "arrays": arrays,
    }
    if "rew" in arrays:
        summary["mean_return"] = float(np.mean([np.sum(one.rew) for one in episodes]))  # type: ignore[arg-type]
    counts = Counter(one.task for one in episodes)
    tasks = {name: {"number": number, "episodes": counts[name]} for name, number in episodes.tasks.items()}
    goal = [] if episodes[0].goal is None else list(np.shape(episodes[0].goal))
    stated = {"columns": episodes.column_names, "fps": episodes.fps, "tasks": tasks, "goal_shape": goal}
    summary |= {name: value for name, value in (stated | {"unread": episodes.unread}).items() if value}
    if verdicts := [one.success for one in episodes if one.success is not None]:
        summary["verdicts"] = {"successes": sum(verdicts), "failures": len(verdicts) - sum(verdicts)}
    if steered := [int(one.takeover.sum()) for one in episodes if one.takeover is not None]:
        summary["takeovers"] = {"episodes": len(steered), "steps": sum(steered)}
    if episodes.env:
        summary["recorded_in"] = episodes.env._asdict()
    return summary | {"warnings": notes}


def cloning_refusals(episodes: Episodes) -> list[str]:
    """Why no clone is trained on the data, whatever the environment."""
    return _refusals([require_commands, require_labels], episodes)


def misfits(episodes: Episodes, env: gym.Env) -> tuple[list[str], list[str]]:
    """Why the data does not fit `env`, each with what to pass instead; and lesser warnings.

    The environment is reset once, and takes no step.
    """
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        problems = _refusals([_check_observations, _check_actions], episodes, env)
    return list(dict.fromkeys(problems)), [str(warning.message) for warning in caught]


def _refusals(checks: list[Callable[..., None]], *arguments: Any) -> list[str]:
    found = []
    for check in checks:
        try:
            check(*arguments)
        except InputError as error:
            found.append(str(error).removeprefix("the data does not fit the environment: "))
    return found


def _check_observations(episodes: Episodes, env: gym.Env) -> None:
    wanted, given = leaves(env.observation_space), leaves(episodes[0].obs)
    if "" in wanted and "" not in given:
        alike = [path for path, part in given.items() if part.shape[1:] == wanted[""].shape]
        require(
            not alike, f"the observations are a dict, of which {alike} would fit: choose one with --data-keys"
        )
    space = without_task(env.observation_space)
    reader = ObservationPreprocessor(space, matching_keys(episodes, space, with_goal=True))
    chosen = select_observations(conditioned(in_order_of(env, episodes), reader, {}), reader)
    observed = Schema.of(chosen.with_episodes(replace(one, act=None, rew=None) for one in chosen), "the data")
    with warnings.catch_warnings(action="ignore"):  # the environment's own say nothing of the data
        Matched(env, observed).reset(seed=0)


def _check_actions(episodes: Episodes, env: gym.Env) -> None:
    if episodes[0].act is None:
        return
    episodes, space = in_order_of(env, episodes), env.action_space
    if isinstance(space, gym.spaces.Box) and not is_bounded(space):
        check_action_shape(episodes, space)
        policy_actions(episodes, bounds_of_data(space, episodes))
        return
    require(
        np.isfinite(column_bounds(space)[:2]).all(), f"actions of several parts need bounds, unlike {space}"
    )
    policy_actions(episodes, space)
    largest = max(abs(one.act).max(initial=0) for one in episodes)  # type: ignore[arg-type]
    if (
        isinstance(space, gym.spaces.Box)
        and episodes.action_units == "env"
        and largest <= 1 < abs(space.high).max()
    ):
        warnings.warn(
            f"all actions are in [-1, 1]: if they were scaled from {space}, pass --action-units unit",
            stacklevel=1,
        )
