"""Scaling of observations and rewards. Both are modules, so they are saved with the policy."""

import torch
from torch import Tensor, nn


class RunningNormalizer(nn.Module):
    """Removes the mean and divides by the standard deviation of all inputs seen; at first the identity."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.clip: float | None = None
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def update(self, rows: Tensor) -> None:
        """Take in rows [N, size]."""
        self.count += len(rows)
        share = len(rows) / int(self.count)
        mean = rows.mean(0)
        variance = (rows - mean).square().mean(0)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean).square(), share)
        self.mean.lerp_(mean, share)
        # A constant column has only rounding error to divide by.
        std = self.variance.sqrt()
        self.std.copy_(std.where(std > 1e-6 * (1 + self.mean.abs()), 1.0))

    def forward(self, x: Tensor) -> Tensor:
        standardized = (x - self.mean) / self.std
        return standardized if self.clip is None else standardized.clamp(-self.clip, self.clip)


class RewardScaler(nn.Module):
    """Multiplies rewards by `scale`; if that is None, so that the largest yet seen has size `peak`.

    The largest, and not the standard deviation, which shrinks as a sparse reward gets rarer.
    """

    largest: Tensor

    def __init__(self, scale: float | None, peak: float) -> None:
        super().__init__()
        self.fixed, self.peak = scale, peak
        self.register_buffer("largest", torch.zeros(()))

    @property
    def scale(self) -> float:
        return self.fixed or self.peak / (float(self.largest) or self.peak)

    def forward(self, rew: Tensor) -> Tensor:
        self.largest.clamp_(min=rew.abs().max())
        return rew * self.scale
