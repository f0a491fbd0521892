"""Rows parked in storage in the order of their users' hashes, so that any range of users is one read a file.

This is the only shuffle in preparation. Afterwards one task sees all of a user's reviews, wherever in the
source they stood.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets import storage
from transnets.corpus.hashing import hash_strings
from transnets.reading.reviews import read_reviews
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile

GROUP_BYTES = 16 << 20  # small source files share a task up to this size
SPILL_BYTES = 96 << 20  # what a reader holds before it writes a file
MISRATED = 255  # a row that is dropped, and is staged only for its user and its item
BLOCK_ROWS = 128  # the unit of compression, and so the least that can be read

SCHEMA = pa.schema(
    {
        "user_id": pa.large_string(),
        "item_id": pa.large_string(),
        "rating": pa.float32(),
        "time": pa.int64(),
        "text": pa.large_string(),
        "origin": pa.uint8(),  # the Split whose files held the row, or MISRATED
        "user_hash": pa.uint64(),
        "serial": pa.int64(),  # names a row between passes; unlike the rest, it depends on the files' order
    }
)


class Task(NamedTuple):
    number: int
    origin: int  # a Split
    files: list[SourceFile]


class Spill(NamedTuple):
    """A staged file: an Arrow stream of compressed blocks."""

    url: str
    rows: int
    size: int  # bytes in memory
    lowest: np.ndarray  # each block's first user hash
    highest: np.ndarray  # and its last
    offsets: np.ndarray  # where each block starts in the file, and where the last one ends


@dataclass
class Reading:
    """What a reader has done since its last report."""

    progress: int = 0  # stored bytes
    rows: int = 0
    untimed: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    spills: list[Spill] = field(default_factory=list)


class UserRange(NamedTuple):
    """The users with hashes from `lowest` to `highest`, and the bytes that hold their rows."""

    lowest: int
    highest: int
    pieces: list[tuple[str, int, int]]

    def read(self, serials: np.ndarray | None = None) -> pa.Table:
        """Every row of these users, or just the given rows, in the given order."""
        wanted = None if serials is None else np.sort(serials)
        blocks = []
        for url, start, end in self.pieces:
            filesystem, path = storage.locate(url)
            stream = SCHEMA.serialize().to_pybytes() + filesystem.cat_file(path, start=start, end=end)
            table = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
            hashes = table["user_hash"].to_numpy()
            first = hashes.searchsorted(np.uint64(self.lowest))
            table = table[first : hashes.searchsorted(np.uint64(self.highest), "right")]
            if wanted is not None:
                found = table["serial"].to_numpy()
                table = table.filter(wanted.searchsorted(found) != wanted.searchsorted(found, "right"))
            blocks += table.to_batches()
        table = pa.Table.from_batches(blocks, SCHEMA).combine_chunks()
        return table if serials is None else table.take(pc.index_in(serials, table["serial"]))


def group_files(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    groups: list[list[SourceFile]] = []
    size = 0
    for file in files:
        if not groups or size + file.size > GROUP_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    return groups


def stage(settings: SourceSettings, folder: str, task: Task) -> Iterator[Reading]:
    """Read one group of files into spills, with a report for each spill."""
    number, origin, files = task
    report, tables, held, spills = Reading(), [], 0, 0
    for file in files:
        for batch in read_reviews(file, settings):
            report.progress += batch.progress
            report.rows += batch.rows
            report.untimed += batch.untimed
            report.dropped.update(batch.dropped)
            for table, mark in (batch.table, origin), (batch.misrated, MISRATED):
                tables.append(table.append_column("origin", pa.array(np.full(len(table), mark, np.uint8))))
                held += table.nbytes
            if held >= SPILL_BYTES:
                report.spills = _spill(tables, folder, number, spills)
                yield report
                report, tables, held, spills = Reading(), [], 0, spills + 1
    report.spills = _spill(tables, folder, number, spills)
    yield report


def _spill(tables: list[pa.Table], folder: str, task: int, number: int) -> list[Spill]:
    if not any(map(len, tables)):
        return []
    url = f"{folder}/rows-{task}-{number}.arrow"
    table = pa.concat_tables(tables).select(SCHEMA.names[:-2])
    serials = (task << 44) + (number << 24) + np.arange(len(table))  # SPILL_BYTES is far below 2**24 rows
    table = pa.table([*table.columns, hash_strings(table["user_id"]), serials], SCHEMA.names).cast(SCHEMA)
    table = table.sort_by("user_hash")
    offsets = [SCHEMA.serialize().size]
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with storage.writing(url) as file, pa.ipc.new_stream(file, SCHEMA, options=options) as writer:
        blocks = table.to_batches(BLOCK_ROWS)
        for block in blocks:
            writer.write_batch(block)
            offsets.append(file.tell())
    hashes, ends = table["user_hash"].to_numpy(), np.cumsum([0, *map(len, blocks)])
    return [Spill(url, len(table), table.nbytes, hashes[ends[:-1]], hashes[ends[1:] - 1], np.array(offsets))]


def user_range(spills: Sequence[Spill], lowest: int, highest: int) -> UserRange:
    pieces = []
    for spill in spills:
        first = spill.highest.searchsorted(np.uint64(lowest))
        end = spill.lowest.searchsorted(np.uint64(highest), "right")
        if first < end:
            pieces.append((spill.url, int(spill.offsets[first]), int(spill.offsets[end])))
    return UserRange(lowest, highest, pieces)
