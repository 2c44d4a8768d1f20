"""SMORL's attention over sets of objects (Zadaianchuk, Seitzer and Martius, ICLR 2021)."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from encoders.detection import Detector, Objects


def presence_attention(
    query: Tensor, key: Tensor, value: Tensor, presence: Tensor, heads: int = 1, masked: bool = True
) -> Tensor:
    """Attention of `query` [B, L, D] over slots [B, N, D], weighted by their `presence` [B, N]: [B, L, D].

    No objects give 0. Unless `masked`, the weights are scaled after the softmax, as in the original: then
    an empty slot with a high score shrinks the output.
    """
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(-3, -2) for x in (query, key, value))
    scores, presence = query @ key.mT / math.sqrt(key.shape[-1]), presence[:, None, None]
    if masked:
        weights = (scores + presence.log().clamp(min=-1e9)).softmax(-1) * presence.amax(-1, keepdim=True)
    else:
        weights = scores.softmax(-1) * presence
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-4)
    return (weights @ value).transpose(-3, -2).flatten(-2)


class QueryAttention(nn.Module):
    """`Objects` to features [B, queries · (2 + code_size)]: learned queries attend to position and code.

    With a `goal_size`, a goal [B, goal_size] moves each query, and so chooses the objects to attend to.
    """

    def __init__(
        self, code_size: int, queries: int = 4, width: int = 32, masked: bool = True, goal_size: int = 0
    ) -> None:
        super().__init__()
        size, self.masked = 2 + code_size, masked
        self.queries = nn.Parameter(torch.randn(queries, size))
        self.to_query, self.to_key, self.to_value = (
            nn.Sequential(nn.Linear(size, width), nn.ReLU(inplace=True), nn.Linear(width, size))
            for _ in range(3)
        )
        self.output = nn.Linear(size, size)
        if goal_size:
            self.from_goal = nn.Linear(goal_size, queries * size)

    def forward(self, objects: Objects, goal: Tensor | None = None) -> Tensor:
        queries: Tensor = self.queries
        if goal is not None:
            queries = queries + self.from_goal(goal).unflatten(1, queries.shape)
        tokens = torch.cat([objects.centre, objects.code], -1)
        query, key, value = self.to_query(queries), self.to_key(tokens), self.to_value(tokens)
        found = presence_attention(query, key, value, objects.presence, masked=self.masked)
        return self.output(found).flatten(1)


class SMORLEncoder(nn.Module):
    """Pixels to features, for any actor or critic: a frozen copy of `detector`, then `QueryAttention`."""

    def __init__(self, detector: Detector, queries: int = 4) -> None:
        super().__init__()
        self.detector = copy.deepcopy(detector).requires_grad_(False)
        self.attention = QueryAttention(detector.code_size, queries)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.attention(self.detector.eval()(pixels))


class GoalAttention(nn.Module):
    """A goal attends to a set of objects. Gives [B, (2 + free_queries) · heads · head_size] features.

    They are what the goal found, what each learned query found, and the goal's own embedding. The input is a
    dict: "objects" [B, N, object_size]; "goal" [B, G], the first G numbers of an object; and, if rows from
    some index on are padding, that "count" [B] or [B, 1].
    """

    def __init__(self, object_size: int, heads: int = 3, head_size: int = 16, free_queries: int = 0) -> None:
        super().__init__()
        size = heads * head_size
        self.embedding = nn.Linear(object_size, size)
        self.by_goal = _SetAttention(size, heads)
        self.by_query = _SetAttention(size, 1) if free_queries else None
        self.queries = nn.Parameter(0.02 * torch.randn(free_queries, size)) if free_queries else None

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        objects, goal = obs["objects"], obs["goal"]
        if objects.ndim != 3 or goal.ndim != 2 or goal.shape[1] > objects.shape[2]:
            raise ValueError(
                f"objects should be [B, N, E] and the goal [B, E or fewer], not {tuple(objects.shape)} "
                f"and {tuple(goal.shape)}"
            )
        present = torch.ones_like(objects[..., 0], dtype=torch.bool)
        if "count" in obs:
            present = present.cumsum(1) <= obs["count"].reshape(-1, 1)
        objects = self.embedding(objects.where(present[..., None], 0))
        goal = self.embedding(nn.functional.pad(goal, (0, self.embedding.in_features - goal.shape[1])))
        found = [self.by_goal(goal[:, None], objects, present)]
        if self.by_query is not None:
            found.append(self.by_query(self.queries, objects, present))
        return torch.cat([*found, goal], 1)


class _SetAttention(nn.Module):
    """Multi-head attention that stays finite on an empty set."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_query, self.to_key, self.to_value, self.output = (nn.Linear(size, size) for _ in range(4))

    def forward(self, queries: Tensor, objects: Tensor, present: Tensor) -> Tensor:
        projected = self.to_query(queries), self.to_key(objects), self.to_value(objects)
        found = self.output(presence_attention(*projected, present.to(objects.dtype), self.heads))
        return found.flatten(1) * present.any(1, keepdim=True)
