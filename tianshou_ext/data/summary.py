"""What `tianshou-ext inspect` reports about a data set."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.demonstrations import require_commands
from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.validation import (
    check_action_shape,
    matching_keys,
    policy_actions,
    select_observations,
    with_unit_actions,
)
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.observations import ObservationPreprocessor, leaves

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
    try:
        require_commands(episodes)
    except InputError as error:
        notes.append(str(error))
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
    if episodes.column_names:
        summary["columns"] = episodes.column_names
    if episodes.env:
        summary["recorded_in"] = episodes.env._asdict()
    return summary | {"warnings": notes}


def misfits(episodes: Episodes, env: gym.Env) -> tuple[list[str], list[str]]:
    """Why the data does not fit `env`, each with what to pass instead; and lesser warnings."""
    problems = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for check in (_check_observations, _check_actions):
            try:
                check(episodes, env)
            except InputError as error:
                problems.append(str(error).removeprefix("the data does not fit the environment: "))
    return problems, [str(warning.message) for warning in caught]


def _check_observations(episodes: Episodes, env: gym.Env) -> None:
    wanted, given = leaves(env.observation_space), leaves(episodes[0].obs)
    if "" in wanted and "" not in given:
        alike = [path for path, part in given.items() if part.shape[1:] == wanted[""].shape]
        require(
            not alike, f"the observations are a dict, of which {alike} would fit: choose one with --data-keys"
        )
    keys = matching_keys(episodes, env.observation_space)
    select_observations(episodes, ObservationPreprocessor(env.observation_space, keys))


def _check_actions(episodes: Episodes, env: gym.Env) -> None:
    space = env.action_space
    if episodes[0].act is None:
        return
    if not isinstance(space, gym.spaces.Box):
        policy_actions(episodes, space)
    else:
        check_action_shape(episodes, space)
        if is_bounded(space):
            with_unit_actions(episodes, space)
            largest = max(abs(one.act).max(initial=0) for one in episodes)  # type: ignore[arg-type]
            if episodes.action_units == "env" and largest <= 1 < abs(space.high).max():
                warnings.warn(
                    f"all actions are in [-1, 1]: if they were scaled from {space}, pass --action-units unit",
                    stacklevel=1,
                )
