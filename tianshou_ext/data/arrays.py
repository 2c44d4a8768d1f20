"""Cutting arrays that hold many episodes back to back, or stacked as [episodes, steps, ...]."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from tianshou_ext.data.episodes import Episode
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import differ, leaves

Columns = dict[str, Any]
FLAGS = ("starts", "terminated", "truncated", "done")
PER_STEP = ("act", "rew", "obs_next", "episode", "step", *FLAGS)


def split_episodes(columns: Columns, episode_length: int | None = None) -> list[Episode]:
    """Episodes from arrays by role (see `find_columns`). One long episode is never assumed."""
    if "splits" in columns:  # the `imitation` library, whose flag is one an episode and says nothing more
        columns = {role: column for role, column in columns.items() if role not in FLAGS}
    elif _is_stacked(columns):
        return _unstack(columns)
    columns = {role: _as_vector(role, column) for role, column in columns.items()}
    rows = {role: _rows(columns[role]) for role in PER_STEP if role in columns}
    require(len(set(rows.values())) <= 1, f"these arrays should have one row a step, but have {rows}")
    n_obs = _rows(columns["obs"])
    n_steps = next(iter(rows.values()), n_obs)
    require(n_steps, "the data holds no episodes")
    if "episode" in columns:
        columns = _group_by_episode(columns, n_obs)
    ends = _find_ends(columns, n_steps, episode_length)
    final = int(n_obs != ends[-1])  # whether each episode has one more observation than steps
    require(
        n_obs == ends[-1] + final * len(ends) and (not rows or n_steps == ends[-1]),
        f"{len(ends)} episodes of {ends[-1]} steps in all need {ends[-1]} or {ends[-1] + len(ends)} "
        f"observations, but the rows are {rows | {'obs': n_obs}}",
    )
    if "obs_next" in columns and not final:
        columns, final = columns | {"obs": _with_final_observations(columns, ends)}, 1
        del rows["obs_next"]
    episodes = []
    for number, (start, end) in enumerate(pairwise([0, *map(int, ends)])):
        part = {role: take(columns[role], slice(start, end)) for role in rows}
        part["obs"] = take(columns["obs"], slice(start + final * number, end + final * (number + 1)))
        episodes.append(one_episode(part))
    return episodes


def listed_episode(columns: Columns, episode_length: int | None) -> Episode:
    """An entry of a list of episodes, which must not hold several."""
    endings = any(np.any(columns.get(role, [])[:-1]) for role in ("terminated", "truncated", "done"))
    too_long = episode_length and _rows(columns["obs"]) > episode_length + 1
    require(
        not (endings or too_long or np.any(columns.get("starts", [])[1:])),
        "a list holds one episode an entry, but one goes on past an ending: give its dict alone to split it",
    )
    return one_episode(columns)


def one_episode(columns: Columns) -> Episode:
    """The episode whose arrays, by role, are `columns`."""
    obs, rew = columns["obs"], columns.get("rew")
    if "obs_next" in columns and _rows(columns["obs_next"]) == _rows(obs):
        obs = _with_final_observations(columns, [_rows(obs)])
    terminated = bool(np.any(columns.get("terminated", [])[-1:]))
    return Episode(obs, columns.get("act"), None if rew is None else _as_vector("rew", rew), terminated)


def _with_final_observations(columns: Columns, ends: Any) -> Any:
    """The observations, with each episode's last next one after its own. One copy is faster than many."""
    following, parts = _next_parts(columns), {}
    for path, part in leaves(columns["obs"]).items():
        pairs = [(part[start:end], following[path][end - 1 : end]) for start, end in pairwise([0, *ends])]
        parts[path] = np.concatenate([piece for pair in pairs for piece in pair])
    return parts.get("", parts)


def _find_ends(columns: Columns, n_steps: int, episode_length: int | None) -> np.ndarray:
    """The row after each episode's last, by the first rule that applies."""
    if "episode" in columns:
        return _ends_of_ids(columns)
    if "lengths" in columns:
        return _checked(np.cumsum(columns["lengths"]), "lengths")
    if "ends" in columns:
        return _checked(columns["ends"], "end offsets")
    if "splits" in columns:
        require("act" in columns, "`indices` are split points of the actions, which are missing")
        return _checked(np.append(columns["splits"], n_steps), "split points")
    if "starts" in columns and columns["starts"].any():
        return _ends_after(columns["starts"][1:] != 0)

    # Each of the other signs can miss an ending, such as a time limit or a reset: they are pooled.
    last = np.zeros(n_steps, dtype=bool)
    for role in ("terminated", "truncated", "done"):
        last |= columns.get(role, 0) != 0
    complete = last.any() and ("truncated" in columns or "done" in columns or "rew" not in columns)
    if "step" in columns:
        last[:-1] |= (restarts := columns["step"][1:] <= columns["step"][:-1])
        complete |= restarts.any()
        firsts = np.unique(columns["step"][1:][restarts])
        require(
            len(firsts) < 2 or (firsts % 1).any(),
            f"the step counter restarts at each of {firsts[:5].tolist()}: if environments take turns, "
            "name their ids as 'episode' with keys; if it is no counter, pass keys={'step': None}",
        )
    if "obs_next" in columns and _rows(columns["obs"]) == n_steps:
        obs, obs_next = take(columns["obs"], slice(1, None)), take(_next_parts(columns), slice(-1))
        last[:-1] |= differ(obs, obs_next, leading=1)
        complete = True
    require(
        complete or episode_length,
        "the data does not say where all its episodes end: give episode_length, or name an array with keys, "
        "as 'episode', 'lengths', 'ends', 'starts', 'done' or 'step'",
    )
    ends = _ends_after(last[:-1])
    if episode_length is None:
        return ends
    stacked = _first(columns["obs"]).shape[1:2] in ((episode_length,), (episode_length + 1,))
    stacked &= bool(n_steps % episode_length or np.shape(columns.get("act", ()))[1:-1] == (episode_length,))
    require(
        len(ends) > 1 or not stacked,
        "the arrays look stacked, as [episodes, steps, ...]: add 'lengths' to say so",
    )
    if len(ends) == 1 and n_steps % episode_length:
        require(
            n_steps % (episode_length + 1),
            f"{n_steps} rows divide into episodes of {episode_length + 1}, not {episode_length}: if each has "
            f"its final observation, give episode_length={episode_length + 1}",
        )
    spans = pairwise([0, *map(int, ends)])
    return np.concatenate([[*range(a + episode_length, b, episode_length), b] for a, b in spans])


def _ends_of_ids(columns: Columns) -> np.ndarray:
    """The other arrays must not say that an episode ends within an id."""
    inside = columns["episode"][1:] == columns["episode"][:-1]
    signs = {role: columns[role][1:] < columns[role][:-1] for role in FLAGS[1:] if role in columns}
    if "step" in columns:
        signs["step"] = columns["step"][1:] < columns["step"][:-1]
    for role, falls in signs.items():
        for row in np.flatnonzero(falls & inside)[:1]:
            raise InputError(
                f"{role!r} falls after row {row}, in episode {columns['episode'][row]}: sort the rows and "
                f"give each episode its own id, or if it marks no ending, pass keys={{{role!r}: None}}"
            )
    return _ends_after(~inside)


def _ends_after(is_last: np.ndarray) -> np.ndarray:
    """From a flag for every row but the final one, which always ends an episode."""
    return np.append(np.flatnonzero(is_last), len(is_last)) + 1


def _checked(ends: np.ndarray, name: str) -> np.ndarray:
    sound = len(ends) and (np.diff(ends, prepend=0) > 0).all() and (ends % 1 == 0).all()
    require(sound, f"the episodes' {name} must give each episode a positive, whole number of steps")
    return ends.astype(int)


def _group_by_episode(columns: Columns, n_obs: int) -> Columns:
    """Bring together the rows of parallel environments, in order of first appearance."""
    _, first, inverse = np.unique(columns["episode"], return_index=True, return_inverse=True)
    order = np.argsort(first[inverse], kind="stable")
    if (np.diff(order) > 0).all():
        return columns
    same = np.diff(inverse[order]) == 0
    if "step" not in columns or n_obs != len(order) or (np.diff(columns["step"][order])[same] != 1).any():
        raise InputError(
            "an episode id comes back after another: if the rows are interleaved, add a 'step' array that "
            "counts within each episode; if ids are reused, make them unique"
        )
    return {role: take(columns[role], order) for role in ("obs", *PER_STEP) if role in columns}


def _is_stacked(columns: Columns) -> bool:
    """Whether the arrays are [episodes, steps, ...]: a scalar a step has two axes, or lengths fit that."""
    scalars = [columns[role] for role in ("rew", "step", *FLAGS) if role in columns]
    if scalars:
        return scalars[0].ndim > 1 and scalars[0].shape[1] > 1
    lengths = columns.get("lengths", ())
    return len(lengths) == _rows(columns["obs"]) > 0 and max(lengths) > 1


def _unstack(columns: Columns) -> list[Episode]:
    shapes = {role: _first(columns[role]).shape[:2] for role in ("obs", *PER_STEP) if role in columns}
    count, width = min(shapes.values())
    require(
        all(shape == (count, width) for role, shape in shapes.items() if role != "obs")
        and shapes["obs"] in ((count, width), (count, width + 1)),
        f"stacked arrays should all begin with [episodes, steps], but begin with {shapes}",
    )
    require(
        "lengths" in columns,
        f"the arrays look like {count} episodes stacked to {width} steps, which may be padded: "
        "add 'lengths', the steps of each episode",
    )
    lengths = np.diff(_checked(np.cumsum(columns["lengths"]), "lengths"), prepend=0)
    require(len(lengths) == count and lengths.max() <= width, f"lengths must be {count} numbers to {width}")
    return [
        one_episode({role: take(columns[role], (i, slice(n + shapes[role][1] - width))) for role in shapes})
        for i, n in enumerate(lengths)
    ]


def _as_vector(role: str, column: Any) -> Any:
    if role in ("obs", "obs_next", "act"):
        return column
    require(column.size == len(column), f"{role} should be one number a row, not {column.shape[1:]}")
    require(role == "episode" or column.dtype.kind in "biuf", f"{role} must hold numbers")
    require(role not in FLAGS or ((column == 0) | (column == 1)).all(), f"the {role} flags must be 0 or 1")
    return column.reshape(-1)


def _next_parts(columns: Columns) -> dict[str, np.ndarray]:
    """The parts of the next observations, checked against those of the observations."""
    obs, obs_next = leaves(columns["obs"]), leaves(columns["obs_next"])
    alike = all(path in obs_next and obs_next[path].shape == part.shape for path, part in obs.items())
    require(alike, "the next observations must have the keys and shapes of the observations")
    return obs_next


def map_parts(column: Any, function: Callable[[np.ndarray], Any]) -> Any:
    return {k: function(part) for k, part in column.items()} if isinstance(column, dict) else function(column)


def take(column: Any, index: Any) -> Any:
    return map_parts(column, lambda part: part[index])


def _first(column: Any) -> np.ndarray:
    return next(iter(leaves(column).values()))


def _rows(column: Any) -> int:
    rows = {len(part) for part in leaves(column).values()}
    if len(rows) > 1:
        raise InputError(f"the parts of the observations differ in length: {map_parts(column, len)}")
    return rows.pop()
