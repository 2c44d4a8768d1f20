"""Scaling of observations and rewards. Both are modules, so they are saved with the policy."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Rewards = TypeVar("Rewards", np.ndarray, Tensor)

CLIP = 10.0  # standard deviations, as in Stable-Baselines3
NO_CLIP = torch.finfo(torch.float32).max  # not infinity, so that a sound checkpoint holds only finite numbers


class RunningNormalizer(nn.Module):
    """Removes the mean, divides by the standard deviation of all inputs seen, and clips at ±`clip`.

    Until its first update it is the identity, and its buffer `clip` is `NO_CLIP`.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    std: Tensor
    clip: Tensor

    def __init__(self, size: int, clip: float = CLIP) -> None:
        super().__init__()
        self.clip_once_fitted = clip
        self.register_buffer("clip", torch.tensor(NO_CLIP))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def update(self, rows: Tensor) -> None:
        """Take in rows [N, size]."""
        self.clip.masked_fill_(self.count.float() == 0, self.clip_once_fitted)
        self.count += len(rows)
        share = len(rows) / self.count.float()
        mean = rows.mean(0)
        variance = (rows - mean).square().mean(0)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean).square(), share)
        self.mean.lerp_(mean, share)
        # A constant column has only rounding error to divide by.
        std = self.variance.sqrt()
        self.std.copy_(std.where(std > 1e-6 * (1 + self.mean.abs()), 1.0))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).clamp(-self.clip, self.clip)


class RewardScaler(nn.Module):
    """Multiplies rewards by `scale`; if that is None, so that the largest in the replay has size `peak`.

    The largest, and not the standard deviation, which shrinks as a sparse reward gets rarer. A reward far
    above all others may be an outlier, so it counts for at most 10 times the second largest, and is clipped
    at 100 times that. With γ up to 0.99 it then still outweighs any sum of the others.

    If `settle`, the first rewards other than 0 set the scale for good, and none is clipped.
    """

    largest: Tensor
    second: Tensor

    def __init__(self, scale: float | None, peak: float, settle: bool = False) -> None:
        super().__init__()
        self.fixed, self.peak, self.settle = scale, peak, settle
        self.register_buffer("largest", torch.zeros(()))
        self.register_buffer("second", torch.zeros(()))

    @property
    def scale(self) -> float:
        return self.fixed or self.peak / (self._unit or self.peak)

    @property
    def bound(self) -> float:
        """The size at which rewards are clipped, before they are scaled."""
        return math.inf if self.fixed or self.settle else 100 * float(self.second) or math.inf

    @property
    def _unit(self) -> float:
        return min(float(self.largest), 10 * float(self.second))

    def update(self, rewards: np.ndarray) -> float:
        """Take in all the replay's rewards, and return the factor by which what was learned must change.

        That is 1 at the first reward other than 0, as nothing learned before it has a unit.
        """
        if self.fixed or (self.settle and self.largest):
            return 1.0
        before, sizes = self._unit, np.abs(rewards, dtype=np.float32)
        known = float(self.second), float(self.largest)
        second, largest = np.maximum(known, np.sort(np.append(sizes[sizes > known[0]], (0, 0)))[-2:])
        self.second.fill_(float(second if second and not self.settle else largest))  # zeros prove no outlier
        self.largest.fill_(float(largest))
        return before / self._unit if before else 1.0

    def forward(self, rew: Rewards) -> Rewards:
        bound = self.bound
        return rew.clip(-bound, bound) * self.scale
