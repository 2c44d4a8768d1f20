"""A CSV file with a row for each step, as a logger or a spreadsheet writes it."""

import warnings
from collections import deque
from csv import Error as HeaderError
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from tianshou_ext.data.arrays import FLAGS, Columns, split_episodes
from tianshou_ext.data.episodes import Episode, Episodes
from tianshou_ext.data.formats.csv_header import VECTOR_ROLES, columns_by_role, find_header
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import InputError, require

HEADER_LINES = 30
THOUSANDS = r"-?[1-9]\d{0,2},\d{3}"


def read(path: Path, reading: Reading) -> Episodes:
    reading.check_size(path.stat().st_size)
    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="error"):
            header = find_header(list(islice(file, HEADER_LINES)), reading.keys)
            roles = columns_by_role(header.names, reading.keys)
            file.seek(0)
            for _ in range(header.line + 1):
                file.readline()
            options = {
                "skipinitialspace": True,
                "skip_blank_lines": False,
                "index_col": False,
                "low_memory": False,
            }
            table = pd.read_csv(file, sep=header.separator, names=range(len(header.names)), **options)
            file.seek(0)
            (last,) = deque(file, maxlen=1)
    except UnicodeDecodeError:
        raise InputError("not an npz or HDF5 file, and not a CSV file saved as UTF-8") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, HeaderError) as error:
        raise InputError(f"a row has more cells than the header, or an open quote ({error})") from None
    whole_line = (
        last.endswith("\n") or last.isspace() or last.count(header.separator) >= len(header.names) - 1
    )
    require(whole_line, "the last line has too few cells and no line break: was it cut short?")
    table.index += header.line + 2  # the file's line numbers, for messages
    table = table[sorted({column for columns in roles.values() for column in columns})]
    whole = table.notna().all()  # a column of integers with an empty cell is read as floats
    table = table.dropna(how="all")
    require(len(table), "there are no rows below the header")
    ids = {"episode": _episode_ids(table.pop(roles.pop("episode")[0]))} if "episode" in roles else {}
    table = _with_decimal_points(table, header.names, whole)
    columns = {
        role: _array(table, chosen, header.names, role in VECTOR_ROLES) for role, chosen in roles.items()
    }
    return Episodes(_split(columns | ids, reading.episode_length))


def _episode_ids(cells: pd.Series) -> np.ndarray:
    for line in cells.index[cells.isna()][:1]:
        raise InputError(f"line {line} has no episode id")
    return pd.factorize(cells)[0]


def _with_decimal_points(table: pd.DataFrame, names: list[str], whole: pd.Series) -> pd.DataFrame:
    """A comma within a number is taken as decimal only if it cannot be separating thousands."""
    text = table.select_dtypes(exclude=["number", "bool"]).astype("string")
    cells = text.stack().dropna().astype("string")
    commas = cells[cells.str.fullmatch(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")]
    if len(commas):
        require(not commas.str.fullmatch(THOUSANDS).all(), f"{commas.iloc[0]} may be a decimal or thousands")
        floats = table.select_dtypes("floating")
        dotted = [*floats.columns[(floats % 1 > 0).any() | whole[floats.columns]]]
        dotted += [column for _, column in cells.index[cells.str.fullmatch(r"[-+\d,]*\.[\d.,]*")]]
        for column in dotted[:1]:
            raise InputError(
                f"the file has decimal commas, but {names[column]!r} has points: which is decimal?"
            )
    lists = cells[cells.str.contains(r"\[.*\d,\d")]
    for cell in (lists if len(commas) else lists[lists.str.contains(r"\d\s+[-+\d]")])[:1]:
        raise InputError(f"in {cell[:40]!r}, a comma may be a decimal or part two numbers: write points")
    for column in text:
        bracketed = text[column].str.contains("[", regex=False).any()
        table[column] = text[column] if bracketed else text[column].str.replace(",", ".")
    return table


def _array(table: pd.DataFrame, columns: list[int], names: list[str], vector: bool) -> np.ndarray:
    """[rows], or [rows, D] for observations and for actions that are not whole numbers."""
    values = np.column_stack([_numbers(table[column], names[column]) for column in columns])
    require(vector or values.shape[1] == 1, f"{names[columns[0]]!r} must hold one number a row")
    return values if vector else values[:, 0]


def _numbers(cells: pd.Series, name: str) -> np.ndarray:
    """From numbers, True and False, or lists such as "[0.1 0.2]". An empty cell is NaN."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy()
    words = cells.str.lower().str.replace(r"[\[\],\s]+", " ", regex=True).str.strip()
    parts = words.str.split(" ", expand=True).replace({"true": "1", "false": "0", "": None})
    numbers = parts.apply(pd.to_numeric, errors="coerce")
    bad = (numbers.isna() & parts.notna() & (parts != "nan")).any(axis=1)
    bad |= ~cells.str.contains("[", regex=False).fillna(True) & (parts.notna().sum(axis=1) > 1)
    for line in cells.index[bad][:1]:
        raise InputError(f"line {line} has {cells[line][:40]!r} in {name!r}, which is not a number")
    return numbers.to_numpy(float, na_value=np.nan)


def _split(columns: Columns, episode_length: int | None) -> list[Episode]:
    """A row with no action is an episode's final observation: the flags of the row before move onto it."""
    final = np.isnan(columns["act"]).all(1) if "act" in columns else np.zeros(1, bool)
    if not final.any():
        return split_episodes(columns, episode_length)
    require(
        not np.nan_to_num(columns.get("rew", 0) * final).any(),
        "a row with no action has a reward: put each reward on the row of the action that earned it",
    )
    order = np.argsort(ids := columns.get("episode", 0 * final), kind="stable")
    after = np.flatnonzero(final[order][1:] & (np.diff(ids[order]) == 0)) + 1
    for role in set(FLAGS[1:]) & columns.keys():
        flags = columns[role] = np.where(final, np.nan_to_num(columns[role]), columns[role])
        flags[order[after]] = np.maximum(flags[order[after]], flags[order[after - 1]])
        flags[order[after - 1]] = 0
    if not columns.keys() & {"episode", "starts", "step", "truncated", "done"}:
        columns["done"] = final
    episodes = split_episodes(columns, episode_length and episode_length + 1)
    return [one.first(one.n_observations - 1) if np.isnan(one.act[-1]).all() else one for one in episodes]  # type: ignore[index]
