"""What every reader produces: checked, time-ordered episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves

ActionUnits = Literal["env", "unit"]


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

    def columns(self) -> dict[str, np.ndarray]:
        columns = leaves(self.obs, "obs") | {"act": self.act, "rew": self.rew}
        return {name: column for name, column in columns.items() if column is not None}


class Episodes:
    """A sequence of `Episode`s of one layout, free of NaN.

    `action_units` is "env" for the environment's own, "unit" for [-1, 1], or None if unknown.
    """

    def __init__(self, episodes: Iterable[Episode], action_units: ActionUnits | None = "env") -> None:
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
