"""Arrays with two leading axes, laid out as rows: [episodes, steps, ...] or [steps, environments, ...]."""

from dataclasses import replace
from functools import partial

import numpy as np

from tianshou_ext.data.episodes.arrays import (
    END_FLAGS,
    FLAGS,
    OFFSETS,
    PER_STEP,
    Columns,
    Recording,
    first_part,
    map_parts,
    take,
)
from tianshou_ext.data.episodes.boundaries import checked_ends
from tianshou_ext.data.episodes.columns import LABELS
from tianshou_ext.data.episodes.reading import Layout, Reading
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import differ, leaves

ASK = (
    "pass layout='stacked' for [episodes, steps, ...], "
    "layout='vector' for [steps, environments, ...], or layout='flat' for a row a step"
)


def flatten(recording: Recording, reading: Reading) -> Recording:
    """The recording with one row a step."""
    layout = reading.layout or _layout(recording, reading.episode_length)
    if layout == "flat":
        return recording
    columns = recording.columns
    shapes = {role: first_part(columns[role]).shape[:2] for role in ("obs", *PER_STEP) if role in columns}
    require(all(len(shape) == 2 for shape in shapes.values()), f"{layout} arrays need two axes, not {shapes}")
    rows, width = min(shapes.values())
    with_final = (rows, width + 1) if layout == "stacked" else (rows + 1, width)
    require(
        all(shape == (rows, width) for role, shape in shapes.items() if role != "obs")
        and shapes["obs"] in ((rows, width), with_final)
        and all(part.shape[:2] == shapes["obs"] for part in leaves(columns["obs"]).values()),
        f"{layout} arrays should all begin with the same two axes, but begin with {shapes}",
    )
    require(rows and width, "the data holds no episodes")
    arrays = {role: columns[role] for role in shapes}
    if layout == "vector":
        require(not columns.keys() & set(OFFSETS), "lengths and offsets cannot cut the steps of a vector log")
        for role in columns.keys() & set(LABELS):  # one for each environment, or for each of its steps
            is_per_step = columns[role].shape[:2] == (rows, width)
            each = columns[role] if is_per_step else _one_each(role, columns[role], width)
            arrays[role] = each if is_per_step else np.broadcast_to(each, (rows, *each.shape))
        return replace(recording, columns=_by_environment(arrays, rows, width), holds="many")
    lengths = _lengths(columns, rows, width, reading)
    flat = {role: _unpadded(column, lengths + shapes[role][1] - width) for role, column in arrays.items()}
    flat["episode"] = np.repeat(np.arange(rows), lengths)
    flat["row"] = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    flat.pop("env", None)
    for role in columns.keys() & set(LABELS):
        each = _one_each(role, columns[role], rows)
        is_per_step = each.ndim > 1 + (role == "goal") and each.shape[1] - width in (0, 1)
        flat[role] = _unpadded(each, lengths) if is_per_step else each.repeat(lengths, 0)
    return replace(recording, columns=flat, holds="many", row_word="step")


def _one_each(role: str, labels: np.ndarray, count: int) -> np.ndarray:
    labels = labels if labels.ndim else labels.repeat(count)
    require(len(labels) == count, f"the {role} should have {count} rows: name another with keys, or None")
    return labels


def _layout(recording: Recording, limit: int | None) -> Layout:
    """The layout that the arrays show. Where two fit, the user is asked."""
    columns = recording.columns
    if recording.holds == "one" or recording.is_buffer or "splits" in columns or "row" in columns:
        return "flat"
    obs, act = first_part(columns["obs"]), columns.get("act", np.empty(0))
    scalars = [columns[role] for role in ("rew", "step", *FLAGS) if role in columns]
    shares_two_axes = act.ndim > 2 and obs.ndim > 2 and obs.shape[1] - act.shape[1] in (0, 1)
    lengths = columns.get("lengths", ())
    if scalars:
        if scalars[0].ndim == 1 or (scalars[0].shape[1] == 1 and not shares_two_axes):
            return "flat"
        return "stacked" if "lengths" in columns else _time_axis(columns, scalars[0].shape[:2], limit)
    if len(lengths) == len(obs) > 0 and max(lengths) > 1:
        return "stacked"
    if columns.keys() & {"episode", "env", *OFFSETS}:
        return "flat"
    if shares_two_axes:
        return _time_axis(columns, act.shape[:2], limit)
    if limit and obs.ndim > 1 and obs.shape[1] - limit in (0, 1) and act.shape[1:2] in ((), (limit,)):
        if obs.ndim > 2 and "act" in columns:
            return "stacked" if act.ndim > 1 else "flat"
        if obs.ndim > 2 and len(obs) % limit:
            return "stacked"
        require(obs.ndim == 2 and not len(obs) % limit, f"the arrays look stacked: {ASK}")
    return "flat"


def _time_axis(columns: Columns, shape: tuple[int, ...], limit: int | None) -> Layout:
    rows, width = shape
    obs_shape = first_part(columns["obs"]).shape[:2]
    if obs_shape == (rows + 1, width) or width == 1:
        return "vector"
    if obs_shape == shape and "obs_next" in columns and rows > 1:
        obs, obs_next = first_part(columns["obs"]), first_part(columns["obs_next"])
        if obs.shape == obs_next.shape:
            down = differ(obs[1:, :1], obs_next[:-1, :1], leading=2).mean()
            along = differ(obs[:1, 1:], obs_next[:1, :-1], leading=2).mean()
            if min(down, along) < 1 == max(down, along):
                return "vector" if down < along else "stacked"
    flagged = _flagged(columns, shape)
    if not flagged[:, :-1].any() and (limit == width or flagged[:, -1].all()):
        return "stacked"
    raise InputError(f"the arrays begin with two axes, [{rows}, {width}], and may be padded: {ASK}")


def _flagged(columns: Columns, shape: tuple[int, ...]) -> np.ndarray:
    flagged = np.zeros(shape, bool)
    for role in END_FLAGS:
        if role in columns:
            require(columns[role].size == flagged.size, f"{role} should have the shape {shape}")
            flagged |= columns[role].reshape(shape) == 1
    return flagged


def _lengths(columns: Columns, count: int, width: int, reading: Reading) -> np.ndarray:
    """As given, or up to each episode's first flag. Whatever follows is padding."""
    if "lengths" in columns:
        lengths = np.diff(checked_ends(np.cumsum(columns["lengths"]), "lengths"), prepend=0)
        require(
            len(lengths) == count and lengths.max() <= width, f"lengths must be {count} numbers to {width}"
        )
        return lengths
    flagged = _flagged(columns, (count, width))
    again = (flagged[:, 1:] & ~flagged[:, :-1] & np.logical_or.accumulate(flagged, 1)[:, :-1]).any(1)
    require(
        not again.any(), f"episode {again.argmax()} ends twice: are the arrays [steps, environments, ...]?"
    )
    obs = first_part(columns["obs"])
    last, before = (obs[:, step].reshape(count, -1) for step in (-1, max(-2, -obs.shape[1])))
    zeros = ~last.any(1) & obs[:, 0].reshape(count, -1).any(1) & ~flagged.any(1)
    if zeros.any():  # where an episode also passes through zeros, they are a state like any other
        is_zero = np.count_nonzero(obs.reshape(*obs.shape[:2], -1), axis=2) == 0
        require(
            reading.layout and (is_zero[:, :-1] & ~is_zero[:, 1:]).any(),
            f"episode {zeros.argmax()} ends in zeros, as if padded: add 'lengths', the steps of each episode",
        )
    if (still := (last == before).all(1) & ~flagged.any(1)).any() and width > 1:
        reading.warnings.append(
            f"episode {still.argmax()} ends in a repeated observation, which is read as a rest: "
            "if it is padding, add 'lengths'"
        )
    return np.where(flagged.any(1), flagged.argmax(1) + 1, width)


def _unpadded(column: object, lengths: np.ndarray) -> object:
    kept = np.arange(first_part(column).shape[1]) < lengths[:, None]
    return map_parts(column, _merge_axes) if kept.all() else take(column, kept)


def _merge_axes(part: np.ndarray, swap: bool = False) -> np.ndarray:
    return (part.swapaxes(0, 1) if swap else part).reshape(part.shape[0] * part.shape[1], *part.shape[2:])


def _by_environment(columns: Columns, steps: int, n_envs: int) -> Columns:
    obs = columns["obs"]
    if len(first_part(obs)) > steps:
        columns = {"obs_next": take(obs, slice(1, None))} | columns | {"obs": take(obs, slice(-1))}
    flat = {role: map_parts(column, partial(_merge_axes, swap=True)) for role, column in columns.items()}
    return flat | {"env": np.repeat(np.arange(n_envs), steps), "row": np.tile(np.arange(steps), n_envs)}
