"""Sources that are tables already: Parquet files, and data frames from pandas, Polars or Arrow."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from transnets.errors import UserError
from transnets.reading.layouts import Records, find_layout
from transnets.reading.settings import SourceSettings, check_settings

FRAME = "the data frame"  # its name in messages
ROWS = 2048  # at a time: small enough that long reviews fit in memory


def read_parquet(
    name: str, stored: IO[bytes], settings: SourceSettings, needs: Sequence[str]
) -> Iterator[Records]:
    import pyarrow.parquet

    size, done = stored.seek(0, 2), 0
    try:
        file = pyarrow.parquet.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
        layout = find_layout(name, file.schema_arrow.names, settings, needs)
        rows = ROWS if "text" in needs else 64 * ROWS
        for batch in file.iter_batches(rows, columns=sorted(set(layout.columns.values())), use_threads=False):
            done += batch.num_rows
            columns = {role: _flat(name, column, batch[column]) for role, column in layout.columns.items()}
            yield Records(layout, pa.table(columns), position=size * done // file.metadata.num_rows)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name} is cut short or not Parquet: {' '.join(str(error).split())}") from None


def read_frame(frame: Any, settings: SourceSettings, needs: Sequence[str]) -> Iterator[Records]:
    """Only the columns in use are converted, so the others may hold anything."""
    check_settings(settings)
    labels = getattr(
        frame, "column_names" if isinstance(frame, pa.Table | pa.RecordBatch) else "columns", None
    )
    if labels is None or callable(labels):
        raise UserError(f"expected a pandas, Polars or Arrow table, not {type(frame).__name__}")
    layout = find_layout(FRAME, [str(label) for label in labels], settings, needs)
    label_of = {str(label): label for label in labels}
    rows = ROWS if "text" in needs else 64 * ROWS
    for start in range(0, len(frame), rows):
        part = getattr(frame, "iloc", frame)[start : start + rows]
        columns = {
            role: _flat(FRAME, name, _arrow(part[label_of[name]])) for role, name in layout.columns.items()
        }
        yield Records(layout, pa.table(columns))


def _arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a pandas column of mixed objects, such as 7 beside "007"
        return pa.array(
            column.astype(object).map(str, na_action="ignore"), pa.large_string(), from_pandas=True
        )


def _flat(name: str, label: str, column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column as numbers, times or text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return column
    try:
        return column.cast(pa.timestamp("s") if pa.types.is_date(kind) else pa.large_string())
    except pa.ArrowException:
        raise UserError(f"{name} holds {kind} in its column {label!r}, not text or numbers") from None
