"""Terms to write a cost with, and the costs of the environments that have one built in."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from tianshou_ext.envs.arms import PegInsertion
from tianshou_ext.errors import require

Weights = float | Sequence[float] | Tensor


def action_cost(u: Tensor, weights: Weights = 1.0) -> Tensor:
    """½·Σ w·u². Every cost needs some, however little."""
    return 0.5 * (torch.as_tensor(weights).to(u) * u.square()).sum()


def state_cost(
    gap: Tensor,
    weights: Weights = 1.0,
    *,
    l2: float = 1.0,
    l1: float = 0.0,
    log: float = 0.0,
    alpha: float = 1e-4,
) -> Tensor:
    """½·l2·Σ w·d² + l1·√(α + Σ (w·d)²) + ½·log·ln(α + Σ (w·d)²), for a `gap` d to a target.

    The last two reward precision, and `alpha` keeps them smooth at 0.
    """
    weighted = torch.as_tensor(weights).to(gap) * gap
    squared = alpha + weighted.square().sum()
    return 0.5 * l2 * (weighted * gap).sum() + l1 * squared.sqrt() + 0.5 * log * squared.log()


def time_weight(
    t: Tensor,
    horizon: int,
    ramp: Literal["constant", "linear", "quadratic", "final"] = "constant",
    final: float = 1.0,
) -> Tensor:
    """A weight for step t: 1, (t + 1) / horizon, its square, or 0 until the last step, which gets `final`."""
    share, last = (t + 1).double() / horizon, t == horizon - 1
    ramps = {"constant": torch.ones_like(share), "linear": share, "quadratic": share**2, "final": 0 * share}
    require(ramp in ramps, f"ramp must be one of {', '.join(ramps)}, not {ramp!r}")
    return torch.where(last, final, ramps[ramp])


def reacher(x: Tensor, u: Tensor, t: Tensor) -> Tensor:
    """The reward's two terms, with the fingertip's distance smoothed."""
    return state_cost(x[8:10], l2=0, l1=1, alpha=1e-4) + action_cost(u, 2)


def pendulum(x: Tensor, u: Tensor, t: Tensor) -> Tensor:
    """The reward, with the squared distance to the top for θ², which has a kink at the bottom."""
    return (x[0] - 1) ** 2 + x[1] ** 2 + 0.1 * x[2] ** 2 + action_cost(u, 0.002)


def navigation(x: Tensor, u: Tensor, t: Tensor, goal: Sequence[float] = (-2.0, -2.0)) -> Tensor:
    """The reward's three terms, smoothed at the goal."""
    return state_cost(x - x.new_tensor(goal), l2=0, l1=1, log=2, alpha=0.04) + action_cost(u, 10)


def peg_insertion(x: Tensor, u: Tensor, t: Tensor) -> Tensor:
    """Exactly the reward, negated."""
    return state_cost(x[PegInsertion.GAPS], PegInsertion.WEIGHTS, l1=1, alpha=1e-4) + action_cost(u, 0.02)
