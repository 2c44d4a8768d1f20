"""LeRobot datasets of versions 1 to 3. The tables present are trusted, not the totals in their metadata."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tianshou_ext.data.arrays import Columns, Recording, take
from tianshou_ext.data.formats.arrow import arrow_errors, table_arrays
from tianshou_ext.data.reading import Reading, Source
from tianshou_ext.errors import require
from tianshou_ext.nn.observations import leaves

NAMES = {"episode": "episode_index", "step": "frame_index"}


def tables(folder: Path) -> list[Path]:
    """Not the `._` files that macOS leaves beside them."""
    return sorted(folder.glob("data/**/[!.]*.parquet")) or sorted(folder.glob("train/[!.]*.arrow"))


def is_table(arrays: Source) -> bool:
    return all(name in arrays for name in NAMES.values())


def read(files: list[Path], reading: Reading) -> list[Recording]:
    with arrow_errors():
        return read_tables({str(Path(*file.parts[-2:])): table_arrays(file) for file in files}, reading)


def read_tables(sources: Mapping[str, Source], reading: Reading) -> list[Recording]:
    """`next.done` is true on several rows of some datasets, so only `episode_index` tells episodes apart."""
    require(reading.keys.get("episode", True), "LeRobot's episode cannot be left out")
    names = list(sources)
    usual = {"obs": "observation.state", "rew": "next.reward"}
    keys = NAMES | {role: name for role, name in usual.items() if name in sources[names[0]]}
    found = reading.read_all(sources, {**keys, "env": None, **reading.keys})
    layouts = [{path: part.shape[1:] for path, part in leaves(columns).items()} for columns in found]
    for name, table, layout in zip(names, found, layouts, strict=True):
        for role in NAMES.keys() & table.keys():
            blank = table[role] != table[role]
            require(not blank.any(), f"row {blank.argmax()} of {name or 'the table'} has no {role}")
        require(layout == layouts[0], f"{name} has {layout}, but {names[0]} has {layouts[0]}")
    columns: Columns = {}
    for role, column in found[0].items():
        parts = {path: np.concatenate([leaves(one[role])[path] for one in found]) for path in leaves(column)}
        columns[role] = parts.get("", parts)
    order = np.lexsort([columns[role].ravel() for role in ("step", "episode") if role in columns])
    columns = {role: take(column, order) for role, column in columns.items()}
    if "step" not in columns:
        return [Recording(columns | {"row": order}, autoreset="disabled")]
    return [Recording(columns | {"row": columns["step"]}, row_word="frame", autoreset="disabled")]
