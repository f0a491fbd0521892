"""Sources that are tables already: Parquet and Arrow files, and data frames from pandas, Polars or Arrow."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from transnets import storage
from transnets.errors import UserError
from transnets.reading.layouts import CATALOGUE, Layout, Records, find_layout
from transnets.reading.lines import MOST_FILLER, UNDECODED
from transnets.reading.settings import SourceSettings, check_settings
from transnets.reading.sources import SourceFile
from transnets.reading.values import completed, spelled_out

FRAME = "the data frame"  # its name in messages
ROWS = 2048  # at a time: small enough that long reviews fit in memory
ROWS_A_BYTE = 10  # the most in a Parquet file of reviews; only filler packs so well


@dataclass(frozen=True)
class StoredFrame(SourceFile):
    """A stretch of a data frame, put where other processes can read it. Its `url` is only a name."""

    layout: Layout
    parts: tuple[str, ...]  # from `write_part`


@dataclass(frozen=True)
class RowGroups(SourceFile):
    """A stretch of a Parquet file."""

    groups: tuple[int, ...]


def write_part(url: str, table: pa.Table) -> int:
    """Returns the bytes stored."""
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with storage.writing(url) as file:
        with pa.ipc.new_stream(file, table.schema, options=options) as writer:
            writer.write_table(table, ROWS)
        return file.tell()


def read_stored(frame: StoredFrame) -> Iterator[Records]:
    done = 0
    for url in frame.parts:
        with storage.reading(url) as stored:
            for batch in pa.ipc.open_stream(stored, options=pa.ipc.IpcReadOptions(use_threads=False)):
                yield Records(frame.layout, pa.table(batch), position=done + stored.tell())
            done += stored.tell()


def read_parquet(
    name: str, stored: IO[bytes], settings: SourceSettings, needs: Sequence[str], groups: Sequence[int] | None
) -> Iterator[Records]:
    size, done = stored.seek(0, 2), 0
    with _parquet(name, stored) as file:
        layout = _arrow_layout(name, file.schema_arrow, settings, needs)
        if "text" in needs and file.metadata.num_rows > MOST_FILLER + ROWS_A_BYTE * size:
            raise UserError(
                f"{name} has {file.metadata.num_rows:,} rows in {size:,} bytes, which is past the limit of "
                f"{ROWS_A_BYTE} to a byte: remove the empty and repeated ones"
            )
        rows = ROWS if "text" in needs else 64 * ROWS
        for batch in file.iter_batches(rows, groups, sorted(set(layout.stored.values())), use_threads=False):
            done += batch.num_rows
            yield Records(layout, _roles(name, batch, layout), position=size * done // file.metadata.num_rows)


def read_arrow(
    name: str, stream: IO[bytes], settings: SourceSettings, needs: Sequence[str]
) -> Iterator[Records]:
    """Arrow's stream format, or its file format, Feather, for which `stream` must be able to seek."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    try:
        if stream.seekable():
            reader = pa.ipc.open_file(stream, options=options)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(stream, options=options)
        layout = _arrow_layout(name, reader.schema, settings, needs)
        for batch in batches:
            for start in range(0, len(batch), ROWS):
                yield Records(layout, _roles(name, batch[start : start + ROWS], layout))
    except pa.ArrowException as error:
        raise UserError(f"{name} is cut short or not Arrow: {' '.join(str(error).split())}") from None


def _arrow_layout(name: str, schema: pa.Schema, settings: SourceSettings, needs: Sequence[str]) -> Layout:
    names = schema.names if needs == CATALOGUE else _unnested(schema.empty_table()).column_names
    return find_layout(name, names, settings, needs)


def _unnested(table: pa.Table) -> pa.Table:
    """A field inside a column becomes the column `outer.inner`."""
    return _unnested(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _roles(name: str, batch: pa.RecordBatch, layout: Layout) -> pa.Table:
    whole = CATALOGUE[0] in layout.columns
    table = pa.table(batch) if whole else _unnested(pa.table(batch))
    return pa.table({role: _flat(name, label, table[label], whole) for role, label in layout.stored.items()})


def split_parquet(source: SourceFile, rows: int) -> Iterator[RowGroups]:
    """Stretches of whole row groups. Each but the last has at least so many rows."""
    with storage.reading(source.url, ahead=False) as stored, _parquet(source.url, stored) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    first = held = 0
    for end, size in enumerate(sizes, 1):
        if (held := held + size) >= rows or end == len(sizes):
            yield RowGroups(source.url, source.size, source.stamp, tuple(range(first, end)))
            first, held = end, 0


@contextmanager
def _parquet(name: str, stored: IO[bytes]) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        yield pyarrow.parquet.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name} is cut short or not Parquet: {' '.join(str(error).split())}") from None


def read_frame(frame: Any, settings: SourceSettings, needs: Sequence[str]) -> Iterator[Records]:
    layout = frame_layout(column_labels(frame), settings, needs)
    tables = role_columns(frame, layout, ROWS if "text" in needs else 64 * ROWS)
    yield from completed(Records(layout, table) for table in tables)


def column_labels(frame: Any) -> list[Any]:
    attribute = "column_names" if isinstance(frame, pa.Table | pa.RecordBatch) else "columns"
    if not (isinstance(frame, Sized) and hasattr(frame, attribute)):
        raise UserError(f"expected a pandas, Polars or Arrow table, not {type(frame).__name__}")
    return list(getattr(frame, attribute))


def frame_layout(labels: Sequence[Any], settings: SourceSettings, needs: Sequence[str]) -> Layout:
    check_settings(settings)
    return find_layout(FRAME, [str(label) for label in labels], settings, needs)


def role_columns(frame: Any, layout: Layout, rows: int) -> Iterator[pa.Table]:
    """So many rows at a time. Only the columns in use are converted, so the others may hold anything."""
    label_of = {str(label): label for label in column_labels(frame)}
    for start in range(0, len(frame), rows):
        part = getattr(frame, "iloc", frame)[start : start + rows]
        absent = pa.nulls(len(part))  # a block of a Ray Dataset lacks a field that none of its rows has
        yield pa.table(
            {
                role: _flat(FRAME, name, _arrow(part[label_of[name]]) if name in label_of else absent)
                for role, name in layout.columns.items()
            }
        )


def column_of(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """A list, an array or a data frame's column as numbers, times or text."""
    if not isinstance(values, Sized) or isinstance(values, Mapping | bytes):
        raise UserError(
            f"expected {name} as text, or as a list or a column of them, not {type(values).__name__}"
        )
    return _flat("the argument", name, _arrow(values))


def _arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError, UnicodeEncodeError:
        # Mixed objects, such as 7 beside "007", or half an emoji in a text.
        gaps = column.isna() if hasattr(column, "isna") else [cell is None for cell in column]
        cells = zip(column, gaps, strict=True)
        texts = [None if missing else UNDECODED.sub("\ufffd", str(cell)) for cell, missing in cells]
        return pa.array(texts, pa.large_string())


def _flat(
    name: str, label: str, column: pa.Array | pa.ChunkedArray, whole: bool = False
) -> pa.Array | pa.ChunkedArray:
    """The column as numbers, times or text. Taken `whole`, it may hold lists and objects too."""
    if whole and pa.types.is_nested(column.type):
        return pa.array(map(spelled_out, column.to_pylist()), pa.large_string())
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if kind == pa.uuid():
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.large_string())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return column
    try:
        return column.cast(pa.timestamp("s") if pa.types.is_date(kind) else pa.large_string())
    except pa.ArrowException:
        raise UserError(f"{name} holds {kind} in its column {label!r}, not text or numbers") from None
