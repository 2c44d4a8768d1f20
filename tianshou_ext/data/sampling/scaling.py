"""Standardising the observations of a few demonstrations, so that a network does not fit their noise."""

import numpy as np
import torch
from torch import Tensor

from tianshou_ext.nn.inputs import NetworkInputs
from tianshou_ext.nn.normalizers import RunningNormalizer

# Independent samples change by √2 standard deviations from one step to the next, and a signal by far less.
WHITE_NOISE = 1.2
MOST_STEPS = 2.0  # of input noise
GAP_SAMPLES = 201
TASK_STD = 0.5
LEAST_ROTATION_STD = 0.1  # or the products of an object that hardly turns would be magnified to spikes


def fit_scales(numbers: Tensor, lengths: np.ndarray, normalizer: RunningNormalizer, n_tasks: int = 0) -> None:
    """Fit `normalizer` to `numbers` [N, O], which are episodes of `lengths` rows.

    A column that is constant or white noise, such as an object that nobody touched, is divided by at least
    the median standard deviation. Its own would make its noise as large as any signal.

    The last `n_tasks` columns say which task it is. They are no measurements, and all get one scale.
    """
    normalizer.update(numbers)
    std = normalizer.variance.sqrt()
    constant = normalizer.std != std  # it leaves those unscaled
    measured = len(std) - n_tasks
    if not constant[:measured].all():
        floored = std.clamp(min=std[:measured][~constant[:measured]].quantile(0.5))
        is_noise = constant | (step_std(numbers, lengths) > WHITE_NOISE * std)
        normalizer.std.copy_(floored.where(is_noise, std))
    normalizer.std[measured:] = TASK_STD


def fit_added_inputs(inputs: NetworkInputs, numbers: Tensor, previous: Tensor, lengths: np.ndarray) -> None:
    """Fit the scales of the rotations and changes that `inputs` makes of `numbers` and `previous` [N, O]."""
    if inputs.standardizer is not None:
        fit_scales(inputs.added(numbers, previous), lengths, inputs.standardizer)
        inputs.standardizer.std[: inputs.n_rotations].clamp_(min=LEAST_ROTATION_STD)


def input_noise(standardized: Tensor, lengths: np.ndarray) -> Tensor:
    """The standard deviation [O] of the noise to train with, for episodes of `lengths` rows.

    It is each column's change in one step, times min(2r, √r, 2). Here r is the median distance from a row to
    the nearest one of another episode, as a share of a step's length. So a few demonstrations are widened,
    while many that cover the task stay sharp.
    """
    steps = step_std(standardized, lengths)
    sums = torch.stack([one.sum(0) for one in standardized.split(lengths.tolist())]).cpu().numpy()
    copies = np.unique(sums, axis=0, return_inverse=True)[1].ravel()  # exact copies count as one episode
    episode = torch.as_tensor(copies.repeat(lengths), device=standardized.device)
    rows = torch.linspace(0, len(standardized) - 1, min(GAP_SAMPLES, len(standardized))).long().tolist()
    gaps = [
        (standardized - standardized[row]).norm(dim=1).masked_fill(episode == episode[row], torch.inf).min()
        for row in rows
    ]
    gap = (torch.stack(gaps).median() / steps.norm()).nan_to_num()
    return steps * torch.minimum(2 * gap, gap.sqrt()).clamp(max=MOST_STEPS)


def step_std(rows: Tensor, lengths: np.ndarray) -> Tensor:
    """Of each column's change from one row to the next of its episode."""
    steps = torch.cat([episode.diff(dim=0) for episode in rows.split(lengths.tolist())])
    return steps.std(0, correction=0) if len(steps) else rows.new_zeros(rows.shape[1])
