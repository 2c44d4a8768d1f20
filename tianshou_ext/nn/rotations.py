"""Finding the columns that spell one rotation in two ways: quaternions, and angles that wrap."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

TURNS = (2 * math.pi, 360.0)
LEAST_ROWS = 40  # fewer show nothing
NORM_TOLERANCE = 2e-3
MOST_ROWS = 0.99  # so that a wild reading hides no rotation


def find_rotations(rows: Tensor, steps: Tensor) -> tuple[list[int], dict[int, float]]:
    """The quaternions and the angles in `rows` [N, C] with changes `steps` [M, C]."""
    if len(rows) < LEAST_ROWS:
        return [], {}
    return find_quaternions(rows, steps), find_angles(rows, steps)


def find_quaternions(rows: Tensor, steps: Tensor) -> list[int]:
    """The first column of each four neighbours of unit norm, in `rows` [N, C] with changes `steps` [M, C].

    A cosine and a sine beside two zeros have that norm too, and their sign matters. So where fewer columns
    have it already, the sign must be seen to flip.
    """
    found: list[int] = []
    for first in range(rows.shape[1] - 3):
        columns = slice(first, first + 4)
        four = rows[:, columns]
        if (not found or first >= found[-1] + 4) and _has_unit_norm(four):
            flips = steps[:, columns].norm(dim=1) > 1.9
            shorter = _has_unit_norm(four[:, 1:]) or _has_unit_norm(four[:, :3])
            # A number that jumps between -1 and 1 is a switch.
            if not shorter or (flips.any() and len(four.unique()) > 3):
                found.append(first)
    return found


def _has_unit_norm(columns: Tensor) -> bool:
    return bool(((columns.norm(dim=1) - 1).abs() < NORM_TOLERANCE).float().mean() >= MOST_ROWS)


def find_angles(rows: Tensor, steps: Tensor) -> dict[int, float]:
    """The size of a turn, for each column that spans one at most, and whose only jumps are of nearly one."""
    found = {}
    for column, (values, changes) in enumerate(zip(rows.T, steps.abs().T, strict=True)):
        for turn in TURNS:
            wraps = (changes - turn).abs() < 0.1 * turn
            if wraps.any() and len(values.unique()) > 3:
                from_zero = (values >= -1e-3 * turn) & (values <= 1.001 * turn)
                within = max(from_zero.float().mean(), (values.abs() <= 0.501 * turn).float().mean())
                if min(within, (wraps | (changes < turn / 8)).float().mean()) >= MOST_ROWS:
                    found[column] = turn
    return found


def wrap(angle: Tensor, turn: Tensor) -> Tensor:
    """Into half a `turn` on either side of 0. Where `turn` is 0, the number is no angle and stays."""
    return angle - turn * torch.round(angle / turn.where(turn > 0, 1))


def without_jumps(episode: Tensor, quaternions: Sequence[int], angles: Mapping[int, float]) -> Tensor:
    """The same rotations in an `episode` [T, C], each spelled as near as can be to the one before."""
    rows = episode.clone()
    for first in quaternions:
        four = rows[:, first : first + 4]
        before = torch.cat([torch.ones_like(four[:1]), four[:-1]])
        four *= torch.where((four * before).sum(1, keepdim=True) < 0, -1, 1).cumprod(0)
    for column, turn in angles.items():
        rows[1:, column] -= turn * (episode[:, column].diff() / turn).round().cumsum(0)
    return rows


def quaternion_products(quaternions: Tensor) -> Tensor:
    """[..., 4] to the ten products qᵢqⱼ, which are the same for q and −q in any order of the components."""
    return torch.cat([quaternions[..., i : i + 1] * quaternions[..., i:] for i in range(4)], -1)
