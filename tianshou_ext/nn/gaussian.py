"""Diagonal Gaussians. Densities and KLs are per dimension: the caller sums or averages."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Gaussian(NamedTuple):
    mean: Tensor
    log_std: Tensor

    @classmethod
    def from_head(cls, output: Tensor) -> "Gaussian":
        """From a network's output [..., 2D]: the mean, then log σ, which is clamped to [-10, 2]."""
        mean, log_std = output.chunk(2, dim=-1)
        return cls(mean, log_std.clamp(-10, 2))

    @classmethod
    def to_fit(cls, output: Tensor) -> "Gaussian":
        """As `from_head`, but the gradient passes the clamp, so a σ that overshoots it can come back."""
        mean, log_std = output.chunk(2, dim=-1)
        return cls(mean, cls.from_head(output).log_std.detach() + (log_std - log_std.detach()))

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.log_std.detach())

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """A reparameterised sample; `noise` may have more leading axes than the mean."""
        noise = torch.randn_like(self.mean) if noise is None else noise
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def nll(self, x: Tensor) -> Tensor:
        return 0.5 * ((x - self.mean) / self.log_std.exp()).square() + self.log_std + HALF_LOG_2PI

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        gap = (self.mean - other.mean) / other.log_std.exp()
        return 0.5 * ((2 * log_ratio).exp() + gap.square() - 1) - log_ratio

    def squash(self, u: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """For a sample u [..., D]: scale·tanh(u), and its log density [...]."""
        log_prob = tanh_log_prob(u, (u - self.mean) / self.log_std.exp(), self.log_std)
        return scale * u.tanh(), (log_prob - math.log(scale)).sum(-1)


def tanh_log_prob(u: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """The log density of tanh(u) in each dimension, for u = mean + σ·noise."""
    # log(1 − tanh²u) = log 4 + 2·(u − log(1 + e^2u)), which stays finite for large u.
    constant = noise.square().mul_(-0.5).sub_(HALF_LOG_2PI + math.log(4))
    return (constant - log_std).add(u.add(softplus(u, beta=2), alpha=-2), alpha=-2)
