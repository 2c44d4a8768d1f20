"""Resets that nothing marks, as they show in the observations: a jump among small steps."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tianshou_ext.data.episodes.arrays import take
from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.nn.observations import leaves

JUMP = 8  # times a column's usual step
NEARER_HOME = 4  # times as near after the jump as before it
SHORTEST_TAKE = 5  # rows
USUAL = 0.9  # the quantile of a column's steps that counts as usual
SAMPLES = 1_000  # of those steps
BLOCK = 5_000  # rows that are looked at, or at a time


def measurements(obs: Any, rows: slice | np.ndarray) -> np.ndarray:
    """[rows, C]: the observations without pictures, counts and flags."""
    parts = [np.asarray(part) for part in leaves(obs).values()]
    numbers = [part[rows] for part in parts if part.dtype.kind == "f" and part.ndim <= 2]
    return np.column_stack(numbers) if numbers else np.empty((0, 0))


def step_sizes(rows: np.ndarray) -> np.ndarray:
    """[T - 1, C]: each change, as a multiple of its column's usual one. It is 0 in a column that has none."""
    changes = abs(np.diff(rows, axis=0))
    if not changes.size:
        return changes
    usual = np.quantile(changes[:: len(changes) // SAMPLES + 1], USUAL, axis=0, method="lower")
    return changes / np.where(usual > 0, usual, np.inf)


def lone_jump(obs: Any, rows: slice) -> int | None:
    """The row that the only jump within `rows` leads to."""
    sizes = step_sizes(measurements(obs, rows)).max(1, initial=0)
    is_lone = len(sizes) > 2 and sizes.max() > JUMP * np.sort(sizes)[-2] > 0
    return rows.start + int(sizes.argmax()) + 1 if is_lone else None


def jumps_a_row_late(obs: Any, endings: np.ndarray) -> bool:
    """Whether the observations go on smoothly for a row after nearly all `endings`, and only then jump."""
    sizes = step_sizes(measurements(obs, slice(BLOCK))).max(1, initial=0)
    endings = endings[endings + 1 < len(sizes)]
    late = sizes[endings + 1] > JUMP / 2 * np.maximum(sizes[endings], 1)
    return len(endings) > 2 and bool(late.mean() > 0.5) and bool((sizes[endings] < JUMP).all())


def has_takes(episode: Episode) -> bool:
    """A quick look at its first rows."""
    return not _has_final_observation(episode) and bool(_returns_home(episode.obs, 0))


def takes(episode: Episode) -> list[Episode]:
    """The episode, cut wherever the robot is suddenly back where it began."""
    blocks = range(0, 0 if _has_final_observation(episode) else episode.n_observations, BLOCK)
    if not (starts := [row for first in blocks for row in _returns_home(episode.obs, first)]):
        return [episode]
    pieces = []
    for start, end in pairwise([0, *starts, None]):
        obs, act, rew = (
            None if column is None else take(column, slice(start, end))
            for column in (episode.obs, episode.act, episode.rew)
        )
        pieces.append(replace(episode, obs=obs, act=act, rew=rew, terminated=episode.terminated and not end))
    return pieces


def _has_final_observation(episode: Episode) -> bool:
    """Then it came from a loop that knew where it ended."""
    return episode.act is not None and episode.n_observations > episode.n_steps


def _returns_home(obs: Any, first: int) -> list[int]:
    """The rows that start a take, in the block from `first`."""
    offset = max(first - SHORTEST_TAKE, 0)
    rows = measurements(obs, slice(offset, first + BLOCK + SHORTEST_TAKE - 1))
    if len(rows) < 2 * SHORTEST_TAKE:
        return []
    sizes = step_sizes(rows)
    is_moving = sizes.any(0)
    several = max(2, is_moving.sum() / 3)
    candidates = (np.flatnonzero((sizes > JUMP).sum(1) >= several) + 1).tolist()
    home, starts = measurements(obs, slice(1))[0, is_moving], []
    for earlier, row, later in zip([0, *candidates], candidates, [*candidates[1:], len(rows)], strict=False):
        before, after = rows[row - 1, is_moving], rows[row, is_moving]
        changes = abs(after - before)
        # An angle that wraps and a quaternion that flips only change their signs.
        jumped = (sizes[row - 1, is_moving] > JUMP) & (abs(after + before) > changes / JUMP)
        is_home = NEARER_HOME * abs(after - home) < abs(before - home)
        is_apart = min(row - earlier, later - row) >= SHORTEST_TAKE  # unlike a sensor that drops out
        if is_apart and (jumped & is_home).sum() >= several:
            starts.append(offset + row)
    return starts
