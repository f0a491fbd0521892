"""CSV and TSV. DuckDB finds the separator, the quoting and any title; `csv` reads, as it knows its line."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from pathlib import Path

import duckdb
import pyarrow as pa

from transnets.reading import engine
from transnets.reading.layouts import PLAIN, Layout, Records, UnknownLayout, find_layout
from transnets.reading.lines import LONGEST_RECORD, TOO_LONG, UNDECODED, Lines
from transnets.reading.settings import ColumnSettings, SourceSettings


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quoted: bool = True
    title_rows: int = 0


def read_delimited(lines: Lines, blocks: Iterator[str], needs: Sequence[str]) -> Iterator[Records]:
    sample = next(blocks)
    dialect = _sniff(sample, lines.settings)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    reader = csv.reader(
        chain.from_iterable(map(io.StringIO, chain([sample], blocks))),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        header = next((row for i, row in enumerate(reader) if i >= dialect.title_rows and _filled(row)), [])
    except csv.Error:
        header = sample.split("\n")[0].split(dialect.separator)
    cells: list[str] = []
    try:
        layout = find_layout(lines.name, header, lines.settings, needs)
    except UnknownLayout:
        if not _is_headerless(header, dialect, lines.settings):
            raise
        cells, header = header, list(PLAIN.columns.values())
        layout = find_layout(lines.name, header, lines.settings, needs)
    pick = itemgetter(*(header.index(column) for column in layout.columns.values()))
    cells = list(pick(cells)) if cells else []
    width, careful = len(header), lines.settings.skip_bad_lines
    done, block_end = reader.line_num, lines.last  # `done` is the last line of the record before this one
    while True:
        try:
            for row in reader:
                if len(row) == width and row[0] and not careful:
                    cells += pick(row)
                elif fault := _fault(row, header):
                    lines.reject(done + 1, fault, reader.line_num - done)
                elif _filled(row):
                    cells += pick(row)
                done = reader.line_num
                if done > block_end:
                    yield _records(layout, cells, lines)
                    cells, block_end = [], lines.last
            break
        except csv.Error as error:
            quoting = (
                "has a quote that is not closed where its cell ends (--data.quoted false reads it as text)"
            )
            lines.reject(done + 1, TOO_LONG if "limit" in str(error) else quoting, reader.line_num - done)
            done = reader.line_num
    yield _records(layout, cells, lines)


def _sniff(sample: str, settings: SourceSettings) -> Dialect:
    separator = "\t" if settings.separator == "tab" else settings.separator
    options = "all_varchar = true, comment = '', ignore_errors = true" + (", delim = $2" if separator else "")
    with tempfile.TemporaryDirectory() as folder, engine.connect() as database:
        path = Path(folder, "sample.csv")
        path.write_bytes(sample.encode(errors="replace"))
        try:
            [(separator, quote, title_rows)] = database.execute(
                f"SELECT Delimiter, Quote, SkipRows FROM sniff_csv($1, {options})",
                [str(path), separator] if separator else [str(path)],
            ).fetchall()
        except duckdb.Error:
            quote, title_rows = '"', 0
    quoted = (separator != "\t" or quote == '"') if settings.quoted is None else settings.quoted
    return Dialect(separator or ",", quoted, title_rows)


def _is_headerless(row: list[str], dialect: Dialect, settings: SourceSettings) -> bool:
    """Whether `row` opens a file as the TransNets authors wrote them: user, item, rating and text."""
    plain = dialect.separator == "\t" and not dialect.title_rows and settings.columns == ColumnSettings()
    return plain and len(row) == 4 and re.fullmatch(r"-?\d+([.,]\d+)?", row[2].strip()) is not None


def _filled(cells: Sequence[str]) -> bool:
    return bool("".join(cells).strip())


def _fault(row: list[str], header: list[str]) -> str | None:
    """What is wrong with a row. Empty cells at the end of a row or of the header are not."""
    if _filled(row) and (_filled(header[len(row) :]) or _filled(row[len(header) :])):
        return f"has {len(row)} cells, not {len(header)}"
    return "is not text" if not all(map(str.isascii, row)) and UNDECODED.search("".join(row)) else None


def _records(layout: Layout, cells: list[str], lines: Lines) -> Records:
    step = len(layout.columns)
    columns = {role: pa.array(cells[i::step], pa.string()) for i, role in enumerate(layout.columns)}
    return Records(layout, pa.table(columns), lines.take_bad(), lines.stored.tell())
