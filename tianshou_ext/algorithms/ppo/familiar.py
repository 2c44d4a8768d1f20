"""Acting in a scene whose kinds of object never met in training."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

LEAST_EXPECTED = 1_000  # frames; with fewer, two categories may have missed each other by chance
MISDETECTED = 1e-3  # the share of those in which a detector's errors may still show both


class FamiliarScenes(nn.Module):
    """Counts which categories are seen together, and reduces a new mixture to a scene like those.

    Training does not say which of two behaviours comes first when their objects meet, so a network's choice
    there is chance. Its critic does know each familiar part of the scene, and the best part is played first.
    """

    together: Tensor  # [S, S] frames; the last row and column are the background's, which every frame has

    def __init__(self, n_categories: int) -> None:
        super().__init__()
        self.register_buffer("together", torch.zeros(n_categories + 1, n_categories + 1, dtype=torch.long))
        self.estranged: list[int] = []  # those with a stranger: a list, as it sets the shapes of an export
        self.register_load_state_dict_post_hook(FamiliarScenes._list_estranged)

    def _list_estranged(self, *_: Any) -> None:
        self.estranged = self.strangers.any(-1).nonzero()[:, 0].tolist()

    def count(self, categories: Tensor) -> None:
        """From maps [B, rows, columns, S]."""
        present = _present(categories).float()
        self.together += (present.T @ present).long()
        self._list_estranged()

    @property
    def strangers(self) -> Tensor:
        """[S, S]: the pairs that would often have met by chance, and did not."""
        seen = self.together.diagonal().float()
        expected = seen.outer(seen) / seen[-1].clamp(min=1)
        return (expected >= LEAST_EXPECTED) & (self.together <= MISDETECTED * expected)

    def forward(
        self, pixels: Tensor, categories: Tensor, trunk: Any, value: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The frames and their maps. Where strangers meet, the part with the highest `value` stands in.

        Each category that meets a stranger gives one part: the frame with its strangers erased.
        """
        if not self.estranged:
            return pixels, categories
        present = _present(categories)
        meeting = self.strangers & present[:, :, None] & present[:, None]
        if torch.compiler.is_compiling():  # fixed shapes: each estranged category gives a part of one frame
            strangers = meeting[0, self.estranged]
            parts = _erased(pixels, categories, trunk, torch.zeros(len(strangers)).long(), strangers)
            best = value(*parts).where(strangers.any(-1), -torch.inf).argmax(0, keepdim=True)
            return parts[0].index_select(0, best), parts[1].index_select(0, best)
        frame, kept = meeting.any(-1).nonzero(as_tuple=True)
        if not len(frame):
            return pixels, categories
        parts, mixed = _erased(pixels, categories, trunk, frame, meeting[frame, kept]), frame.unique()
        best = value(*parts).where(frame == mixed[:, None], -torch.inf).argmax(1)
        return pixels.index_copy(0, mixed, parts[0][best]), categories.index_copy(0, mixed, parts[1][best])


def _erased(
    pixels: Tensor, categories: Tensor, trunk: Any, frame: Tensor, strangers: Tensor
) -> tuple[Tensor, Tensor]:
    """The frames numbered `frame` [P] and their maps, each without its `strangers` [P, S]."""
    erased = (categories[frame] * strangers[:, None, None]).any(-1)
    background = torch.eye(strangers.shape[1]).to(categories)[-1]
    return trunk.erased(pixels[frame], erased), background.where(erased[..., None], categories[frame])


def _present(categories: Tensor) -> Tensor:
    """[B, S]."""
    present = categories.flatten(1, 2).any(1)
    present[:, -1] = True
    return present
