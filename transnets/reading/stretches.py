"""A large file of JSON Lines, unpacked by one task and cut at line ends, so that many can parse it.

CSV is not cut: a quoted cell may hold line ends, and only a parser that has read all before can tell.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import IO

import numpy as np
import pyarrow as pa

from transnets import storage
from transnets.errors import UserError
from transnets.reading.jsonl import read_json
from transnets.reading.layouts import REVIEW, Records
from transnets.reading.lines import BLOCK, LONGEST_RECORD, Lines
from transnets.reading.records import unpacked
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile
from transnets.reading.times import TimeReader
from transnets.reading.values import completed

STRETCH_BLOCKS = 64
SHORTEST_ROW = 16  # bytes; a block of shorter lines is filler


class LateColumn(UserError):
    """A stretch cannot tell how such a column is to be read, so its file must be read whole."""


@dataclass(frozen=True)
class Stretch(SourceFile):
    """Whole lines of the file at `url`. Its `size` is its share of the file's."""

    stored: str
    start: str  # where the file's first stretch is stored
    lines_before: int


def cut(file: SourceFile, settings: SourceSettings, folder: str) -> Iterator[SourceFile]:
    """The file's stretches as they are stored.

    If it must after all be read from end to end, the last is the file itself, and the others are void.
    So it is with any fault, for which that read finds the line.
    """
    with suppress(UserError), unpacked(file.url) as (stream, packed):
        head, lines, done = stream.peek(), 0, 0
        is_json = head.removeprefix(b"\xef\xbb\xbf").startswith(b"{") and b"\0" not in head
        for number in count() if is_json else ():
            if not stream.peek():
                return
            with storage.writing(stored := f"{folder}/{number}.lz4") as output:
                ends = sum(_copy_lines(stream, output) for _ in range(STRETCH_BLOCKS))
            stretch = Stretch(file.url, packed.tell() - done, file.stamp, stored, f"{folder}/0.lz4", lines)
            if not (number or _shows_all(stretch, settings)):
                break
            yield stretch
            lines, done = lines + ends, done + stretch.size
    yield file


def _copy_lines(stream: IO[bytes], output: IO[bytes]) -> int:
    """Store a block of whole lines, and return how many end in it."""
    content = stream.read(BLOCK) + stream.readline(LONGEST_RECORD)
    ends = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    if b"\r" in content:
        ends += content.count(b"\r") - content.count(b"\r\n")
    if len(content) == BLOCK + LONGEST_RECORD or ends > BLOCK // SHORTEST_ROW:
        raise UserError("its lines are too long or too short for rows")
    output.write(pa.compress(content, "lz4") if content else b"")
    return int(ends)


def _shows_all(first: Stretch, settings: SourceSettings) -> bool:
    """Whether the file's start shows how all of it is to be read. A later line may decide a date's order."""
    with _lines(first, first.start, settings) as lines:
        block = next(iter(lines))
        if lines.is_document:
            return False
        [start] = completed(read_json(lines, iter([block]), REVIEW))
    times = TimeReader(first.url, start.layout, settings.date_format)
    timed = times.read(start.table)[0].null_count < len(start.table)
    return len(start.table) > 0 and not times.is_unsure and (timed or "time" not in start.table.column_names)


def read_stretch(stretch: Stretch, settings: SourceSettings) -> Iterator[Records]:
    """The first records are those of the file's start, which decide how the stretch's own are read."""
    with (
        _lines(stretch, stretch.start, settings) as start,
        _lines(stretch, stretch.stored, settings) as lines,
    ):
        lines.last = lines.rows = stretch.lines_before
        layout = None
        for records in completed(read_json(lines, chain([next(iter(start))], lines), REVIEW)):
            if records.layout is not (layout := layout or records.layout):
                raise LateColumn(f"{stretch.url} has a column that its start lacks")
            lines.rows += len(records.table)
            yield records


@contextmanager
def _lines(stretch: Stretch, url: str, settings: SourceSettings) -> Iterator[Lines]:
    with storage.reading(url, ahead=url == stretch.stored) as stored:
        yield Lines(stretch.url, io.BufferedReader(pa.CompressedInputStream(stored, "lz4")), settings)
