"""The refiner's formulas, as pure functions."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor


class ValueRange(NamedTuple):
    """The returns that the critics' outputs 0 and 1 stand for."""

    low: float
    high: float

    def scale(self, value: Tensor) -> Tensor:
        return (value - self.low) / (self.high - self.low)

    def unscale(self, scaled: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * scaled


def discounted_returns(rew: np.ndarray, gamma: float) -> np.ndarray:
    """Σₖ γᵏ·r_{t+k} to the end of an episode's rewards [T], for t = 0 to T. The last is 0."""
    return np.append(lfilter([1], [1, -gamma], rew[::-1])[::-1], 0)


def critic_target(
    rew: Tensor, discount: Tensor, next_logits: Tensor, floor: Tensor, values: ValueRange
) -> Tensor:
    """max(r + discount·Q', floor) [B], scaled to [0, 1]. Q' is the mean over the critics' logits [K, B].

    The floor is the return that the episode really got. It carries a rare reward back at once.
    """
    bootstrapped = rew + discount * values.unscale(next_logits.sigmoid().mean(0))
    return values.scale(torch.maximum(bootstrapped, floor)).clamp(0, 1)


def editor_loss(edit: Tensor, gradient: Tensor, size: float = 1.0) -> Tensor:
    """mean(−ĝ·e + e²/2), where ĝ is the critics' `gradient` in the edit, with a root mean square of `size`.

    The best edit is ĝ, so edits are about that large whatever the scale of the rewards.
    """
    direction = size * gradient / (gradient.square().mean().sqrt() + 1e-12)
    return (edit * (edit / 2 - direction.detach())).mean()
