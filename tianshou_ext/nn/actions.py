"""Between a policy's actions and the numbers that a clone's networks predict."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from tianshou_ext.nn.rotations import wrap

NO_TARGET = -1
# An action is a position target if its offset from an observed number varies this much less than it does.
TARGET_RATIO = 0.35


def find_position_targets(obs: Tensor, act: Tensor, turns: Mapping[int, float] | None = None) -> list[int]:
    """For each column of `act` [N, A], the column of `obs` [N, O] that it follows, or `NO_TARGET`.

    Both are in the environment's units. The rule is std(aᵢ − oⱼ) < 0.35·std(aᵢ). For an angle, whose turn is
    in `turns`, both differences go the short way round.
    """
    if not obs.shape[1]:
        return [NO_TARGET] * act.shape[1]
    seen, sent = (x.double() - x.double().mean(0) for x in (obs, act))
    variance = sent.square().mean(0)
    offset_variance = variance[:, None] + seen.square().mean(0) - 2 * sent.T @ seen / len(act)
    for i, size in (turns or {}).items():
        turn = act.new_tensor(size)
        variance[i] = wrap(act[:, i] - _circular_mean(act[:, i], turn), turn).square().mean()
        offset_variance[i] = wrap(act[:, i, None] - obs, turn).var(0, correction=0)
    least, column = offset_variance.min(1)
    return column.where((variance > 0) & (least < TARGET_RATIO**2 * variance), NO_TARGET).tolist()


def _circular_mean(angles: Tensor, turn: Tensor) -> Tensor:
    radians = 2 * torch.pi * angles / turn
    return radians.sin().mean(0).atan2(radians.cos().mean(0)) * turn / (2 * torch.pi)


class ActionNormalizer(nn.Module):
    """Between a policy's actions [..., A] and normalised ones [..., width].

    The continuous columns, which are in [-1, 1], come first. A position target is made relative to its column
    of the observation. Each is then centred, and magnified if the data uses little of its range. An angle
    wraps opposite its centre, and a quaternion takes the sign that is nearer the usual one.
    Then each choice follows, as a one-hot vector.

    `obs` holds the observation's numbers, without pixels and not standardised.

    Args:
        levels: for each column that is a choice, the values that it can take.
        angles: the size of a turn in the environment's units, by column.
        quaternions: the first column of each.
    """

    columns: Tensor
    gain: Tensor
    center: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    rotations: Tensor
    level_values: Tensor

    def __init__(
        self,
        size: int,
        levels: Mapping[int, Sequence[float]] | None = None,
        angles: Mapping[int, float] | None = None,
        quaternions: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.levels = dict(sorted((levels or {}).items()))
        self.continuous = [column for column in range(size) if column not in self.levels]
        self.angles = {self.continuous.index(column): turn for column, turn in (angles or {}).items()}
        self.quaternions = [slice(at := self.continuous.index(first), at + 4) for first in quaternions]
        n = len(self.continuous)
        edges = list(accumulate(map(len, self.levels.values()), initial=n))
        self.choices, self.width = [slice(*pair) for pair in pairwise(edges)], edges[-1]
        self._order = [[*self.continuous, *self.levels].index(column) for column in range(size)]
        values = [0.0] * n + [value for one in self.levels.values() for value in one]
        self.register_buffer("level_values", torch.tensor(values), persistent=False)
        self.register_buffer("columns", torch.zeros(n, dtype=torch.long))
        self.register_buffer("gain", torch.zeros(n))  # 0 where the action is no position target
        self.register_buffer("center", torch.zeros(n))
        self.register_buffer("scale", torch.ones(n))
        self.register_buffer("low", -torch.ones(n))
        self.register_buffer("high", torch.ones(n))
        if self.angles or self.quaternions:
            # The rows: the middle and half the range of the bounds, a turn or 0, and the usual value.
            self.register_buffer("rotations", torch.zeros(4, n))

    @property
    def position_targets(self) -> dict[int, int]:
        """For each action that is learned relative to a number of the observation, that number's index."""
        return {self.continuous[i]: int(self.columns[i]) for i in self.gain.nonzero().flatten().tolist()}

    def fit(self, obs: Tensor, act: Tensor, bounds: Tensor, targets: Sequence[int] | None) -> None:
        """Fit to actions [N, A], whose -1 and 1 stand for `bounds` [2, A].

        `targets` are their columns of `obs`, or None to find them.
        """
        act, (low, high) = act[:, self.continuous], bounds[:, self.continuous]
        middle, half_range = (low + high) / 2, (high - low) / 2
        if self.angles or self.quaternions:
            self._fit_rotations(middle + half_range * act, middle, half_range)
        if targets is None:
            found = find_position_targets(obs, middle + half_range * act, self.angles)
            for four in self.quaternions:  # the observed one may have the other sign
                found[four] = [NO_TARGET] * 4
        else:
            found = [targets[column] if targets else NO_TARGET for column in self.continuous]
        columns = torch.tensor(found, dtype=torch.long, device=act.device)
        relative = (columns != NO_TARGET) & (half_range > 0)
        self.columns.copy_(columns.where(relative, 0))
        self.gain.copy_(half_range.reciprocal().where(relative, 0))
        self.center.zero_()
        for i in self.angles:
            self.center[i] = _circular_mean((act - self._positions(obs))[:, i], self.rotations[2, i])
        offsets = self._offsets(obs, act)
        self.center.add_(offsets.mean(0))
        if self.continuous:
            self.scale.copy_((3 * offsets.std(0, correction=0)).clamp(1e-3, 1))
        relative[list(self.angles)] = True
        self.low.copy_(((-1 - self.center) / self.scale).where(~relative, -torch.inf))
        self.high.copy_(((1 - self.center) / self.scale).where(~relative, torch.inf))

    def _fit_rotations(self, sent: Tensor, middle: Tensor, half_range: Tensor) -> None:
        """`sent` are the actions in the environment's units."""
        turn, usual = torch.zeros(2, len(middle), device=middle.device)
        for i, size in self.angles.items():
            turn[i] = size / half_range[i]
            usual[i] = size / 2 * (sent[:, i].max() > 0.501 * size)  # the middle of 0 to a turn, or 0
        for four in self.quaternions:
            axis = torch.linalg.eigh(sent[:, four].T @ sent[:, four]).eigenvectors[:, -1]
            usual[four] = axis if (sent[:, four] @ axis).median() >= 0 else -axis
        self.rotations.copy_(torch.stack([middle, half_range.where(half_range > 0, 1), turn, usual]))

    def normalize(self, obs: Tensor, act: Tensor) -> Tensor:
        """Actions [..., A], each taken at its `obs` [..., O]. A choice is the nearest of its levels."""
        parts = [self._offsets(obs, act[..., self.continuous]) / self.scale]
        for column, columns in zip(self.levels, self.choices, strict=True):
            parts.append(_one_hot(-(act[..., column, None] - self.level_values[columns]).abs()))
        return torch.cat(parts, -1)

    def denormalize(self, obs: Tensor, normalized: Tensor) -> Tensor:
        numbers = normalized[..., : len(self.continuous)] if self.levels else normalized
        act = torch.addcmul(self._positions(obs) + self.center, self.scale, numbers)
        if self.angles or self.quaternions:
            middle, half_range, turn, usual = self.rotations
            seam = (usual - middle) / half_range
            act = self._with_quaternions(seam + wrap(act - seam, turn))
        act = act.clamp(-1, 1)
        if not self.levels:
            return act
        chosen = [self.level_values[one][normalized[..., one].argmax(-1, True)] for one in self.choices]
        return torch.cat([act, *chosen], -1)[..., self._order]

    def clamp(self, normalized: Tensor) -> Tensor:
        """The nearest valid actions. A position target's bounds depend on `obs`, so they come later."""
        if not self.levels:
            return normalized.clamp(self.low, self.high)
        numbers = normalized[..., : len(self.continuous)].clamp(self.low, self.high)
        return torch.cat([numbers, *(_one_hot(normalized[..., one]) for one in self.choices)], -1)

    @property
    def can_rest(self) -> bool:
        """Whether the action that keeps a robot still is known, as all its motions are position targets."""
        return bool(self.continuous and self.gain.all())

    def resting(self, normalized: Tensor, bounds: Tensor) -> Tensor:
        """`normalized` [..., width] with each target at its position. `bounds` are as for `fit`."""
        n, middle = len(self.continuous), bounds[:, self.continuous].mean(0)
        still = -(self.gain * middle + self.center) / self.scale
        return torch.cat([still.expand_as(normalized[..., :n]), normalized[..., n:]], -1)

    def _offsets(self, obs: Tensor, act: Tensor) -> Tensor:
        if not (self.angles or self.quaternions):
            return act - self._positions(obs) - self.center
        return wrap(self._with_quaternions(act) - self._positions(obs) - self.center, self.rotations[2])

    def _with_quaternions(self, act: Tensor) -> Tensor:
        """Each of unit norm, and with the usual sign."""
        middle, half_range, _, usual = self.rotations
        for four in self.quaternions:
            q = middle[four] + half_range[four] * act[..., four]
            q = q.where((q * usual[four]).sum(-1, True) >= 0, -q) / q.norm(dim=-1, keepdim=True).clamp(
                min=1e-6
            )
            scaled = (q - middle[four]) / half_range[four]
            act = torch.cat([act[..., : four.start], scaled, act[..., four.stop :]], -1)
        return act

    def _positions(self, obs: Tensor) -> Tensor | float:
        return self.gain * obs.index_select(-1, self.columns) if obs.shape[-1] and self.continuous else 0.0


def _one_hot(scores: Tensor) -> Tensor:
    """Of the largest along the last axis."""
    return (scores.argmax(-1, True) == torch.arange(scores.shape[-1], device=scores.device)).to(scores.dtype)
