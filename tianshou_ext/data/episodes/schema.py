"""What a policy was trained on, and the one place where whatever it meets later is matched against that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tianshou_ext.data.episodes.ranges import WIDE_GAP, Ranges, Rescaled
from tianshou_ext.data.episodes.views import View, is_image, swapped
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import TASK, is_depth, leaves

if TYPE_CHECKING:
    from tianshou_ext.data.episodes.episode import Episodes

RATE_TOLERANCE = 1.2  # as a ratio: a loop that aims at 30 steps a second may reach 26
TRAINING = "the training data"

Shapes = Mapping[str, tuple[int, ...]]
Names = Mapping[str, Sequence[str]]
Orders = dict[str, list[int]]
"""For each part whose columns stand in another order, where each of the wanted ones is."""


@dataclass(frozen=True)
class Part:
    """The actions, or one array of the observations. What is not known of it is None."""

    shape: tuple[int, ...]
    names: list[str] | None = None
    ranges: Ranges | None = None
    view: View | None = None

    def column(self, key: str, number: int) -> str:
        """What a message calls one of the columns of the part `key`."""
        return f"column {repr(self.names[number]) if self.names else number} of {key}"


@dataclass(frozen=True)
class Schema:
    """The names, order and usual ranges of some columns, the cameras, and the length of a step.

    Attributes:
        parts: under "act", and "obs" or for a dict such keys as "obs/arm/joints".
        fps: the steps in a second.
        action_units: those of the actions' ranges, as in `Episodes`.
        source: what a message calls the origin of all this.
        tasks: those that a policy can be told, as `Episodes.tasks` gives them.

    In the methods, `other` is what a message calls that which is met, such as "the robot".
    """

    parts: dict[str, Part]
    fps: float | None = None
    action_units: str | None = "env"
    source: str = TRAINING
    tasks: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, episodes: "Episodes", source: str = TRAINING) -> "Schema":
        tables = [episode.columns() for episode in episodes]
        parts = {
            key: _measured(key, [np.asarray(table[key]) for table in tables], episodes.column_names.get(key))
            for key in tables[0]
            if key not in ("rew", part_key(TASK))
        }
        return cls(parts, episodes.fps, episodes.action_units, source)

    def to_data(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        parts = {key: asdict(part) | {"shape": list(part.shape)} for key, part in self.parts.items()}
        tasks = {"tasks": self.tasks} if self.tasks else {}
        return {"parts": parts, "fps": self.fps, "action_units": self.action_units, **tasks}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Schema":
        parts = {
            key: Part(
                tuple(part["shape"]),
                part["names"],
                part["ranges"] and Ranges(**part["ranges"]),
                part["view"] and View(**part["view"]),
            )
            for key, part in data["parts"].items()
        }
        return cls(parts, data["fps"], data["action_units"], tasks=data.get("tasks", {}))

    def match(self, episodes: "Episodes", other: str = "the data") -> "Episodes":
        """The episodes with their columns in this order. They may have further parts, and lack actions."""
        self.check_rate(episodes.fps, other)
        shapes = {key: np.shape(column)[1:] for key, column in episodes[0].columns().items()}
        episodes = episodes.reordered(self.orders(shapes, episodes.column_names, other))
        met, keys = Schema.of(episodes).parts, self.keys_among(shapes, other)
        for key, found in keys.items():
            usual, ranges = self.parts[key].ranges, met[found].ranges
            is_comparable = key != "act" or self.action_units == episodes.action_units
            if usual and ranges and is_comparable and (rescaled := usual.rescaled_in(ranges)):
                raise self.other_units(key, rescaled, f"is {ranges.describe(rescaled.column)} in {other}")
        self._check_views({key: met[found].view for key, found in keys.items()}, other)
        return episodes

    def check_start(self, obs: Any, other: str = "the environment") -> None:
        """Refuse an episode's first observation, in this order, for other units or swapped cameras."""
        given = {key: np.asarray(part) for key, part in leaves(obs, "obs").items()}
        shapes, views = {key: part.shape for key, part in given.items()}, {}
        for key, found in self.keys_among(shapes, other).items():
            self._check_shape(key, shapes[found], other)
            part, values = self.parts[key], given[found]
            if part.ranges and (rescaled := part.ranges.rescaled_at_start(values)):
                start = values.flat[rescaled.column]
                raise self.other_units(key, rescaled, f"starts at {start:.4g} in {other}")
            views[key] = part.view and View.of([values[None]])
        self._check_views(views, other)

    def check_rate(self, fps: float | None, other: str) -> None:
        if not self.has_rate(fps):
            raise InputError(
                f"{other} has {fps:.3g} steps a second, and {self.source} {self.fps:.3g}, so the same "
                "actions would move at another speed: record and act at one rate"
            )

    def has_rate(self, fps: float | None) -> bool:
        return not (fps and self.fps) or max(fps / self.fps, self.fps / fps) <= RATE_TOLERANCE

    def keys_among(self, shapes: Shapes, other: str) -> dict[str, str]:
        """For each of our parts, its key among `shapes`. A bare array and a dict's lone part are the same."""
        ours, theirs = ([key for key in keys if key.startswith("obs")] for keys in (self.parts, shapes))
        keys = {key: key for key in self.parts if key in ours or key in shapes}
        if len(ours) == len(theirs) == 1 and "obs" in (*ours, *theirs):
            keys[ours[0]] = theirs[0]
        for key, found in keys.items():
            require(
                found in shapes,
                f"{other} lacks {'the camera ' if self.parts[key].view else ''}{key} of {self.source}, and "
                f"has {', '.join(theirs)}: give it that part under that name, or train without it",
            )
        return keys

    def orders(self, shapes: Shapes, names: Names, other: str) -> Orders:
        """Under the keys of `shapes`, which must hold all our observations, with the same columns."""
        orders = {}
        for key, found in self.keys_among(shapes, other).items():
            if order := column_order(key, self.parts[key].names, names.get(found), self.source, other):
                orders[found] = order
            self._check_shape(key, shapes[found], other)
        return orders

    def other_units(self, key: str, rescaled: Rescaled, finding: str) -> InputError:
        part = self.parts[key]
        assert part.ranges
        return InputError(
            f"{part.column(key, rescaled.column)} {finding}, but is {part.ranges.describe(rescaled.column)} "
            f"in {self.source}. That looks like {rescaled.units}: convert one to the units of the other"
        )

    def _check_shape(self, key: str, shape: tuple[int, ...], other: str) -> None:
        wanted = self.parts[key].shape
        is_flat = min(len(shape), len(wanted)) <= (key == "act")  # a lone number may have no axis
        require(
            shape == wanted or (is_flat and math.prod(shape) == math.prod(wanted)),
            f"{key} has shape {shape} in {other}, and {wanted} in {self.source}: give both the same "
            + ("size, with the channels in the same place" if self.parts[key].view else "columns"),
        )

    def _check_views(self, views: Mapping[str, View | None], other: str) -> None:
        usual = {key: part.view for key, part in self.parts.items() if part.view}
        met = {key: view for key, view in views.items() if view and key in usual}
        for key, view in met.items():
            if view.depth and (depth := usual[key].depth):
                require(
                    1 / WIDE_GAP < view.depth / depth < WIDE_GAP,
                    f"the depths of {key} are about {view.depth:g} in {other}, but {depth:g} in "
                    f"{self.source}. That looks like {Rescaled(0, view.depth / depth).units}: "
                    "convert one to the units of the other",
                )
        if shows := swapped(met, usual):
            found = ", and ".join(f"{key} shows what {nearest} did" for key, nearest in shows.items())
            raise InputError(f"cameras of {self.source} are swapped in {other}: {found}. Swap them back")


def part_key(path: str) -> str:
    """From the path of a part within the observation."""
    return f"obs/{path}".rstrip("/")


def column_order(
    key: str, wanted: Sequence[str] | None, names: Sequence[str] | None, source: str, other: str
) -> list[int] | None:
    """Where each of `wanted` is among `names`. None if they stand in order, or either has no names."""
    if not (wanted and names) or list(wanted) == list(names):
        return None
    findings = [
        f"{verb} {', '.join(odd)}"
        for verb, these, those in (("lacks", wanted, names), ("has", names, wanted))
        if (odd := [name for name in these if name not in those])
    ]
    require(
        not findings,
        f"among the columns of {key}, {other} {' and '.join(findings)}, unlike {source}: "
        "give both the same columns under the same names",
    )
    return [names.index(name) for name in wanted]


def reordered(tree: Any, orders: Orders, key: str) -> Any:
    """An array or a dict of them, which is the part `key`, with its columns in `orders`."""
    if isinstance(tree, Mapping):
        return {name: reordered(part, orders, f"{key}/{name}") for name, part in tree.items()}
    return np.asarray(tree)[..., orders[key]] if key in orders else tree


def has_ranges(key: str, column: np.ndarray) -> bool:
    """Whether the rows [T, ...] are measurements, and not pictures, flags or choices."""
    is_count = column.dtype.kind in "iu" and column.dtype != np.uint8 and key != "act"
    return column.ndim <= 2 and column.size > 0 and (column.dtype.kind == "f" or is_count)


def _measured(key: str, episodes: list[np.ndarray], names: list[str] | None) -> Part:
    first = max(episodes, key=len)
    shape, episodes = first.shape[1:], [one for one in episodes if len(one)]
    if is_image(shape, first.dtype) or is_depth(shape, first.dtype):
        return Part(shape, view=View.of(episodes))
    return Part(shape, names, Ranges.of(episodes) if has_ranges(key, first) else None)
