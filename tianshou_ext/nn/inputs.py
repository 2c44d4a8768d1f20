"""What the networks of a clone, or of skills, read of an observation."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tianshou_ext.nn.normalizers import RunningNormalizer
from tianshou_ext.nn.rotations import quaternion_products


class NetworkInputs(nn.Module):
    """From an observation's features [..., F], which end with its O standardised numbers, to [..., size].

    Each quaternion is replaced by its products, and each angle by its sine and cosine. With `history`, the
    change of all numbers since the step before follows. With none of these, the inputs are the features.

    Args:
        quaternions: the first column of each, among the numbers.
        angles: the size of a turn, by column.
    """

    def __init__(
        self,
        n_features: int,
        n_numbers: int,
        quaternions: Sequence[int] = (),
        angles: Mapping[int, float] | None = None,
        history: bool = False,
    ) -> None:
        super().__init__()
        self.quaternions, self.angles, self.history = list(quaternions), dict(angles or {}), history
        rotations = {*self.angles, *(first + i for first in quaternions for i in range(4))}
        self.n_visual = n_features - n_numbers
        self._plain = [column for column in range(n_numbers) if column not in rotations]
        self._kept = [*range(self.n_visual), *(self.n_visual + column for column in self._plain)]
        self.n_rotations = n_rotations = 10 * len(self.quaternions) + 2 * len(self.angles)
        n_added = n_rotations + history * (len(self._plain) + n_rotations)
        self.standardizer = RunningNormalizer(n_added) if n_added else None
        self.size = len(self._kept) + n_added

    def forward(self, features: Tensor, numbers: Tensor, previous: Tensor) -> Tensor:
        """`numbers` [..., O] are not standardised, and `previous` are those of the step before."""
        if self.standardizer is None:
            return features
        return torch.cat([features[..., self._kept], self.standardizer(self.added(numbers, previous))], -1)

    def added(self, numbers: Tensor, previous: Tensor) -> Tensor:
        """The inputs that are no features, before they are standardised."""
        added = self._rotations(numbers)
        if self.history:
            added.append((numbers - previous)[..., self._plain])
            added += [now - before for now, before in zip(added, self._rotations(previous), strict=False)]
        return torch.cat(added, -1)

    def _rotations(self, numbers: Tensor) -> list[Tensor]:
        parts = [quaternion_products(numbers[..., first : first + 4]) for first in self.quaternions]
        for column, turn in self.angles.items():
            radians = numbers[..., column : column + 1] * (2 * math.pi / turn)
            parts += [radians.sin(), radians.cos()]
        return parts


def previous_rows(episode: Tensor) -> Tensor:
    """The row before each of an episode's. The first stands in for its own."""
    return torch.cat([episode[:1], episode[:-1]])
