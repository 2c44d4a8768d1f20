"""What every reader produces: checked, time-ordered episodes."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.data.actions import check_shape, scale_to_unit
from tianshou_ext.errors import InputError, require
from tianshou_ext.files import replacing
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.observations import leaves

ActionUnits = Literal["env", "unit"]
SAVED_MARK, SAVED_VERSION = "tianshou_ext_episodes", 1


@dataclass(frozen=True)
class Episode:
    """T steps. `act[t]` is taken at `obs[t]` and pays `rew[t]`.

    `obs` is an array or a dict of arrays, with T + 1 rows, or T if the final observation was not recorded.
    Missing actions or rewards are None. `terminated` is False for a time limit and for an unknown ending.
    """

    obs: Any
    act: np.ndarray | None = None
    rew: np.ndarray | None = None
    terminated: bool = False

    @property
    def n_observations(self) -> int:
        return len(next(iter(leaves(self.obs).values())))

    @property
    def n_steps(self) -> int:
        recorded = self.rew if self.act is None else self.act
        return self.n_observations - 1 if recorded is None else len(recorded)

    def first(self, steps: int) -> "Episode":
        """With only the first `steps` actions and rewards."""
        act, rew = (None if column is None else column[:steps] for column in (self.act, self.rew))
        return replace(self, act=act, rew=rew)

    def columns(self) -> dict[str, np.ndarray]:
        columns = leaves(self.obs, "obs") | {"act": self.act, "rew": self.rew}
        return {name: column for name, column in columns.items() if column is not None}


class RecordedEnv(NamedTuple):
    """The arguments of `gymnasium.make` for the environment that episodes were recorded in."""

    id: str
    kwargs: dict[str, Any]


class Episodes:
    """A sequence of `Episode`s of one layout, free of NaN.

    `action_units` is "env" for the environment's own, "unit" for [-1, 1], or None if unknown.
    `env` is the environment that they were recorded in, if the source says.
    """

    def __init__(
        self,
        episodes: Iterable[Episode],
        action_units: ActionUnits | None = "env",
        env: RecordedEnv | None = None,
    ) -> None:
        # Before the colon, Gymnasium would read a module to import, and a file may not name code.
        self.env = env if env and ":" not in env.id else None
        require(action_units in ("env", "unit", None), "action_units must be 'env' or 'unit'")
        self._episodes, self.action_units = list(episodes), action_units
        require(self._episodes, "the data holds no episodes")
        layout = _layout(self._episodes[0])
        for number, episode in enumerate(self._episodes):
            if _layout(episode) != layout:
                raise InputError(f"episode {number} has {_layout(episode)}, but episode 0 has {layout}")
            _check(episode, number)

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

    def __add__(self, other: "Episodes") -> "Episodes":
        require(
            self.action_units == other.action_units or self[0].act is None,
            f"actions in the units {self.action_units!r} and {other.action_units!r} cannot be joined: "
            "if they are the same, load both with one action_units",
        )
        return Episodes([*self, *other], self.action_units, self.env if self.env == other.env else None)

    def filter(self, keep: Callable[[Episode], object]) -> "Episodes":
        kept = [episode for episode in self if keep(episode)]
        require(kept, "the filter keeps no episodes")
        return Episodes(kept, self.action_units, self.env)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an npz file, under exactly this name, from which `load_episodes` gives all of it back."""
        arrays: dict[str, Any] = _joined([episode.columns() for episode in self])
        for name, array in arrays.items():
            require(array.dtype.kind in "biuf", f"{name} holds {array.dtype}, and only numbers can be saved")
        notes: dict[str, Any] = {
            SAVED_MARK: SAVED_VERSION,
            "obs_ends": np.cumsum([episode.n_observations for episode in self]),
            "step_ends": np.cumsum([episode.n_steps for episode in self]),
            "is_terminated": [episode.terminated for episode in self],
            "action_units": self.action_units or "",
        }
        if self.env:
            notes["recorded_env"] = json.dumps(self.env)
        with replacing(Path(path)) as file:
            np.savez(file, **arrays | notes)

    def to_buffer(self, action_space: Any = None) -> ReplayBuffer:
        """The transitions as a full Tianshou buffer. With a bounded Box, actions are scaled to [-1, 1].

        A last step with no next observation is dropped, unless it terminates: then its own stands in.
        """
        require(self[0].act is not None and self[0].rew is not None, "a buffer needs actions and rewards")
        episodes = list(self)
        if isinstance(action_space, gym.spaces.Box) and is_bounded(action_space):
            actions = [np.asarray(episode.act) for episode in self]
            check_shape(actions, action_space)
            scaled = zip(self, scale_to_unit(actions, self.action_units, action_space), strict=True)
            episodes = [replace(one, act=act.reshape(-1, *action_space.shape)) for one, act in scaled]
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


def _check(episode: Episode, number: int) -> None:
    columns = {name: np.asarray(column) for name, column in episode.columns().items()}
    require(all(column.ndim for column in columns.values()), f"episode {number} needs one row a step")
    rows = {name: len(column) for name, column in columns.items()}
    observations = {count for name, count in rows.items() if name.startswith("obs")}
    steps = {count for name, count in rows.items() if not name.startswith("obs")}
    longest = max(observations)
    if not longest or len(observations) > 1 or len(steps) > 1 or not steps <= {longest, longest - 1}:
        raise InputError(f"episode {number} has rows {rows}: T steps need T or T + 1 observations")
    for name, column in columns.items():
        require(column.dtype.kind in "biuf" or name.startswith("obs/"), f"{name} must hold numbers")
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            row = np.argwhere(~np.isfinite(column))[0, 0]
            raise InputError(f"{name} holds NaN or infinity in episode {number}, row {row}")
