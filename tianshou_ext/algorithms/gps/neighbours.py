"""Priors for the local models, from the remembered steps nearest to each step, whichever their condition.

The conditions share their dynamics and the network, so two rollouts of each are enough to fit both.
"""

import torch
from torch import Tensor

from tianshou_ext.algorithms.gps.fitting import Prior

NEIGHBOURS = 200
MOST_CANDIDATES = 8000  # so that the search grows no faster than the rollouts
WORTH = 3.0  # of a prior, in rollouts
RIDGE = 0.01  # as a share of each input's variance


def nearest(states: Tensor, pool: Tensor) -> Tensor:
    """The rows [M, T, k] of `pool` [n, dX] nearest to `states` [M, T, dX], in its standard deviations."""
    rows = torch.randperm(len(pool))[:MOST_CANDIDATES].to(pool.device)
    std, count = pool.std(0).clamp(min=1e-3), min(NEIGHBOURS, len(rows))
    candidates = pool[rows] / std
    found = [torch.cdist(own / std, candidates).topk(count, largest=False).indices for own in states]
    return rows[torch.stack(found)]


def neighbour_prior(pool: Tensor, near: Tensor, idle_gain: Tensor) -> Prior:
    """The moments of each step's rows `near` [M, T, k] of the points `pool` [n, Z] = [a; b].

    A state is often redundant, as with joint angles beside a hand's position. A ridge pulls the gain towards
    `idle_gain` [dB, dA] in the directions that the points hardly span, where LQR would exploit its errors.
    """
    means, covs = [], []
    for rows in near:
        points = pool[rows]
        means.append(points.mean(1))
        centred = points - means[-1][:, None]
        covs.append(centred.mT @ centred / rows.shape[1])
    cov, n_in = torch.stack(covs), idle_gain.shape[1]
    idle = torch.cat([torch.eye(n_in).to(pool), idle_gain])
    ridge = RIDGE * cov.diagonal(dim1=-2, dim2=-1)[..., None, :n_in] + 1e-8
    return Prior(torch.stack(means), WORTH * (cov + ridge * idle @ idle.T), 1.0, WORTH)


def scattered(centres: Tensor, pool: Tensor, near: Tensor, count: int) -> Tensor:
    """`count` states [M, T, count, dX] around `centres` [M, T, dX], spread as each step's neighbours are."""
    drawn = near.gather(2, torch.randint(near.shape[2], (*near.shape[:2], count)).to(near.device))
    means = torch.stack([pool[rows].mean(1) for rows in near])
    return pool[drawn] + (centres - means)[:, :, None]
