"""The refiner's formulas, as pure functions. K counts the critics, whose outputs are logits."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

EXPECTILE = 0.75
SHARPNESS, MOST_LOG_WEIGHT = 3.0, 2.0  # of the weights by advantage


class ValueRange(NamedTuple):
    """The returns that the critics' outputs 0 and 1 stand for."""

    low: Tensor
    high: Tensor

    def scale(self, value: Tensor) -> Tensor:
        return (value - self.low) / (self.high - self.low)

    def unscale(self, scaled: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * scaled


def discounted_returns(rew: np.ndarray, gamma: float) -> np.ndarray:
    """Σₖ γᵏ·r_{t+k} to the end of an episode's rewards [T], for t = 0 to T. The last is 0."""
    return np.array([*accumulate(rew[::-1].tolist(), lambda later, r: r + gamma * later, initial=0.0)][::-1])


def critic_target(
    rew: Tensor, discount: Tensor, next_logit: Tensor, floor: Tensor, values: ValueRange
) -> Tensor:
    """max(r + discount·V', floor) [B], scaled to [0, 1], for the value network's `next_logit` [B].

    The floor is the return that the episode really got. It carries a rare reward back at once.
    """
    bootstrapped = rew + discount * values.unscale(next_logit.sigmoid())
    return values.scale(torch.maximum(bootstrapped, floor)).clamp(0, 1)


def value_loss(logit: Tensor, critic_logits: Tensor, expectile: Tensor) -> Tensor:
    """The cross-entropy of V [B] to the mean of the critics [K, B], which pass no gradient.

    It counts more where that is above V, as in IQL's expectile regression (Kostrikov et al. 2022).
    """
    q = critic_logits.detach().sigmoid().mean(0)
    weight = torch.where(q > logit.detach().sigmoid(), expectile, 1 - expectile)
    return 2 * binary_cross_entropy_with_logits(logit, q, weight=weight)


def advantage(scaled_return: Tensor, value_logit: Tensor) -> Tensor:
    """[B], in logits. Far from a sparse reward that compares by ratio, where a difference would vanish."""
    return scaled_return.logit(1e-6) - value_logit


def cloning_odds(advantages: Tensor) -> Tensor:
    """[B] probabilities, in proportion to exp(min(3·A / std(A), 2)), as in IQL's weighted regression."""
    standard = advantages.double() / (advantages.std(correction=0) + 1e-6)
    return (SHARPNESS * standard).clamp(max=MOST_LOG_WEIGHT).softmax(0)


def agreed_choice(logits: Tensor) -> Tensor:
    """[B] indices into candidates [K, B, N]: the first, unless every critic prefers another.

    Of several such, it is the one whose least advantage is greatest.
    """
    return (logits - logits[..., :1]).amin(0).argmax(-1)


def editor_loss(edit: Tensor, gradient: Tensor, size: float) -> Tensor:
    """mean(−ĝ·e + e²/2), whose best edit is ĝ: the critics' `gradient` at a root mean square of `size`.

    So edits are about that large whatever the scale of the rewards.
    """
    direction = size * gradient / (gradient.square().mean().sqrt() + 1e-12)
    return (edit * (edit / 2 - direction.detach())).mean()
