"""From the recordings of any reader to episodes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tianshou_ext.data.episodes.arrays import (
    END_FLAGS,
    FLAGS,
    OFFSETS,
    PER_STEP,
    Columns,
    Recording,
    count_rows,
    like_observations,
    take,
)
from tianshou_ext.data.episodes.boundaries import find_ends, refuse_repeats
from tianshou_ext.data.episodes.columns import LABELS
from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.data.episodes.resets import find_autoreset, leads_to_reset
from tianshou_ext.data.episodes.stacks import flatten
from tianshou_ext.data.episodes.tasks import labelled
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves

SHORT_GOAL = 8  # numbers


def cut(recording: Recording, reading: Reading) -> list[Episode]:
    """The recording's episodes, in the order in which they begin. It may lose its `obs_next`."""
    if recording.episodes is not None:
        return recording.episodes
    given = recording.columns
    recording, terminated = _without_lone_flags(recording)
    recording = flatten(recording, reading)
    labels = {role: recording.columns[role] for role in LABELS if role in recording.columns}
    recording = _as_rows(
        replace(recording, columns={k: v for k, v in recording.columns.items() if k not in labels})
    )
    columns = recording.columns
    label = partial(_labelled, labels, recording, reading)
    if recording.holds == "one" and not (_has_signs(recording, reading) and recording.n_steps):
        terminated |= any(columns.get("terminated", ())[-1:])
        return label([Episode(columns["obs"], columns.get("act"), columns.get("rew"), terminated)], [], [])
    require(recording.n_steps, "the data holds no episodes")
    if labels:
        columns["position"] = np.arange(recording.n_steps)  # as the rows may be sorted
    recording = _with_final_rows(_untangled(recording, reading))
    autoreset = find_autoreset(recording, reading)
    ends = find_ends(recording, reading, reset_rows=autoreset == "next-step")

    columns, starts = recording.columns, np.append(0, ends[:-1])
    obs, obs_starts, obs_ends = columns["obs"], starts, ends
    if has_obs_next := recording.has_obs_next:
        lacks_final = autoreset == "same-step" and leads_to_reset(recording, reading, ends)
        # The copy takes their place in memory. New memory would cost more than the copying does.
        given.pop("obs_next", None)
        finals = take(columns.pop("obs_next"), ends - 1)
        obs = _with_final_observations(obs, finals, starts, ends)
    if count_rows(obs) > ends[-1]:
        obs_starts, obs_ends = starts + np.arange(len(ends)), ends + np.arange(len(ends)) + 1
    step_ends = ends - columns["final"][ends - 1] if "final" in columns else ends
    if has_obs_next:
        obs_ends = obs_ends - (ends - step_ends) - lacks_final
    elif recording.ends_with_final_row:
        step_ends = starts + (obs_ends - obs_starts) - 1
    if autoreset == "next-step":
        is_reset = np.append(False, ~recording.changes("env"))[starts]
        starts, obs_starts = starts + is_reset, obs_starts + is_reset
        if count_rows(obs) == ends[-1]:  # the reset row's observation is the final one of the episode before
            obs_ends = obs_ends + np.append(is_reset[1:], False)

    order = np.flatnonzero(starts < ends)
    if "env" in columns and "row" in columns:
        order = order[np.argsort(columns["row"][starts[order]], kind="stable")]
    terminal = (
        columns["terminated"][ends - 1] != 0 if "terminated" in columns else np.full(len(ends), terminated)
    )
    act, rew = columns.get("act"), columns.get("rew")
    episodes = []
    for i in order.tolist():
        steps = slice(starts[i], step_ends[i])
        episodes.append(
            Episode(
                take(obs, slice(obs_starts[i], obs_ends[i])),
                None if act is None else act[steps],
                None if rew is None else rew[steps],
                bool(terminal[i]),
            )
        )
    if not labels:
        return episodes
    step_rows = [columns["position"][starts[i] : ends[i]] for i in order]
    return label(episodes, step_rows, [slice(obs_starts[i], obs_ends[i]) for i in order])


def _labelled(
    labels: Columns,
    recording: Recording,
    reading: Reading,
    episodes: list[Episode],
    steps: Any,
    observed: Any,
) -> list[Episode]:
    """`labels` have a value for all episodes, or one for each episode, each step or each observation.

    `steps` and `observed` are each episode's rows among those two.
    """
    n_observations, count, found = count_rows(recording.columns["obs"]), len(episodes), {}
    for role, given in labels.items():
        is_per_row = given.ndim and len(given) in (recording.n_steps, n_observations)
        if count == 1:
            if role == "goal" and given.ndim == 1 and len(given) <= SHORT_GOAL and len(set(given)) > 1:
                is_per_row = False  # a vector that happens to be as long as the episode
            found[role] = [given if is_per_row or given.shape[:1] == (1,) else given[None]]
        elif is_per_row:
            found[role] = [given[rows] for rows in (steps if len(given) == recording.n_steps else observed)]
        elif given.shape[:1] in ((), (1,), (count,)):
            found[role] = list(np.broadcast_to(given, (count, *given.shape[1:]))[:, None])
        else:
            require(
                role == "goal" and role not in reading.keys,
                f"the {role} has {len(given)} rows, for {count} episodes of {recording.n_steps} steps: give "
                f"one for each episode or step, or leave it out with keys={{{role!r}: None}}",
            )
    return [
        labelled(one, {role: rows[i] for role, rows in found.items()}, recording.task_names, reading)
        for i, one in enumerate(episodes)
    ]


def _has_signs(recording: Recording, reading: Reading) -> bool:
    """Whether anything but flags on its last row could speak of where an episode ends."""
    return bool(reading.episode_length or reading.autoreset) or any(
        role not in END_FLAGS or np.count_nonzero(column[:-1])
        for role, column in recording.columns.items()
        if role not in ("obs", "act", "rew")
    )


def _without_lone_flags(recording: Recording) -> tuple[Recording, bool]:
    """Take out the flags that are one an episode, and say whether one of them marks a termination."""
    columns = dict(recording.columns)
    if "splits" in columns:  # the `imitation` library's flag is set at time limits too
        return replace(recording, columns={k: v for k, v in columns.items() if k not in FLAGS}), False
    lone = {
        role: columns.pop(role)
        for role in END_FLAGS
        if role in columns
        and (not columns[role].ndim or (recording.holds != "many" and columns[role].size == 1))
    }
    if not lone:
        return recording, False
    terminated = recording.holds != "many" and bool(lone.get("terminated", 0) == 1)
    return replace(recording, columns=columns), terminated


def _as_rows(recording: Recording) -> Recording:
    """Check that the arrays have the same rows, and make each id, flag, count and reward a vector."""
    columns = dict(recording.columns)
    if columns.keys() & set(OFFSETS) and "episode" not in columns:
        columns.pop("env", None)
    for role in columns.keys() - {"obs", "obs_next", "act"}:
        column = columns[role]
        if column.size != len(column):
            raise InputError(f"{role} should be one number a row, not {column.shape[1:]}")
        require(role in ("episode", "env") or column.dtype.kind in "biuf", f"{role} must hold numbers")
        columns[role] = column.reshape(-1)
    rows = {role: count_rows(columns[role]) for role in PER_STEP if role in columns}
    if len(set(rows.values())) > 1:
        raise InputError(f"these arrays should have one row a step, but have {rows}")
    if "obs_next" in columns:
        columns["obs_next"] = like_observations(columns["obs_next"], columns["obs"])
    recording = replace(recording, columns=columns)
    for role in ("episode", "env", "step"):
        if role in columns and columns[role].dtype.kind == "f":
            recording.refuse(~np.isfinite(columns[role]), f"has no {role}")
    act = columns.get("act")
    if "final" not in columns and act is not None and act.dtype.kind == "f" and act.size:
        numbers = act.reshape(len(act), -1)
        if np.isnan(numbers[:, 0]).any() and (final := np.isnan(numbers).all(1)).any():
            columns["final"] = final
    for role in FLAGS:
        if role in columns and columns[role].dtype != bool:
            flags = columns[role]
            blank = np.isnan(flags) & columns.get("final", False)
            recording.refuse((flags != 0) & (flags != 1) & ~blank, f"has a {role} flag that is not 0 or 1")
            columns[role] = flags == 1
    return recording


def _untangled(recording: Recording, reading: Reading) -> Recording:
    """Bring together the rows of each environment, and then of each episode."""
    for role in ("env", "episode"):
        columns = recording.columns
        if role not in columns or not (changes := recording.changes(role)).any():
            continue
        heads = np.append(0, np.flatnonzero(changes | recording.changes("env")) + 1)  # of runs of one id
        ids = np.unique(columns[role][heads], return_inverse=True)[1]
        if role == "episode" and "env" in columns:  # each environment may count its episodes for itself
            ids = ids * len(heads) + np.unique(columns["env"][heads], return_inverse=True)[1]
        _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
        if len(first) == len(heads):
            continue
        place = recording.place(heads[(first[inverse] != np.arange(len(heads))).argmax()])
        order = np.argsort(np.repeat(first[inverse], np.diff(heads, append=len(changes) + 1)), kind="stable")
        require(
            count_rows(columns["obs"]) == len(order),
            f"at {place} rows take turns, so each needs its observation",
        )
        rows = {"row": np.arange(len(order))} | {k: v for k, v in columns.items() if k not in OFFSETS}
        recording = replace(recording, columns={name: take(column, order) for name, column in rows.items()})
        if role == "episode":
            _check_interleaving(recording, reading, place)
            recording.autoreset = "disabled"
    return recording


def _check_interleaving(recording: Recording, reading: Reading, place: str) -> None:
    """Episodes that take turns look like ids that are used again, unless something links their rows."""
    columns = recording.columns
    if "step" in columns:
        inside = ~(recording.changes("episode") | recording.changes("env"))
        recording.refuse(
            inside & (np.diff(columns["step"].astype(float)) != 1),
            "does not follow the step before it: a row is missing or repeated, or an id comes back",
            1,
        )
    require(
        columns.keys() & {"step", "obs_next"} and reading.autoreset in (None, "disabled"),
        f"at {place} an episode id comes back after another: if environments take turns, name their ids as "
        "'env' with keys; if ids are used again, make them unique",
    )


def _with_final_rows(recording: Recording) -> Recording:
    """A row with no action is a final observation. It takes the step's flags, and gives it a lone reward."""
    if "final" not in recording.columns:
        return recording
    columns: Columns = dict(recording.columns)
    final = columns["final"]
    require(count_rows(columns["obs"]) == len(final), f"{recording.place(final.argmax())} has no action")
    refuse_repeats(recording, final[:-1] & final[1:])
    after = (
        np.flatnonzero(final[1:] & ~final[:-1] & ~recording.changes("env") & ~recording.changes("episode"))
        + 1
    )
    for role in columns.keys() & set(END_FLAGS):
        flags = columns[role] = columns[role].copy()
        flags[after] |= flags[after - 1]
        flags[after - 1] = False
    if "rew" in columns:
        rew, paid = columns["rew"], final & (np.nan_to_num(columns["rew"]) != 0)
        if paid.any():
            recording.refuse(
                paid & np.nan_to_num(rew[~final]).any(),
                "has no action but a reward: fill the action in, or if this is a final observation, "
                "put each reward on the row of the action that earned it",
            )
            columns["rew"] = rew.copy()
            columns["rew"][after - 1] = rew[after]
    return replace(recording, columns=columns)


def _with_final_observations(obs: Any, finals: Any, starts: np.ndarray, ends: np.ndarray) -> Any:
    """The observations, with each episode's final one after its own. One copy is faster than many."""
    following, parts = leaves(finals), {}
    spans = list(zip(starts.tolist(), ends.tolist(), strict=True))
    for path, part in leaves(obs).items():
        pairs = [(part[start:end], following[path][i : i + 1]) for i, (start, end) in enumerate(spans)]
        parts[path] = np.concatenate([piece for pair in pairs for piece in pair])
    return parts.get("", parts)
