"""OCARL's networks (Yi et al., "Object-Category Aware Reinforcement Learning", NeurIPS 2022)."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from encoders.detection import Detector, Objects, category_map
from encoders.tiles import TileTrunk, coordinate_grid


def category_loss(logits: Tensor, categories: Tensor) -> Tensor:
    """The cross-entropy of [B, ..., S], summed over the cells and averaged over the batch."""
    # With so few categories, a softmax is faster over the second axis than over the last.
    return -(categories.movedim(-1, 1) * logits.movedim(-1, 1).log_softmax(1)).sum() / len(logits)


def route_and_pool(
    experts: Sequence[Callable[[Tensor], Tensor]], cells: Tensor, categories: Tensor
) -> Tensor:
    """max_n Σ_s c_ns·f_s(h_n) [B, F], for cells h [B, N, H] and shares c [B, N, S].

    Each f_s runs only on the cells where its share is not 0, which is exact for soft maps too.
    """
    if torch.compiler.is_compiling():  # a traced graph, as for ONNX, cannot have sizes that follow the data
        return (torch.stack([expert(cells) for expert in experts], -1) @ categories[..., None]).amax((1, 3))
    shares = categories.flatten(0, 1).T
    category, cell = shares.nonzero(as_tuple=True)
    counts = category.bincount(minlength=len(experts)).tolist()
    groups = cells.flatten(0, 1).index_select(0, cell).split(counts)
    outputs = torch.cat([expert(group) for expert, group in zip(experts, groups, strict=True)])
    mixed = outputs.new_zeros(shares.shape[1], outputs.shape[1])
    mixed = mixed.index_add(0, cell, outputs * shares[category, cell, None])
    return mixed.unflatten(0, cells.shape[:2]).max(1).values


class CategoryAwareEncoder(nn.Module):
    """Pixels and their objects to cells [B, N, size]: the categories, the trunk's features, the position.

    Args:
        trunk: maps pixels to [B, *trunk.out_shape].
        n_categories: without the background. With 0, no objects need be given.
        category_weight: of the loss for predicting each cell's category from its features.
        one_hot_positions: add the row and column as one-hot vectors, which makes "in line" easy to learn.
    """

    positions: Tensor

    def __init__(
        self, trunk: Any, n_categories: int, category_weight: float = 0.01, one_hot_positions: bool = True
    ) -> None:
        super().__init__()
        self.trunk, self.n_categories, self.category_weight = trunk, n_categories, category_weight
        width, rows, columns = trunk.out_shape
        self.grid = (rows, columns)
        positions = [coordinate_grid(rows, columns).flatten(0, 1)]
        if one_hot_positions:
            positions += [torch.eye(rows).repeat_interleave(columns, 0), torch.eye(columns).repeat(rows, 1)]
        self.register_buffer("positions", torch.cat(positions, 1), persistent=False)
        self.size = n_categories + 1 + width + self.positions.shape[1]
        if category_weight:
            layers = nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, n_categories + 1)
            self.predictor = nn.Sequential(*layers)

    def forward(self, pixels: Tensor, objects: Objects | Tensor | None = None) -> Tensor:
        """In place of `objects`, a ready map [B, rows, columns, n_categories + 1] will do."""
        return self._join(*self._perceive(pixels, objects))

    def with_loss(self, pixels: Tensor, objects: Objects | Tensor | None = None) -> tuple[Tensor, Tensor]:
        categories, features = self._perceive(pixels, objects)
        loss = features.new_zeros(())
        if self.category_weight:
            loss = self.category_weight * category_loss(self.predictor(features), categories)
        return self._join(categories, features), loss

    def category_map(self, objects: Objects) -> Tensor:
        """[B, rows, columns, n_categories + 1], on the trunk's grid."""
        return category_map(objects, self.n_categories, self.grid)

    def _perceive(self, pixels: Tensor, objects: Objects | Tensor | None) -> tuple[Tensor, Tensor]:
        features = self.trunk(pixels).movedim(1, -1)
        if objects is None:
            objects = features.new_ones(*features.shape[:3], 1)
        elif not isinstance(objects, Tensor):
            objects = self.category_map(objects)
        if objects.shape[1:] != (*self.grid, self.n_categories + 1):
            raise ValueError(
                f"the category map is {tuple(objects.shape[1:])}, but the features are on a grid of "
                f"{self.grid}, with {self.n_categories} categories and the background"
            )
        return objects.flatten(1, 2), features.flatten(1, 2)

    def _join(self, categories: Tensor, features: Tensor) -> Tensor:
        return torch.cat([categories, features, self.positions.expand(len(features), -1, -1)], -1)


class RelationalHead(nn.Module):
    """Cells [B, N, size] to features [B, width]: self-attention, a network for each category, a maximum.

    The maximum ignores how many objects there are, so behaviours learned apart can be combined. With both
    switches off it is the relational network (RRL) that OCARL is compared with.

    Args:
        size: of a cell, whose first `n_categories` + 1 numbers are its categories.
        show_categories: let the attention read them.
        routing: give each category a network of its own, instead of one for all.
    """

    def __init__(
        self,
        size: int,
        n_categories: int,
        width: int = 32,
        heads: int = 4,
        show_categories: bool = True,
        routing: bool = True,
    ) -> None:
        super().__init__()
        self.n_shares, self.routing = n_categories + 1, routing
        self.first_read = 0 if show_categories else self.n_shares
        self.embedding = nn.Linear(size - self.first_read, width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, 2 * width), nn.ReLU(inplace=True), nn.Linear(2 * width, width))
            for _ in range(self.n_shares if routing else 1)
        )

    def forward(self, cells: Tensor) -> Tensor:
        own = self.embedding(cells[..., self.first_read :])
        related = torch.cat([own, self.attention(own, own, own, need_weights=False)[0]], -1)
        if self.routing:
            return route_and_pool(list(self.experts), related, cells[..., : self.n_shares].detach())
        return self.experts[0](related).max(1).values


class OCARLEncoder(nn.Module):
    """Pixels to 32 features, for any actor or critic: a frozen copy of `detector`, then the networks above.

    The category loss is left out, as other learners have no place for it. The trunk defaults to `TileTrunk`.
    """

    def __init__(
        self, shape: tuple[int, int, int], detector: Detector, trunk: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.detector = copy.deepcopy(detector).requires_grad_(False)
        self.cells = CategoryAwareEncoder(trunk or TileTrunk(shape), detector.n_categories, category_weight=0)
        self.head = RelationalHead(self.cells.size, detector.n_categories)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.cells(pixels, self.detector.eval()(pixels)))
