"""What a reader hands over: arrays by role, not yet cut into episodes."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from tianshou_ext.data.episodes.episode import ActionUnits, ColumnNames, Episode, RecordedEnv
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import differ, leaves

Columns = dict[str, Any]
Autoreset = Literal["next-step", "same-step", "disabled"]
ImageSize = int | Sequence[int]
"""The shorter side, which keeps a frame's proportions, or its height and width."""
Decode = Callable[[np.ndarray, ImageSize | None], Generator[np.ndarray, None, None]]
"""From row numbers and a size to those rows' frames, each uint8 [H, W, 3]."""

END_FLAGS = ("terminated", "truncated", "done")
FLAGS = ("starts", *END_FLAGS)
OFFSETS = ("lengths", "ends", "splits")
PER_STEP = ("act", "rew", "obs_next", "episode", "env", "step", *FLAGS)
EMPTY_LINE, EMPTY_ROW = 1, 2


class Camera(NamedTuple):
    """Frames that are still in their files."""

    name: str
    size: ImageSize | None
    decode: Decode


@dataclass
class Recording:
    """The rows of one file, group or buffer.

    Beside the roles, `columns` may hold three that move with their rows: "row", each row's number in its
    source; "final", set on a row that holds only a final observation; and "gap", which is `EMPTY_LINE` or
    `EMPTY_ROW` on a row that followed one.
    """

    columns: Columns
    holds: Literal["one", "many", "either"] = "many"
    """How many episodes it is known to hold."""
    name: str = ""
    action_units: ActionUnits | None = "env"
    env: RecordedEnv | None = None
    column_names: ColumnNames = field(default_factory=dict)
    fps: float | None = None
    task_names: dict[int, str] = field(default_factory=dict)
    """By the numbers that the column "task" holds."""
    file: str = ""
    """Which of several files or data sets it is from."""
    source: str = ""
    """That file, and then any group of it, as a path."""
    row_word: str = "row"
    episodes: list[Episode] | None = None
    """In place of `columns`, episodes that have been cut before."""
    is_buffer: bool = False
    """A replay buffer flags every ending but those of a manual reset."""
    ends_with_final_row: bool = False
    """Whether each episode's last action and reward lead nowhere."""
    autoreset: Autoreset | None = None
    """What the format is known to do at an ending."""
    cameras: dict[str, Camera] = field(default_factory=dict)
    """By path, the parts of the observations that hold row numbers in place of frames."""
    marks: dict[str, Any] = field(default_factory=dict)
    """Further fields of its one `Episode`."""

    @property
    def n_steps(self) -> int:
        role = next((role for role in PER_STEP if role in self.columns), "obs")
        return count_rows(self.columns[role])

    def place(self, row: int | np.integer) -> str:
        """Where the user finds this row."""
        columns = self.columns
        ids = ", ".join(f"{role} {columns[role][row]}" for role in ("env", "episode") if role in columns)
        place = f"{self.row_word} {columns['row'][row] if 'row' in columns else row}"
        return f"{place} ({ids})" if ids else place

    def refuse(self, bad: np.ndarray, problem: str, offset: int = 0) -> None:
        """Raise at the first row that is `bad`, where `bad[0]` stands for row `offset`."""
        if bad.any():
            raise InputError(f"{self.place(int(bad.argmax()) + offset)} {problem}")

    def flagged(self) -> np.ndarray:
        """For each row, whether a flag ends an episode there."""
        flagged = np.zeros(self.n_steps, bool)
        for role in END_FLAGS:
            if role in self.columns:
                flagged |= self.columns[role] != 0
        return flagged

    def changes(self, role: str) -> np.ndarray:
        """For each row but the last, whether the next has another id."""
        ids = self.columns.get(role)
        return np.zeros(self.n_steps - 1, bool) if ids is None else ids[1:] != ids[:-1]

    @property
    def has_obs_next(self) -> bool:
        """Whether the final observations are to be found in `obs_next`, and not among the observations."""
        return "obs_next" in self.columns and count_rows(self.columns["obs"]) == self.n_steps

    def breaks(self, rows: np.ndarray | None = None) -> np.ndarray:
        """For `rows` (default: all but the last), whether `obs_next` is not the next row's `obs`."""
        before, after = (slice(-1), slice(1, None)) if rows is None else (rows, rows + 1)
        return differ(take(self.columns["obs"], after), take(self.columns["obs_next"], before), leading=1)


def map_parts(column: Any, function: Callable[[np.ndarray], Any]) -> Any:
    return {k: function(part) for k, part in column.items()} if isinstance(column, dict) else function(column)


def take(column: Any, index: Any) -> Any:
    return {k: part[index] for k, part in column.items()} if isinstance(column, dict) else column[index]


def first_part(column: Any) -> np.ndarray:
    return next(iter(column.values())) if isinstance(column, dict) else column


def count_rows(column: Any) -> int:
    if not isinstance(column, dict):
        return len(column)
    rows = {path: len(part) for path, part in column.items()}
    require(len(set(rows.values())) == 1, f"the parts of the observations differ in length: {rows}")
    return len(first_part(column))


def like_observations(obs_next: Any, obs: Any) -> Any:
    """The parts of `obs_next` that `obs` has."""
    parts, wanted = leaves(obs_next), leaves(obs)
    alike = all(path in parts and parts[path].shape[1:] == part.shape[1:] for path, part in wanted.items())
    require(alike, "the next observations must have the keys and shapes of the observations")
    return parts[""] if "" in wanted else {path: parts[path] for path in wanted}
