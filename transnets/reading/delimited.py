"""CSV and TSV, through Python's `csv`: it refuses a stray quote, and knows the line that it is on."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import pyarrow as pa

from transnets.reading.header import Header, cell_reader, read_header
from transnets.reading.layouts import Records
from transnets.reading.lines import LONGEST_RECORD, TOO_LONG, UNDECODED, Lines

STRAY_QUOTE = "has a quote that does not close at its cell's end (--data.quoted false reads quotes as text)"
SWALLOWS = (
    "opens a quote that closes only at line {}, and the lines between look like rows "
    "(if they are, say --data.quoted false; if they are one cell, --data.quoted true)"
)


def read_delimited(lines: Lines, blocks: Iterator[str], needs: Sequence[str]) -> Iterator[Records]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    sample = next(blocks)
    header = read_header(lines.name, sample, lines.settings, needs)
    body = islice(chain.from_iterable(map(io.StringIO, chain([sample], blocks))), header.lines, None)
    reader = cell_reader(body, header.separator, header.quoted)
    places = [header.columns.index(column) for column in header.layout.columns.values()]
    pick: Any = itemgetter(*places) if len(places) > 1 else lambda row: [row[places[0]]]
    width, may_hold_bytes = len(header.columns), lines.settings.skip_bad_lines
    above = lines.first - 1 + header.lines  # the reader counts its lines from here
    done, block_end = 0, lines.last - above
    cells: list[str] = []
    row_like = None if lines.settings.quoted else _row_like(header)
    while True:
        try:
            for row in reader:
                if reader.line_num - done > 1 and row_like and _swallows(row, header, row_like):
                    lines.reject(
                        above + done + 1, SWALLOWS.format(above + reader.line_num), reader.line_num - done
                    )
                elif len(row) == width and row[0] > " " and not may_hold_bytes:
                    cells += pick(row)
                elif _filled(row):
                    if fault := _fault(row, header):
                        lines.reject(above + done + 1, fault, reader.line_num - done)
                    else:
                        cells += pick(row)
                done = reader.line_num
                if done > block_end:
                    yield _records(header, cells, lines)
                    cells, block_end = [], lines.last - above
            break
        except csv.Error as error:
            fault = TOO_LONG if "limit" in str(error) else STRAY_QUOTE
            lines.reject(above + done + 1, fault, reader.line_num - done)
            done = reader.line_num
    yield _records(header, cells, lines)


def _row_like(header: Header) -> re.Pattern[str]:
    """A line with a row's cells, whose ids and rating do not look like the words after a comma."""
    separator = re.escape(header.separator)
    cell = rf"[^{separator}\n]*"
    shapes = {"user": rf"(?=\S){cell}", "item": rf"(?=\S){cell}", "rating": rf"(?: ?[-\d]{cell})?"}
    by_column = {column: shapes.get(role, cell) for role, column in header.layout.columns.items()}
    return re.compile(rf"\n{separator.join(by_column.get(name, cell) for name in header.columns)}(?=\n|\Z)")


def _swallows(row: list[str], header: Header, row_like: re.Pattern[str]) -> bool:
    """Whether a record of several lines may well be several rows between two stray quotes."""
    text = "\n" + header.separator.join(row)
    if (count := len(row_like.findall(text))) < 2:
        return False
    filled = sum(map(bool, text.split("\n")))
    return 2 * count >= filled if count > 3 else count == filled and "rating" in header.layout.columns


def _filled(cells: Sequence[str]) -> bool:
    return bool("".join(cells).strip())


def _fault(row: list[str], header: Header) -> str | None:
    """What is wrong with a row. Empty cells at the end of a row or of the header are not."""
    if _filled(header.columns[len(row) :]) or _filled(row[len(header.columns) :]):
        guessed_wrong = not header.quoted and any(cell.startswith('"') for cell in row)
        hint = " (if its cells are in quotes, say --data.quoted true)" if guessed_wrong else ""
        return f"has {len(row)} cells, not {len(header.columns)}{hint}"
    return "is not text" if not all(map(str.isascii, row)) and UNDECODED.search("".join(row)) else None


def _records(header: Header, cells: list[str], lines: Lines) -> Records:
    roles = header.layout.columns
    columns = {role: pa.array(cells[i :: len(roles)], pa.string()) for i, role in enumerate(roles)}
    return Records(header.layout, pa.table(columns), lines.take_bad(), lines.stored.tell())
