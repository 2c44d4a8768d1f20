"""What the user said about a source, what is to be told back, and arrays measured before they are read."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tianshou_ext.data.episodes.arrays import Autoreset, Columns, ImageSize, first_part, map_parts
from tianshou_ext.data.episodes.columns import (
    LIMB_ACTION,
    Keys,
    find_columns,
    find_keys,
    listed,
    refuse_limb_actions,
    unread,
)
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves

Layout = Literal["flat", "stacked", "vector"]
Source = Mapping[str, Any]
TaskChoice = bool | str | int | Sequence[str | int] | None

LFS_POINTER = b"version https://git-lfs"


@dataclass
class Stored:
    """An array that is still in its file."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.read())


class Members(Mapping[str, Any]):
    """Arrays by name, each opened only when it is looked up, so that an unused one can do no harm."""

    def __init__(self, names: Iterable[str] | Mapping[str, str], open_member: Callable[[str], Any]) -> None:
        """`names` may map each name to the one that `open_member` knows it by."""
        self.names = names if isinstance(names, Mapping) else {name: name for name in names}
        self.open_member = open_member

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        return self.open_member(self.names[name])


class Measured(Exception):
    """Ends a reading whose only purpose was to count bytes."""


@dataclass
class Reading:
    """The options of one call of `load_episodes`, and what it has found so far."""

    keys: Keys = field(default_factory=dict)
    episode_length: int | None = None
    layout: Layout | None = None
    autoreset: Autoreset | None = None
    cameras: bool | str | Sequence[str] | None = None
    image_size: ImageSize | None = None
    observation_space: Callable[[], Any] = field(default=lambda: None, compare=False)
    """It is asked for only if there are cameras, as that may make an environment."""
    frames_gb: float = field(default=math.inf, compare=False)
    """Frames are kept on disk if the data would take more memory with them."""
    tasks: TaskChoice = field(default=None, compare=False)
    name: str = ""
    """That of the one file or folder that is read."""
    actions_lead_to_row: bool = False
    """Whether a row's action and reward are those that led to its observation."""
    max_gb: float = math.inf
    only_measure: bool = False
    n_bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    """Signs that the episodes may be wrong."""
    notes: list[str] = field(default_factory=list)
    """What is worth knowing of episodes that are right."""

    unread: list[str] | None = None
    """The arrays of the first source that have no role."""

    @contextmanager
    def within(self, name: str) -> Iterator[None]:
        """Put the name of a file or group before the errors and warnings that arise in it."""
        prefix, earlier = f"{name}: " if name else "", len(self.warnings)
        try:
            yield
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
        self.warnings[earlier:] = [prefix + warning for warning in self.warnings[earlier:]]

    def add_size(self, n_bytes: int) -> None:
        self.n_bytes += n_bytes
        require(
            self.n_bytes <= self.max_gb * 1e9,
            f"the data would take at least {self.n_bytes / 1e9:.3g} GB, over the limit of {self.max_gb:g}: "
            "raise max_gb, or choose fewer arrays with keys",
        )
        if self.only_measure:
            raise Measured

    def columns(self, source: Source, **defaults: Any) -> Columns:
        """The arrays by role. `defaults` are a format's own keys, and the user's replace them."""
        return self.read_all({"": source}, defaults | dict(self.keys))[0]

    def read_all(self, sources: Mapping[str, Source], keys: Keys) -> list[Columns]:
        """Each named source's arrays by role. All are measured before any is read."""
        found = {}
        for name, source in sources.items():
            with self.within(name):
                found[name] = find_columns(source, keys)
        if self.max_gb < math.inf:
            parts = (part for one in found.values() for part in leaves(one).values())
            self.add_size(sum(math.prod(part.shape) * part.dtype.itemsize for part in parts))
        for name, columns in found.items():
            with self.within(name):
                columns |= {role: map_parts(column, np.asarray) for role, column in columns.items()}
                if isinstance(columns.get("act"), dict):
                    columns["act"] = _side_by_side(columns["act"])
        if self.unread is None and found:
            name, source = next(iter(sources.items()))
            self.unread = unread(source, keys)
            if "act" in found[name] and "act" not in self.keys:
                limbs = [one for one in self.unread if LIMB_ACTION.match(one.lower())]
                limbs = [one for one in limbs if _adds_to(found[name]["act"], source[one])]
                refuse_limb_actions(limbs, listed(find_keys(source, keys)["act"]))
        return list(found.values())


def _adds_to(act: np.ndarray, part: Any) -> bool:
    """Whether `part` has numbers for each step that are neither zeros nor a copy of some in `act`."""
    if (
        np.shape(part)[:1] != act.shape[:1]
        or not act.size
        or (part := np.asarray(part)).dtype.kind not in "biuf"
    ):
        return False
    known = act.reshape(-1, act.shape[-1] if act.ndim > 1 else 1)
    columns = part.reshape(len(known), -1).T if part.size % len(known) == 0 else ()
    return any(column.any() and not np.isclose(known, column[:, None]).all(0).any() for column in columns)


def _side_by_side(parts: dict[str, np.ndarray]) -> np.ndarray:
    """An action's parts as one [rows, A], or [episodes, steps, A]."""
    axes = max(part.ndim for part in parts.values()) - 1 or 1
    leading = first_part(parts).shape[:axes]
    alike = all(part.shape[:axes] == leading for part in parts.values())
    require(alike, f"the parts of the action differ in length: {map_parts(parts, np.shape)}")
    return np.concatenate([part if part.ndim > axes else part[..., None] for part in parts.values()], -1)


def refuse_lfs_pointer(path: Path, name: str = "") -> None:
    with path.open("rb") as file:
        is_pointer = file.read(len(LFS_POINTER)) == LFS_POINTER
    require(
        not is_pointer,
        f"{name or path.name} is a Git LFS pointer, not the data: fetch it with `git lfs pull`",
    )
