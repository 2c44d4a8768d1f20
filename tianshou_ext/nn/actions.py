"""Scaling of recorded actions, some of which may be targets for an observed position."""

import gymnasium as gym
import torch
from torch import Tensor, nn

NO_TARGET = -1
# An action is a position target if its offset from an observed number varies this much less than it does.
TARGET_RATIO = 0.35


def find_position_targets(obs: Tensor, act: Tensor) -> list[int]:
    """For each column of `act` [N, A], the column of `obs` [N, O] that it follows, or `NO_TARGET`.

    Both are in the environment's units. The rule is std(aᵢ − oⱼ) < 0.35·std(aᵢ).
    """
    if not obs.shape[1]:
        return [NO_TARGET] * act.shape[1]
    obs, act = (x.double() - x.double().mean(0) for x in (obs, act))
    variance = act.square().mean(0)
    offset_variance = variance[:, None] + obs.square().mean(0) - 2 * act.T @ obs / len(act)
    least, column = offset_variance.min(1)
    return column.where((variance > 0) & (least < TARGET_RATIO**2 * variance), NO_TARGET).tolist()


class ActionNormalizer(nn.Module):
    """Between actions in [-1, 1] and the normalised actions that networks predict.

    A position target is first made relative to its column of the observation. Each dimension is then centred,
    and magnified if the data uses little of its range. `obs` holds the observation's numbers, without pixels
    and not standardised.
    """

    columns: Tensor
    gain: Tensor
    center: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(size, dtype=torch.long))
        self.register_buffer("gain", torch.zeros(size))  # 0 where the action is no position target
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("low", -torch.ones(size))
        self.register_buffer("high", torch.ones(size))

    def fit(self, obs: Tensor, act: Tensor, space: gym.spaces.Box, targets: list[int] | None) -> None:
        """Fit to actions [N, A] in [-1, 1]. `targets` are their columns of `obs`, or None to find them."""
        half_range = act.new_tensor((space.high - space.low).ravel() / 2)
        found = find_position_targets(obs, act * half_range) if targets is None else targets
        columns = torch.tensor(found or [NO_TARGET] * act.shape[1], device=act.device)
        relative = (columns != NO_TARGET) & (half_range > 0)
        self.columns.copy_(columns.where(relative, 0))
        self.gain.copy_(half_range.reciprocal().where(relative, 0))
        offsets = act - self._positions(obs)
        self.center.copy_(offsets.mean(0))
        self.scale.copy_((3 * offsets.std(0, correction=0)).clamp(1e-3, 1))
        self.low.copy_(((-1 - self.center) / self.scale).where(~relative, -torch.inf))
        self.high.copy_(((1 - self.center) / self.scale).where(~relative, torch.inf))

    def normalize(self, obs: Tensor, act: Tensor) -> Tensor:
        """Actions [..., A] in [-1, 1], each taken at its `obs` [..., O]."""
        return (act - self._positions(obs) - self.center) / self.scale

    def denormalize(self, obs: Tensor, normalized: Tensor) -> Tensor:
        return (self._positions(obs) + self.center + self.scale * normalized).clamp(-1, 1)

    def clamp(self, normalized: Tensor) -> Tensor:
        """Within the action space. A position target's bounds depend on `obs`, so they come later."""
        return normalized.clamp(self.low, self.high)

    def _positions(self, obs: Tensor) -> Tensor | float:
        return self.gain * obs.index_select(-1, self.columns) if obs.shape[-1] else 0.0
