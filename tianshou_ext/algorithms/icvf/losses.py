"""The family's formulas. K members, B batch; s a state, g an outcome, z an intent."""

from typing import NamedTuple

import torch
from torch import Tensor


class TargetValues(NamedTuple):
    """The target network's three values, each [K, B]."""

    next_outcome: Tensor  # V̄(s', g, z)
    next_intent: Tensor  # V̄(s', z, z)
    intent: Tensor  # V̄(s, z, z)


def advantage(values: TargetValues, rew: Tensor, mask: Tensor, gamma: float) -> Tensor:
    """How much the step from s to s' serves the intent, [B]: the members' lowest value, less their mean."""
    return rew + gamma * mask * values.next_intent.amin(0) - values.intent.mean(0)


def td_target(values: TargetValues, rew: Tensor, mask: Tensor, gamma: float) -> Tensor:
    """[K, B]: each member bootstraps from its own target."""
    return rew + gamma * mask * values.next_outcome


def expectile_loss(value: Tensor, target: Tensor, advantage: Tensor, expectile: float) -> Tensor:
    """Σ_k mean_B w·(target − value)², where w follows the sign of the advantage, not of the error."""
    weight = torch.where(advantage >= 0, value.new_tensor(expectile), value.new_tensor(1 - expectile))
    return (weight * (target - value).square()).mean(-1).sum()


def diagnostics(
    value: Tensor, target: Tensor, advantage: Tensor, baseline: Tensor, rew: Tensor, mask: Tensor
) -> dict[str, Tensor]:
    """Of the first member's `value` and `target` [B], and of the batch."""
    error = (target - value).square()
    return {
        "value": value.mean(),
        "value_max": value.max(),
        "value_min": value.min(),
        "target_max": target.max(),
        "intent_value": baseline.mean(),
        "advantage": advantage.mean(),
        "advantage_max": advantage.max(),
        "advantage_min": advantage.min(),
        "advantage_size": advantage.abs().mean(),
        "accepted": (advantage >= 0).float().mean(),
        "reward": rew.mean(),
        "mask": mask.mean(),
        "error_away": (mask * error).sum() / (1e-5 + mask.sum()),
        "error_at_outcome": ((1 - mask) * error).sum() / (1e-5 + (1 - mask).sum()),
    }
