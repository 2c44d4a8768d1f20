"""Noisy observations for the decoder, and the actions that lead back from them. N rows, O numbers, A actions.

Demonstrations show no recovery, so a decoder that has drifted from them keeps its offset and misses. Where an
action moves an observed number, as a velocity moves a joint, the data says which action would undo that.
"""

import numpy as np
import torch
from torch import Tensor

LEAST_EXPLAINED = 0.5  # the R² from which an action counts as moving a number
SMALL = 0.2  # of a standard deviation
PARTS, RARELY = 20, 0.15  # a number rests if it moves in under this share of that many parts of an episode
LAGS = 4  # the latest actions that may drive a number
DRIVEN = 1 / 3  # the share that they must explain of what its own past does not


def shows_progress(numbers: Tensor, actions: Tensor, lengths: np.ndarray) -> Tensor:
    """Which columns [O] of `numbers` [N, O] mainly record what an episode has done, as a switch does.

    Such a number begins alike in all episodes, rests most of the time, ends differently, and is not driven by
    the actions. A model that reads it knows only the demonstrated orders of tasks, and can do no other.
    """
    episodes, std = numbers.split(lengths.tolist()), numbers.std(0, correction=0)
    samples = torch.stack([one[torch.linspace(0, len(one) - 1, PARTS + 1).long()] for one in episodes])
    spread = samples.std(0, correction=0)
    moving = (samples.diff(dim=1).abs() > SMALL * std).float().mean((0, 1))
    found = (spread[0] < SMALL * std) & (moving < RARELY) & (spread[-1] > std / 2)
    for column in found.nonzero()[:, 0].tolist():
        found[column] = not _is_driven(numbers[:, column], actions, lengths)
    return found


def _is_driven(number: Tensor, actions: Tensor, lengths: np.ndarray) -> bool:
    """Granger's test: whether recent actions explain much of what the number's [N] last two values do not.

    That holds for a hand under velocities, position targets or forces, in any frame and with a short delay.
    It does not for a door, which the same actions move only while the hand is on it.
    """
    episodes = torch.column_stack([number, actions]).double().cpu().split(lengths.tolist())
    spans = [one.unfold(0, LAGS + 1, 1) for one in episodes if len(one) > LAGS]  # [rows, 1 + A, LAGS + 1]
    if not spans:
        return False
    rows = torch.cat(spans)
    rows = rows - rows.mean(0)
    own, target = rows[:, 0, -3:-1], rows[:, 0, -1:]

    def unexplained(inputs: Tensor) -> Tensor:
        fit = torch.linalg.lstsq(inputs, target, driver="gelsd")
        return (target - inputs @ fit.solution).square().sum() / (len(rows) - 1 - fit.rank)

    with_actions = torch.cat([own, rows[:, 1:, :-1].flatten(1)], 1)
    return bool(unexplained(with_actions) < (1 - DRIVEN) * unexplained(own))


def feedback_gains(numbers: Tensor, actions: Tensor, lengths: np.ndarray) -> Tensor:
    """The matrix [O, A] from a change of the numbers to the action that makes it in one step.

    Each action is regressed on the one column whose change it explains best. If it explains none, as a
    gripper's or a position target does not, its gains are 0. Both inputs are episodes of `lengths` rows.
    """
    changes = [one.diff(dim=0) for one in numbers.split(lengths.tolist())]
    acts = [one[:-1] for one in actions.split(lengths.tolist())]
    slope, explained = _regress(changes, acts)
    # A gripper may be open whenever the arm descends. Only a cause also agrees with it from step to step.
    _, stepwise = _regress([one.diff(dim=0) for one in changes], [one.diff(dim=0) for one in acts])
    is_best = torch.arange(len(slope), device=slope.device)[:, None] == explained.argmax(0)
    return slope.where(is_best & (explained.minimum(stepwise) > LEAST_EXPLAINED), 0).float()


def _regress(inputs: list[Tensor], targets: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The slope and the R² [O, A] of each column of the targets on each of the inputs, over all episodes."""
    x, y = torch.cat(inputs).double(), torch.cat(targets).double()
    x, y = x - x.mean(0), y - y.mean(0)
    covariance = x.T @ y
    slope = (covariance / x.square().sum(0)[:, None]).nan_to_num()
    return slope, (slope * covariance / y.square().sum(0)).nan_to_num()
