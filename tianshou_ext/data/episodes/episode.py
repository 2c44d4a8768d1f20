"""What every reader produces: checked, time-ordered episodes."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.lib import format as npy
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.data.episodes.actions import OutOfBounds, check_shape, scale_to_unit
from tianshou_ext.data.episodes.schema import Orders, Schema, reordered
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.observations import leaves
from tianshou_ext.storage.files import replacing

ActionUnits = Literal["env", "unit"]
ColumnNames = dict[str, list[str]]
SAVED_MARK, SAVED_VERSION = "tianshou_ext_episodes", 1


@dataclass(frozen=True)
class Episode:
    """T steps. `act[t]` is taken at `obs[t]` and pays `rew[t]`.

    `obs` is an array or a dict of arrays, with T + 1 rows, or T if the final observation was not recorded.
    Missing actions or rewards are None. `terminated` is False for a time limit and for an unknown ending.
    `task` names what it shows, `goal` [G] is what it aims at, and `source` is where it lies in a folder.

    `success` is the verdict that it was recorded with, if any. `takeover` [T] is True at the steps in which
    a person took over from a policy, and is None if nobody did.
    """

    obs: Any
    act: np.ndarray | None = None
    rew: np.ndarray | None = None
    terminated: bool = False
    task: str | None = None
    goal: np.ndarray | None = None
    source: str = ""
    _: KW_ONLY
    success: bool | None = None
    takeover: np.ndarray | None = None

    @property
    def n_observations(self) -> int:
        return len(next(iter(leaves(self.obs).values())))

    @property
    def n_steps(self) -> int:
        recorded = self.rew if self.act is None else self.act
        return self.n_observations - 1 if recorded is None else len(recorded)

    def first(self, steps: int) -> "Episode":
        """With only the first `steps` actions and rewards."""
        act, rew, takeover = (None if x is None else x[:steps] for x in (self.act, self.rew, self.takeover))
        return replace(self, act=act, rew=rew, takeover=takeover)

    def reordered(self, orders: Orders) -> "Episode":
        if not orders:
            return self
        act = self.act if self.act is None else reordered(self.act, orders, "act")
        return replace(self, obs=reordered(self.obs, orders, "obs"), act=act)

    def columns(self) -> dict[str, np.ndarray]:
        columns = leaves(self.obs, "obs") | {"act": self.act, "rew": self.rew}
        return {name: column for name, column in columns.items() if column is not None}


def by_task(episodes: Iterable[Episode]) -> list[list[int]]:
    """The indices of each task's episodes. Those that name none count with the task, if there is only one."""
    groups: dict[str | None, list[int]] = {}
    for i, episode in enumerate(episodes):
        groups.setdefault(episode.task, []).append(i)
    found = list(groups.values())
    return found if len(groups.keys() - {None}) > 1 else [sorted(chain(*found))]


def in_number_order(name: str) -> list[Any]:
    """A sort key that puts "demo_2" before "demo_10"."""
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(re.split(r"(\d+)", name))]


def in_task_order(names: Iterable[str]) -> list[str]:
    """That of the columns which tell a policy its task. It follows from the names alone."""
    return sorted(set(names), key=lambda name: (in_number_order(name), name))


class RecordedEnv(NamedTuple):
    """The arguments of `gymnasium.make` for the environment that episodes were recorded in."""

    id: str
    kwargs: dict[str, Any]


class Episodes:
    """A sequence of `Episode`s of one layout, free of NaN.

    Attributes:
        action_units: "env" for the environment's own, "unit" for [-1, 1], or None if unknown.
        env, fps: the environment that they were recorded in and the steps in a second, if the source says.
        column_names: by such keys as "act", "obs" or "obs/state", where the source names its columns.
        task_numbers: those that the source gives its named tasks, as LeRobot's `task_index` does.
        cameras: the parts of the observations that were decoded as such, each with its name in the source.
        out_of_bounds: as for `load_episodes`.
        notes, unread: what `inspect` says of the source, and the arrays of it that have no role.

    `names` say where each episode came from, for an error about it.
    """

    def __init__(
        self,
        episodes: Iterable[Episode],
        action_units: ActionUnits | None = "env",
        env: RecordedEnv | None = None,
        *,
        names: Sequence[str] = (),
    ) -> None:
        self.column_names: ColumnNames = {}
        self.fps: float | None = None
        self.out_of_bounds: OutOfBounds | None = None
        self.notes: list[str] = []
        self.unread: list[str] = []
        self.task_numbers: dict[str, int] = {}
        self.cameras: dict[str, str] = {}
        # Before the colon, Gymnasium would read a module to import, and a file may not name code.
        self.env = env if env and ":" not in env.id else None
        require(action_units in ("env", "unit", None), "action_units must be 'env' or 'unit'")
        self._episodes, self.action_units = list(episodes), action_units
        _check_all(self._episodes, names)

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self._episodes)

    def __getitem__(self, number: int) -> Episode:
        return self._episodes[number]

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {self.n_transitions} transitions, {_layout(self[0])})"

    @property
    def n_transitions(self) -> int:
        """The steps that have a next observation."""
        return sum(episode.n_observations - 1 for episode in self)

    @property
    def tasks(self) -> dict[str, int]:
        """Each task's number: the source's, or else its place in the order of their names."""
        names = in_task_order(one.task for one in self if one.task)
        stated = [int(name) if name.isdecimal() else self.task_numbers.get(name) for name in names]
        numbers: Any = stated if len(set(stated) - {None}) == len(names) else range(len(names))
        return dict(zip(names, numbers, strict=True))

    def as_task(self, name: str) -> "Episodes":
        """All of them as episodes of the task `name`."""
        require(isinstance(name, str) and name, f"a task's name must be text, not {name!r}")
        return self.with_episodes(replace(one, task=name) for one in self)

    def __add__(self, other: "Episodes") -> "Episodes":
        require(
            self.action_units == other.action_units or self[0].act is None,
            f"actions in the units {self.action_units!r} and {other.action_units!r} cannot be joined: "
            "if they are the same, load both with one action_units",
        )
        more = Schema.of(self, "the left side of +").match(other, "the right side")
        joined = self.with_episodes([*self, *more])
        joined.column_names, joined.fps = more.column_names | self.column_names, self.fps or other.fps
        joined.task_numbers = other.task_numbers | self.task_numbers
        joined.env = self.env if self.env == other.env else None
        joined.out_of_bounds = self.out_of_bounds or other.out_of_bounds
        return joined

    def with_episodes(self, episodes: Iterable[Episode]) -> "Episodes":
        """Other episodes, with all that is known of these."""
        other = copy(self)
        other._episodes = list(episodes)
        _check_all(other._episodes, ())
        return other

    def reordered(self, orders: Orders) -> "Episodes":
        if not orders:
            return self
        other, names = self.with_episodes(one.reordered(orders) for one in self), self.column_names
        other.column_names = names | {key: [names[key][i] for i in orders[key]] for key in orders}
        return other

    def filter(self, keep: Callable[[Episode], object]) -> "Episodes":
        kept = [episode for episode in self if keep(episode)]
        require(kept, "the filter keeps no episodes")
        return self.with_episodes(kept)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an npz file, under exactly this name, from which `load_episodes` gives all of it back."""
        tables = [episode.columns() for episode in self]
        arrays = {name: [np.asarray(table[name]) for table in tables] for name in tables[0]}
        for name, parts in arrays.items():
            for part in parts:
                require(
                    part.dtype.kind in "biuf", f"{name} holds {part.dtype}, and only numbers can be saved"
                )
        notes: dict[str, Any] = {
            SAVED_MARK: SAVED_VERSION,
            "obs_ends": np.cumsum([episode.n_observations for episode in self]),
            "step_ends": np.cumsum([episode.n_steps for episode in self]),
            "is_terminated": [episode.terminated for episode in self],
            "action_units": self.action_units or "",
        }
        if self.env:
            notes["recorded_env"] = json.dumps(self.env)
        if self.column_names:
            notes["column_names"] = json.dumps(self.column_names)
        if self.tasks:
            notes["tasks"] = json.dumps([episode.task for episode in self])
            notes["task_numbers"] = json.dumps(self.task_numbers)
        if all(episode.goal is not None for episode in self):
            notes["goals"] = [episode.goal for episode in self]
        if any(episode.success is not None for episode in self):
            notes["verdicts"] = [-1 if episode.success is None else int(episode.success) for episode in self]
        if any(episode.takeover is not None for episode in self):
            flags = [np.zeros(one.n_steps, bool) if one.takeover is None else one.takeover for one in self]
            notes["takeovers"] = np.concatenate(flags)
        if self.fps:
            notes["fps"] = self.fps
        arrays |= {name: [np.asarray(note)] for name, note in notes.items()}
        with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
            for name, parts in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_joined(member, parts)

    def to_buffer(self, action_space: Any = None) -> ReplayBuffer:
        """The transitions as a full Tianshou buffer. With a bounded Box, actions are scaled to [-1, 1].

        A last step with no next observation is dropped, unless it terminates: then its own stands in.
        """
        require(self[0].act is not None and self[0].rew is not None, "a buffer needs actions and rewards")
        if (
            isinstance(action_space, list)
            and action_space
            and all(s == action_space[0] for s in action_space)
        ):
            action_space = action_space[0]  # as Tianshou's vector environments give it
        require(
            action_space is None or isinstance(action_space, gym.Space),
            f"to_buffer takes one action space, such as env.action_space, not {type(action_space).__name__}",
        )
        episodes = list(self)
        if isinstance(action_space, gym.spaces.Box) and is_bounded(action_space):
            actions = [np.asarray(episode.act) for episode in self]
            check_shape(actions, action_space)
            actions = scale_to_unit(actions, self.action_units, action_space, self.out_of_bounds)
            shape = (-1, *action_space.shape)
            episodes = [replace(one, act=act.reshape(shape)) for one, act in zip(self, actions, strict=True)]
        rows = Batch(_nested(_joined([_transitions(episode) for episode in episodes])))
        require(len(rows), "no episode has a whole transition")
        buffer = ReplayBuffer.from_data(
            rows.obs,
            rows.act,
            rows.rew,
            rows.terminated,
            rows.done & ~rows.terminated,
            rows.done,
            rows.obs_next,
        )
        buffer.last_index[0] = len(rows) - 1  # `from_data` leaves row 0 looking like an episode's end
        return buffer


def _joined(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _write_joined(file: IO[bytes], parts: list[np.ndarray]) -> None:
    """As one npy array. They are not joined in memory first, as frames may not fit there."""
    dtype = np.result_type(*{part.dtype for part in parts})
    shape = (sum(map(len, parts)), *parts[0].shape[1:]) if parts[0].ndim else ()
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, header)
    for part in parts:
        file.write(np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8).data)


def _nested(flat: dict[str, np.ndarray]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, array in flat.items():
        *above, name = path.split("/")
        reduce(lambda branch, key: branch.setdefault(key, {}), above, tree)[name] = array
    return tree


def _transitions(episode: Episode) -> dict[str, np.ndarray]:
    last = episode.n_observations - 1
    steps = np.arange(episode.n_steps if episode.terminated else last)
    following, done = np.minimum(steps + 1, last), steps == len(steps) - 1
    rows = {name: column[steps] for name, column in episode.columns().items()}
    rows |= {name: part[following] for name, part in leaves(episode.obs, "obs_next").items()}
    return rows | {"done": done, "terminated": done & episode.terminated}


def _layout(episode: Episode) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(column)[1:] for name, column in episode.columns().items()}


def _check_all(episodes: list[Episode], names: Sequence[str]) -> None:
    require(episodes, "the data holds no episodes")
    first = _layout(episodes[0])
    names = names or [f"episode {number}" for number in range(len(episodes))]
    for name, episode in zip(names, episodes, strict=True):
        columns = {role: np.asarray(column) for role, column in episode.columns().items()}
        if (layout := {role: column.shape[1:] for role, column in columns.items()}) != first:
            raise InputError(f"{name} has {layout}, but {names[0]} has {first}")
        _check(columns, name)
        if episode.takeover is not None and np.shape(episode.takeover) != (episode.n_steps,):
            raise InputError(f"the takeover of {name} must have one flag for each step")
        if not isinstance(episode.task, str | None):
            raise InputError(f"the task of {name} must be text, not {episode.task!r}")
    shapes = {np.shape(episode.goal) for episode in episodes if episode.goal is not None}
    require(len(shapes) < 2, f"the episodes' goals differ in shape: {sorted(shapes)}")


def _check(columns: dict[str, np.ndarray], episode: str) -> None:
    observations: set[int] = set()
    steps: set[int] = set()
    for name, column in columns.items():
        kind = column.dtype.kind
        if not column.ndim:
            raise InputError(f"{episode} needs one row a step")
        if kind not in "biuf" and not name.startswith("obs/"):
            raise InputError(f"{name} must hold numbers")
        if kind == "f" and np.count_nonzero(finite := np.isfinite(column)) < column.size:
            raise InputError(f"{name} holds NaN or infinity in {episode}, row {np.argwhere(~finite)[0, 0]}")
        (steps if name in ("act", "rew") else observations).add(len(column))
    longest = max(observations)
    if not longest or len(observations) > 1 or len(steps) > 1 or not steps <= {longest, longest - 1}:
        rows = {name: len(column) for name, column in columns.items()}
        raise InputError(f"{episode} has rows {rows}: T steps need T or T + 1 observations")
