"""Arrow and Parquet tables as arrays by name, each read only when it is wanted."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_ext.data.episodes.columns import ALIASES
from tianshou_ext.data.episodes.reading import Stored, refuse_lfs_pointer
from tianshou_ext.errors import InputError, import_extra, require


@contextmanager
def arrow_errors(table: str = "a table") -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's own is an ArrowException too
        raise
    except (import_extra("pyarrow", "data").ArrowException, OSError) as error:
        raise InputError(f"{table} is damaged or was cut short ({error})") from None


def table_arrays(path: Path) -> dict[str, Stored]:
    """Lists become axes, structs become names such as "a/b", and bytes stay bytes. Only a task is text."""
    refuse_lfs_pointer(path)
    if path.suffix == ".parquet":
        parquet = import_extra("pyarrow.parquet", "data")
        with parquet.ParquetFile(path) as file:
            schema, rows, widths = file.schema_arrow, file.metadata.num_rows, _parquet_widths(file.metadata)

        def column_of(name: str) -> Any:
            with parquet.ParquetFile(path) as file:
                return file.read([name], use_threads=False)[name]

    else:
        table = _mapped_table(path)
        schema, rows, column_of = table.schema, table.num_rows, table.column
        widths = {name: _values(table[name].chunks) // max(rows, 1) for name in schema.names}

    def read(names: tuple[str, ...]) -> np.ndarray:
        with arrow_errors(path.name):
            column = column_of(names[0]).combine_chunks()
        for name in names[1:]:
            column = column.field(name)
        return _as_array(column, "/".join(names))

    return {
        "/".join(names): Stored((rows, size or widths.get(names[0], 1)), dtype, partial(read, names))
        for field in schema
        for names, size, dtype in _leaves(field, ())
    }


def episode_rows(path: Path) -> dict[str, dict[str, Stored]]:
    """The arrays of each row of `imitation`'s table, which has a row an episode. Empty for any other table.

    Its `terminal` is set at time limits too, so it is left out.
    """
    refuse_lfs_pointer(path)
    table = _mapped_table(path)
    if not {"obs", "acts", "infos", "terminal"} <= set(table.schema.names):
        return {}
    rows: dict[str, dict[str, Stored]] = {f"episode {row}": {} for row in range(table.num_rows)}
    for name in {"obs", "acts", "rews"} & set(table.schema.names):
        require(_is_list(table[name].type), f"{name!r} should hold a list for each episode")
        dtype = next(_leaves(table.schema.field(name), ()))[2]
        for (episode, arrays), cell in zip(rows.items(), table[name], strict=True):
            require(cell.is_valid, f"{episode} has no {name!r}")
            size = _values([cell.values]) // max(len(cell), 1)
            arrays[name] = Stored((len(cell), size), dtype, partial(_as_array, cell.values, name))
    return rows


def _mapped_table(path: Path) -> Any:
    pa = import_extra("pyarrow", "data")
    mapped = pa.memory_map(str(path))  # so that no column is read before it is used
    is_file = mapped.read_at(6, 0) == b"ARROW1"
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(mapped).read_all()


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field")


def _leaves(field: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int, np.dtype]]:
    """Each leaf's names, its numbers in a row (0 if that varies) and its type."""
    types, kind, names, sizes = import_extra("pyarrow", "data").types, field.type, (*above, field.name), []
    while _is_list(kind):
        sizes.append(getattr(kind, "list_size", 0))
        kind = kind.value_type
    if types.is_struct(kind) and not sizes:
        for child in kind:
            yield from _leaves(child, names)
    elif field.name.lower() in ALIASES["task"] and not types.is_primitive(kind):
        yield names, 1, np.dtype(object)
    elif types.is_primitive(kind) or types.is_binary(kind):
        yield names, math.prod(sizes), np.dtype(kind.to_pandas_dtype())


def _parquet_widths(metadata: Any) -> dict[str, int]:
    """The numbers in a row of each list column, from the first row group."""
    group = metadata.row_group(0) if metadata.num_row_groups else None
    chunks = [group.column(i) for i in range(group.num_columns)] if group and group.num_rows else []
    return {one.path_in_schema.split(".list.")[0]: one.num_values // group.num_rows for one in chunks}  # type: ignore[union-attr]


def _values(chunks: list[Any]) -> int:
    total = 0
    for chunk in chunks:
        while _is_list(chunk.type):
            chunk = chunk.flatten()
        total += len(chunk)
    return total


def _as_array(column: Any, name: str) -> np.ndarray:
    shape = [len(column)]
    while _is_list(column.type):
        lengths = np.asarray(column.value_lengths())  # NaN for a missing row
        if not len(lengths) or (odd := lengths != lengths[0]).any():
            row = odd.argmax() // math.prod(shape[1:]) if len(lengths) else 0
            raise InputError(f"the rows of {name!r} differ in length, or one is empty: see row {row}")
        shape.append(int(lengths[0]))
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
