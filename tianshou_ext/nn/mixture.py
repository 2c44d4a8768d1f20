"""Mixtures of diagonal Gaussians. K components, B rows, D dimensions, S samples."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tianshou_ext.errors import require
from tianshou_ext.nn.gaussian import Gaussian


def head_size(components: int, size: int) -> int:
    """The first component needs no logit, so the head of a single one is a Gaussian's."""
    return components * (2 * size + 1) - 1


class Mixture(NamedTuple):
    """Densities and KLs are of whole rows, [B]."""

    log_weights: Tensor  # [K, B]
    components: Gaussian  # [K, B, D]

    @classmethod
    def from_head(
        cls, output: Tensor, size: int, gaussian: Callable[[Tensor], Gaussian] = Gaussian.from_head
    ) -> "Mixture":
        """From a network's output [B, `head_size`]: a Gaussian head for each component, then the logits."""
        width = output.shape[-1]
        count = (width + 1) // (2 * size + 1)
        require(
            head_size(count, size) == width,
            f"the prior gives {width} numbers, but a Gaussian over a skill of {size} has {2 * size}",
        )
        heads = output[:, : count * 2 * size].unflatten(1, (count, 2 * size))
        logits = pad(output[:, count * 2 * size :], (1, 0))
        return cls(logits.T.log_softmax(0), gaussian(heads.transpose(0, 1)))

    def rows(self, index: Tensor) -> "Mixture":
        return Mixture(self.log_weights[:, index], Gaussian(*(x[:, index] for x in self.components)))

    def mode(self) -> Tensor:
        """The mean [B, D] of the heaviest component."""
        return (_best(self.log_weights)[..., None] * self.components.mean).sum(0)

    def sample(self, deterministic: bool = False) -> Tensor:
        """[B, D]. A `deterministic` one is the `mode`."""
        return self.mode() if deterministic else self.samples(1)[0]

    def samples(self, count: int) -> Tensor:
        """[S, B, D]"""
        return self._sample_from(self._choose(count))

    def expectation(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """An unbiased estimate [..., B], and of its gradient, for a function from [S, B, D] to [..., S, B].

        Samples are reparameterised within their components. The weights get the gradient of REINFORCE, for
        which each of two samples is the other's baseline.
        """
        chosen = self._choose(min(len(self.log_weights), 2))
        values, score = function(self._sample_from(chosen)), (chosen * self.log_weights).sum(1)
        advantages = 2 * (values - values.mean(-2, keepdim=True)).detach()
        return (values + advantages * (score - score.detach())).mean(-2)

    def _choose(self, count: int) -> Tensor:
        """Components drawn by their weights, one-hot [S, K, B], by Gumbel's trick."""
        scores = self.log_weights.detach().expand(count, -1, -1)
        if len(self.log_weights) == 1:
            return torch.ones_like(scores)
        return _best(scores - (-torch.rand(scores.shape, device=scores.device).log()).log())

    def _sample_from(self, chosen: Tensor) -> Tensor:
        picked = Gaussian(*((chosen[..., None] * x).sum(1) for x in self.components))
        return picked.sample(torch.randn(picked.mean.shape, device=chosen.device))

    def nll(self, x: Tensor) -> Tensor:
        """[..., B], at `x` [..., B, D]."""
        return self._soft_min(self.components.nll(x.unsqueeze(-3)).sum(-1))

    def kl(self, other: "Mixture", noise: Tensor | None = None) -> Tensor:
        """KL(self ‖ other) over the pair of a component and its sample, which bounds that over samples.

        It is exact, or else estimated from `noise` [S, K, B, D].
        """
        ours, theirs = self.components, other.components
        if noise is None:
            within = ours.kl(theirs).sum(-1)
        else:
            samples = ours.sample(noise)
            within = (theirs.nll(samples) - ours.nll(samples)).sum(-1).mean(0)
        return (self.log_weights.exp() * (within + self.log_weights - other.log_weights)).sum(0)

    def kl_from(self, gaussian: Gaussian) -> Tensor:
        """A bound on KL(gaussian ‖ self), which is exact for one component (Hershey and Olsen 2007)."""
        return self._soft_min(gaussian.kl(self.components).sum(-1))

    def _soft_min(self, costs: Tensor) -> Tensor:
        """−log Σ_k w_k·exp(−costs_k), from [..., K, B]."""
        scores = self.log_weights - costs
        peak = scores.detach().amax(-2)
        return -(scores - peak.unsqueeze(-2)).exp().sum(-2).log() - peak


def _best(scores: Tensor) -> Tensor:
    """One-hot at the largest of `scores` [..., K, B], and of equal ones the last."""
    ranks = torch.arange(1, scores.shape[-2] + 1, dtype=scores.dtype, device=scores.device)[:, None]
    tied = (scores == scores.amax(-2, keepdim=True)) * ranks
    return (tied == tied.amax(-2, keepdim=True)).to(scores.dtype)
