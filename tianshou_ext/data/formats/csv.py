"""A CSV file with a row for each step, as a logger or a spreadsheet writes it."""

import csv
import io
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tianshou_ext.data.episodes.arrays import EMPTY_LINE, EMPTY_ROW, FLAGS, Columns, Recording
from tianshou_ext.data.episodes.columns import LABELS, LIMB_ACTION, refuse_limb_actions
from tianshou_ext.data.episodes.episode import ColumnNames
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.data.formats.csv_cells import as_numbers, with_decimal_points
from tianshou_ext.data.formats.csv_header import (
    VECTOR_ROLES,
    columns_by_role,
    find_header,
    is_units_row,
    part_names,
)
from tianshou_ext.data.formats.flat import Holds
from tianshou_ext.errors import InputError, require

HEADER_LINES = 30
NOT_UTF8 = "the text is not UTF-8: if this is a CSV file, save it as UTF-8"
IDS = ("episode", "env")


class _File:
    """The header, and the text below it."""

    def __init__(self, path: Path, reading: Reading) -> None:
        try:
            head = path.read_text(encoding="utf-8-sig").split("\n", HEADER_LINES)
        except UnicodeDecodeError:
            raise InputError(NOT_UTF8) from None
        require("\0" not in head[0], NOT_UTF8)
        header = find_header(head[:HEADER_LINES], reading.keys)
        self.names, self.separator, self.first_line = header.names, header.separator, header.line + 2
        below = head[header.line + 1 :]
        if below and is_units_row(below[0], header):
            reading.warnings.append(f"line {self.first_line} has no number, and is skipped as a row of units")
            below, self.first_line = below[1:], self.first_line + 1
        self.body = "\n".join(below).encode()
        if header.line and head[header.line - 1].startswith("```"):  # copied with its Markdown fence
            self.body = self.body.rstrip().removesuffix(b"```")

    @cached_property
    def lines(self) -> list[str]:
        return self.body.decode().removesuffix("\n").split("\n")

    @cached_property
    def records(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's line number and count of cells. This is slow, and only for what pandas cannot tell."""
        reader = csv.reader(self.lines, delimiter=self.separator, skipinitialspace=True)
        ends, counts = np.array([(0, 0), *((reader.line_num, len(cells)) for cells in reader)]).T
        return ends[:-1] + self.first_line, counts[1:]

    def parse(self, **options: Any) -> pd.DataFrame:
        """Indexed by line number, with columns by position."""
        require(self.body.strip(), "there are no rows below the header")
        try:
            with warnings.catch_warnings(action="error"):
                table = pd.read_csv(
                    io.BytesIO(self.body),
                    sep=self.separator,
                    names=range(len(self.names)),
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    index_col=False,
                    low_memory=False,
                    **options,
                )
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            lines, counts = self.records
            long = counts > len(self.names)
            problem = "more cells than the header" if long.any() else "a quote that is never closed"
            raise InputError(f"line {lines[long.argmax() if long.any() else -1]} has {problem}") from None
        # A quoted cell may span lines, as NumPy prints a long array.
        spans = b'"' in self.body and self.body.count(b"\n", 0, -1) >= len(table)
        table.index = self.records[0] if spans else table.index + self.first_line
        return table


def read(path: Path, reading: Reading, holds: Holds) -> Recording:
    reading.add_size(path.stat().st_size)
    try:
        return _read(_File(path, reading), reading, holds)
    except csv.Error as error:
        raise InputError(
            f"this does not look like a CSV file, or a quote is never closed ({error})"
        ) from None


def _read(file: _File, reading: Reading, holds: Holds) -> Recording:
    names = file.names
    roles = columns_by_role(names, reading.keys)
    used = {column for chosen in roles.values() for column in chosen}
    reading.unread = reading.unread or [
        name for column, name in enumerate(names) if name and column not in used
    ]
    if "act" in roles and "act" not in reading.keys:
        limbs = [name for column, name in enumerate(names) if column not in used and LIMB_ACTION.match(name)]
        refuse_limb_actions(limbs, [names[column] for column in roles["act"]])
    # A task's name stays text, be it "007" or "None".
    parsed = file.parse(converters=dict.fromkeys(roles.get("task", ()), lambda cell: cell.strip() or None))
    last = file.body[file.body.rfind(b"\n") + 1 :].strip(b" ")
    ends_a_cell = last.count(b'"') % 2  # that began on an earlier line
    require(
        not last or last.count(file.separator.encode()) >= len(names) - 1 or ends_a_cell,
        "the last line has too few cells and no line break: was it cut short?",
    )
    table = parsed[sorted(used)]
    present = table.notna()
    filled = present.to_numpy().any(1)
    require(filled.any(), "there are no rows below the header")
    columns: Columns = {"row": table.index.to_numpy()[filled]}
    if not filled.all():
        table = table[filled]
        if (gaps := _gaps(file, parsed.index.to_numpy(), filled)).any():
            columns["gap"] = gaps
    if "act" in roles and (final := ~present[roles["act"]].to_numpy().any(1)[filled]).any():
        columns["final"] = final
    is_step = ~columns.get("final", np.zeros(len(table), bool))
    _refuse_short_rows(file, parsed, columns["row"][is_step])

    numeric = sorted({column for role in roles if role not in (*IDS, *LABELS) for column in roles[role]})
    cells = with_decimal_points(table[numeric], names, present.all(), file.separator)
    widths = {}
    for role, chosen in roles.items():
        if role in IDS:
            columns[role] = _ids(table[chosen[0]], role)
            continue
        if role in LABELS:
            columns[role] = _labels(table[chosen], role, file, reading)
            continue
        parts = [as_numbers(cells[column], names[column]) for column in chosen]
        for column, part in zip(chosen, parts, strict=True):
            may_lack = role in ("act", "rew", "obs_next", *FLAGS)
            _refuse_blanks(part, columns["row"], names[column], is_step if may_lack else True)
        columns[role], widths[role] = np.hstack(parts), [part.shape[1] for part in parts]
        require(
            role in VECTOR_ROLES or sum(widths[role]) == 1, f"{names[chosen[0]]!r} must hold one number a row"
        )
    if "act" in roles and not present[roles["act"]].to_numpy().all():
        _restore_integers(file, columns, roles["act"], is_step)
    column_names: ColumnNames = {
        role: [
            f"{name}[{i}]" if n > 1 else name
            for name, n in zip(found, widths[role], strict=True)
            for i in range(n)
        ]
        for role in ("obs", "act")
        if role in roles and (found := part_names(names, roles[role], reading.keys.get(role)))
    }
    return Recording(columns, holds, column_names=column_names, row_word="line")


def _gaps(file: _File, lines: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """For each filled row, what kind of empty row comes before it. Those before the first say nothing."""
    kinds = np.zeros(len(filled), int)
    is_line = np.array([not file.lines[line - file.first_line].strip() for line in lines[~filled]])
    if len(file.names) == 1:
        is_line[:] = False  # there an empty line is an empty cell
    double_spaced = is_line.sum() >= filled.sum() - 1
    kinds[~filled] = np.where(is_line, 0 if double_spaced else EMPTY_LINE, EMPTY_ROW)
    rows = np.flatnonzero(filled)
    return np.append(0, np.maximum.reduceat(kinds, rows)[:-1])


def _refuse_short_rows(file: _File, parsed: pd.DataFrame, steps: np.ndarray) -> None:
    """In a row that has lost a cell, the rest have moved into the wrong columns."""
    lacking = parsed[len(file.names) - 1].loc[steps].isna().to_numpy()
    if 0 < 2 * lacking.sum() < len(steps):  # a last column that is mostly empty says nothing
        lines, counts = file.records
        short = np.isin(lines, steps[lacking]) & (counts < len(file.names))
        require(not short.any(), f"line {lines[short.argmax()]} has fewer cells than the header")


def _ids(cells: pd.Series, role: str) -> np.ndarray:
    require(cells.notna().all(), f"line {cells.isna().idxmax()} has no {role} id")
    if cells.dtype.kind in "biuf":
        return cells.to_numpy()
    codes, words = pd.factorize(cells)
    return np.array([str(word).strip() for word in words])[codes]


def _labels(cells: pd.DataFrame, role: str, file: _File, reading: Reading) -> np.ndarray:
    """Cells may be empty, as people write a task or a goal only where an episode begins."""
    if role == "task":
        require(cells.shape[1] == 1, "a task is one column: if these hold a goal, pass keys={'goal': NAME}")
        return cells.iloc[:, 0].fillna("").to_numpy(object)
    try:
        columns = with_decimal_points(cells, file.names, cells.notna().all(), file.separator)
        return np.hstack([as_numbers(column, file.names[at]) for at, column in columns.items()])
    except InputError:
        if role in reading.keys:
            raise
        return np.full(len(cells), np.nan)  # it is something else, and stays unread


def _refuse_blanks(values: np.ndarray, lines: np.ndarray, name: str, needed: Any) -> None:
    if values.dtype.kind == "f" and (blank := ~np.isfinite(values).all(1) & needed).any():
        raise InputError(f"line {lines[blank.argmax()]} has an empty cell, NaN or infinity in {name!r}")


def _restore_integers(file: _File, columns: Columns, chosen: list[int], is_step: np.ndarray) -> None:
    """pandas reads integers as floats in a column with an empty cell, and discrete actions must stay so."""
    if not (columns["act"][is_step] % 1).any():
        text = "".join(file.parse(usecols=chosen, dtype=str).fillna("").to_numpy().ravel())
        if "." not in text and "[" not in text:
            columns["act"] = np.nan_to_num(columns["act"]).astype(np.int64)
