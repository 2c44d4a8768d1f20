"""Arrow and Parquet tables as arrays by name, each read only when it is wanted."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_ext.data.reading import Stored
from tianshou_ext.errors import InputError, import_extra, require


@contextmanager
def arrow_errors() -> Iterator[None]:
    try:
        yield
    except (import_extra("pyarrow", "data").ArrowException, OSError) as error:
        raise InputError(f"a table is damaged or was cut short ({error})") from None


def table_arrays(path: Path) -> dict[str, Stored]:
    """Lists become axes, structs become names such as "a/b", and bytes stay bytes. Text is left out."""
    pa = import_extra("pyarrow", "data")
    if path.suffix == ".parquet":
        parquet = import_extra("pyarrow.parquet", "data")
        with parquet.ParquetFile(path) as file:
            schema, rows, widths = file.schema_arrow, file.metadata.num_rows, _parquet_widths(file.metadata)
        columns = partial(parquet.read_table, path, partitioning=None)
    else:
        mapped = pa.memory_map(str(path))  # so that no column is read before it is used
        is_file = mapped.read_at(6, 0) == b"ARROW1"
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(mapped).read_all()
        schema, rows, columns = table.schema, table.num_rows, table.select
        widths = {name: _values(table[name]) // max(rows, 1) for name in schema.names}

    def read(names: tuple[str, ...]) -> np.ndarray:
        column = columns(columns=[names[0]])[0].combine_chunks()
        for name in names[1:]:
            column = column.field(name)
        return _as_array(column, "/".join(names))

    return {
        "/".join(names): Stored((rows, size or widths.get(names[0], 1)), dtype, partial(read, names))
        for field in schema
        for names, size, dtype in _leaves(field, ())
    }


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
    elif types.is_primitive(kind) or types.is_binary(kind):
        yield names, math.prod(sizes), np.dtype(kind.to_pandas_dtype())


def _parquet_widths(metadata: Any) -> dict[str, int]:
    """The numbers in a row of each list column, from the first row group."""
    group = metadata.row_group(0) if metadata.num_row_groups else None
    chunks = [group.column(i) for i in range(group.num_columns)] if group and group.num_rows else []
    return {one.path_in_schema.split(".list.")[0]: one.num_values // group.num_rows for one in chunks}  # type: ignore[union-attr]


def _values(column: Any) -> int:
    total = 0
    for chunk in column.chunks:
        while _is_list(chunk.type):
            chunk = chunk.flatten()
        total += len(chunk)
    return total


def _as_array(column: Any, name: str) -> np.ndarray:
    shape = [len(column)]
    while _is_list(column.type):
        lengths = np.unique(np.asarray(column.value_lengths()))
        require(len(lengths) == 1 and not column.null_count, f"the rows of {name!r} differ in length")
        shape.append(int(lengths[0]))
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
