"""The numbers in a CSV file's cells. A cell that could be read in two ways is refused, as it was typed."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from tianshou_ext.errors import InputError, require

DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")
PAIR = re.compile(r"\s*(0|-?[1-9]\d*),(0|[1-9]\d*)\s*")
GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}([,.\xa0\u202f])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+\s*")  # as 1,234.5
PLAIN = re.compile(r"\s*-?\d+([.,]\d+)?\s*")
POINT = re.compile(r"\d\.|\.\d")
# How Python prints a number or an array: np.float64(0.1), array([0.1], dtype=float32), tensor([0.1]).
PRINTED = re.compile(r"(?:np\.\w+|array|tensor)\(([^()]*?)(?:,\s*(?:dtype|device|grad_fn)=[^()]*)?\)")
PUNCTUATION = str.maketrans("[](),", "     ")
WORDS = {"true": "1", "false": "0", "np.true_": "1", "np.false_": "0"}


def with_decimal_points(
    table: pd.DataFrame, names: list[str], is_full: pd.Series, separator: str
) -> dict[int, pd.Series]:
    """The columns, with decimal commas made points where a comma can be nothing else.

    `is_full` says which columns had no empty cell, so that pandas cannot have made floats of integers.
    """
    columns = {column: _without_thousands(table[column]) for column in table}
    text = {
        column: cells.dropna().astype(str)
        for column, cells in columns.items()
        if cells.dtype.kind not in "biuf"
    }
    commas = {
        column: found for column, cells in text.items() if len(found := _matching(cells, DECIMAL_COMMA))
    }
    for column, cells in text.items():
        lists = [cell for cell in cells.tolist() if "," in cell and ("[" in cell or "(" in cell)]
        for cell in (cell for cell in lists if re.search(r"\d,\d", cell)):
            require(
                not commas and not re.search(r"\d\s+[-+\d]", cell),
                f"in {cell[:40]!r} of {names[column]!r}, a comma may be a decimal or part two numbers: "
                "write points",
            )
    if not commas:
        return columns
    column, cells = next(iter(commas.items()))
    example = f"line {cells.index[0]} has {cells.iloc[0]!r} in {names[column]!r}"
    require(
        any(len(_matching(cells, THOUSANDS)) < len(cells) for cells in commas.values()),
        f"{example}, and {cells.iloc[0]} may be a decimal or thousands: write a point, or no comma",
    )
    for other, values in columns.items():
        if other in text:
            has_points = any(map(POINT.search, text[other].tolist()))
        else:
            has_points = values.dtype.kind == "f" and (is_full[other] or (values % 1 > 0).any())
        require(
            not has_points,
            f"{example}, but {names[other]!r} has points: which is decimal? Write two numbers as [3, 1]",
        )
    # Where commas part the cells, they may part numbers too, unless some cell cannot be two integers.
    require(
        separator != "," or any(len(_matching(text[column], PAIR)) < len(text[column]) for column in commas),
        f"{example}, which may be a decimal or two numbers: write a point, or brackets as in [3, 1]",
    )
    for column, cells in commas.items():
        columns[column] = columns[column].astype(object)
        columns[column].loc[cells.index] = [cell.replace(",", ".") for cell in cells.tolist()]
    return columns


def _without_thousands(cells: pd.Series) -> pd.Series:
    """1,234.5 could be two numbers, but not in a column that also holds a plain one."""
    if cells.dtype.kind in "biuf" or not len(_matching(text := cells.dropna().astype(str), PLAIN)):
        return cells
    cells = cells.astype(object)
    for line, cell in text.items():
        if grouped := GROUPED.fullmatch(cell):
            cells.at[line] = cell.replace(grouped[1], "")
    return cells


def _matching(cells: pd.Series, pattern: re.Pattern[str]) -> pd.Series:
    return cells[np.array([pattern.fullmatch(cell) is not None for cell in cells.tolist()], bool)]


def as_numbers(cells: pd.Series, name: str) -> np.ndarray:
    """[rows, D], from numbers, True and False, or lists such as "[0.1 0.2]". An empty cell is NaN."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy()[:, None]
    filled = cells.notna().to_numpy()
    typed = [str(cell) for cell in cells[filled].tolist()]
    rows = [_parse(cell) for cell in typed]
    width = len(rows[0]) if rows else 1
    for line, cell, row in zip(cells.index[filled], typed, rows, strict=True):
        if not row:
            raise InputError(
                f"line {line} has {cell[:40]!r} in {name!r}, which is not a number or a list of them"
            )
        if len(row) != width:
            raise InputError(
                f"line {line} has {cell[:40]!r} in {name!r}: {len(row)} numbers, after lines with {width}"
            )
    numbers = np.full((len(cells), width), np.nan)
    numbers[filled] = np.reshape(rows, (-1, width))
    return numbers


def _parse(cell: str) -> list[float]:
    """Empty if it is neither a number nor a list of them."""
    cell = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    if "(" in cell:
        cell = PRINTED.sub(r"\1", cell)
    # A spreadsheet writes a negative number as (0.5), so only a comma makes a tuple.
    is_list = cell[:1] + cell[-1:] == "[]" or (cell[:1] + cell[-1:] == "()" and "," in cell)
    words = [WORDS.get(word, word) for word in (cell.translate(PUNCTUATION).split() if is_list else [cell])]
    with suppress(ValueError):
        return [] if "_" in "".join(words) else [float(word) for word in words]  # `float` would take 1_0
    return []
