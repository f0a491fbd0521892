"""CSV and TSV, through Python's `csv`: it refuses a stray quote, and knows the line that it is on."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from transnets.reading.layouts import CATALOGUE, PLAIN, Layout, Records, UnknownLayout, find_layout
from transnets.reading.lines import BLOCK, LONGEST_RECORD, TOO_LONG, UNDECODED, Lines
from transnets.reading.settings import ColumnSettings, SourceSettings
from transnets.reading.times import connect
from transnets.reading.values import NUMBER

HEADERLESS = re.compile(r"([^\t]*\t){2}-?[\d.]+\t[^\t]*")  # the TransNets authors': user, item, rating, text
# User, item, rating, and a Unix time or an ISO date.
MOVIELENS = re.compile(r"(?:[^\t:]+(\t|::)){2}-?[\d.]+\1(\d{8,}(\.\d+)?|\d{4}-\d\d-\d\d[ T\d:.Z+-]*)")
TITLE_LINES = 50  # the most that may lie above the header
SNIFFED_LINE = 1 << 14  # characters; DuckDB takes seconds over a whole line of megabytes
STRAY_QUOTE = "has a quote that does not close at its cell's end (--data.quoted false reads quotes as text)"
SWALLOWS = (
    "opens a quote that closes only at line {}, and the lines between look like rows "
    "(if they are, say --data.quoted false; if they are one cell, --data.quoted true)"
)


@dataclass(frozen=True)
class Header:
    columns: list[str]
    layout: Layout
    separator: str
    quoted: bool
    lines: int  # lines above the first record, a title's included


def read_delimited(lines: Lines, blocks: Iterator[str], needs: Sequence[str]) -> Iterator[Records]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    sample = next(blocks)
    header = _read_header(lines.name, sample, lines.settings, needs)
    blocks = chain([sample], blocks)
    if header.quoted:
        blocks = _doubling_quotes(blocks, re.escape(header.separator))
    body = islice(chain.from_iterable(map(io.StringIO, blocks)), header.lines, None)
    reader = _cell_reader(body, header.separator, header.quoted)
    places = [header.columns.index(column) for column in header.layout.stored.values()]
    pick: Any = itemgetter(*places) if len(places) > 1 else lambda row: [row[at] for at in places]
    # A row of this width needs no closer look, unless undecoded bytes may have been let through.
    plain_width, first_name = -1 if lines.settings.skip_bad_lines else len(header.columns), header.columns[0]
    above = lines.first - 1 + header.lines  # the reader counts its lines from here
    done, block_end = 0, lines.last - above
    cells: list[str] = []
    row_like = None if lines.settings.quoted else _row_like(header)
    again = None if header.columns[0].isdigit() else header.columns  # in files that were joined end to end
    while True:
        try:
            for row in reader:
                start, done = done, reader.line_num
                if done - start == 1 and len(row) == plain_width and " " < row[0] != first_name:
                    cells += pick(row)
                elif done - start > 1 and row_like and _swallows(row, header, row_like):
                    lines.reject(above + start + 1, SWALLOWS.format(above + done), done - start)
                elif row != again and _filled(row):
                    if fault := _fault(row, header):
                        lines.reject(above + start + 1, fault, done - start)
                    else:
                        cells += pick(row)
                if done > block_end:
                    yield _records(header, cells, lines)
                    cells, block_end = [], lines.last - above
            break
        except csv.Error as error:
            fault = TOO_LONG if "limit" in str(error) else STRAY_QUOTE
            lines.reject(above + done + 1, fault, reader.line_num - done)
            done = reader.line_num
    yield _records(header, cells, lines)


def _doubling_quotes(blocks: Iterable[str], separator: str) -> Iterator[str]:
    """Spark writes a quote in a cell as \\", and not as "". `csv` would also drop every other backslash."""
    cell = re.compile(rf'(?<![^{separator}\n])"((?:[^"\\]++|\\.)*+)"(?![^{separator}\n])', re.DOTALL)
    doubled = re.compile(rf'[^\\{separator}\n]""|""[^{separator}\n]')
    escapes = False
    for block in blocks:
        if not escapes and '\\"' in block and not doubled.search(block):
            escapes = any('\\"' in text for text in cell.findall(block))
        if escapes:
            block = re.sub(r'(?<!\\)((?:\\\\)*+)(\\?)"', _unescaped, block)
        yield block


def _unescaped(quote: re.Match[str]) -> str:
    return quote[1][::2] + '"' * (1 + len(quote[2]))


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
    roles = header.layout.stored
    columns = {role: pa.array(cells[i :: len(roles)], pa.string()) for i, role in enumerate(roles)}
    return Records(header.layout, pa.table(columns), lines.take_bad())


def _cell_reader(lines: Iterable[str], separator: str, quoted: bool, strict: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def _read_header(name: str, sample: str, settings: SourceSettings, needs: Sequence[str]) -> Header:
    """`sample` is the file's first block, which is not blank."""
    lines = sample.split("\n")
    first = next(number for number, line in enumerate(lines) if line.strip())
    if settings.columns == ColumnSettings() and needs != CATALOGUE:
        if timed := MOVIELENS.fullmatch(lines[first]):
            columns = timed[1].join(["user_id", "item_id", "rating", "time"]).split(timed[1][0])
            return Header(columns, find_layout(name, columns, settings, needs), timed[1][0], False, first)
        if HEADERLESS.fullmatch(lines[first]):
            columns = list(PLAIN.columns.values())
            return Header(
                columns, find_layout(name, columns, settings, needs), "\t", bool(settings.quoted), first
            )
    start = _header_line(name, lines[: TITLE_LINES + 1], settings, needs)
    separator, has_quotes = _sniff("\n".join(line[:SNIFFED_LINE] for line in lines[start:]), settings)
    quoted = (separator != "\t" or has_quotes) if settings.quoted is None else settings.quoted
    reader = _cell_reader(io.StringIO("\n".join(lines[start:])[:BLOCK]), separator, quoted, strict=False)
    columns = next(reader)
    numbers = [str(number) for number in range(len(columns) + 1)]
    named_by_numbers = columns in (numbers[:-1], numbers[1:])
    if (
        needs != CATALOGUE
        and not named_by_numbers
        and {settings.columns.user, settings.columns.item} & {*numbers}
    ):
        return Header(numbers[1:], find_layout(name, numbers[1:], settings, needs), separator, quoted, start)
    try:
        layout = find_layout(name, columns, settings, needs)
    except UnknownLayout as error:
        if "\0" in lines[start] or UNDECODED.search(lines[start]):
            raise UnknownLayout(
                f"{name} does not start with {settings.encoding} text: name its encoding with --data.encoding"
            ) from None
        if len(columns) == 1:
            raise UnknownLayout(f"{error}; if that is several columns, give --data.separator") from None
        if needs != CATALOGUE and not named_by_numbers and any(re.match(NUMBER, cell) for cell in columns):
            raise UnknownLayout(
                f"{name} seems to have no header, as line {start + 1} is {lines[start][:80]!r}: add one, or "
                "give each column's number, as in --data.columns.user 1 --data.columns.item 2 "
                "--data.columns.rating 3"
            ) from None
        raise
    # In a layout that has no quoting, a cell may be in quotes by chance, and a lone quote may come after the
    # sample. Only a copy that was saved again has doubled quotes, or quotes in its header.
    published = layout.unquoted and separator == "\t" and '""' not in sample and '"' not in lines[start]
    if published and settings.quoted is None and len(sample) > BLOCK:
        quoted = False
    return Header(columns, layout, separator, quoted, start + reader.line_num)


def _header_line(name: str, lines: list[str], settings: SourceSettings, needs: Sequence[str]) -> int:
    """The first line that names the columns in need; failing that, the first with enough cells for them."""
    if (settings.columns.user or "").isdigit():  # the columns go by number
        return next(number for number, line in enumerate(lines) if line.strip())
    between = '[,;|\t"' + re.escape(_given_separator(settings) or "") + "]"
    cells = [[cell for cell in re.split(between, line[:SNIFFED_LINE]) if cell.strip()] for line in lines]
    for number, row in enumerate(cells):
        with suppress(UnknownLayout):
            find_layout(name, list(dict.fromkeys(row)), settings, needs)
            return number
    return max(range(len(cells)), key=lambda number: min(len(cells[number]), len(needs), 4))


def _given_separator(settings: SourceSettings) -> str | None:
    return "\t" if settings.separator == "tab" else settings.separator


def _sniff(sample: str, settings: SourceSettings) -> tuple[str, bool]:
    """The separator, and whether any cell is in double quotes."""
    given = _given_separator(settings)
    options = "all_varchar = true, comment = '', ignore_errors = true" + (", delim = $2" if given else "")
    with tempfile.TemporaryDirectory() as folder, connect() as database:
        path = Path(folder, "sample.csv")
        path.write_bytes(sample.encode(errors="replace"))
        try:
            [(separator, quote)] = database.execute(
                f"SELECT Delimiter, Quote FROM sniff_csv($1, {options})",
                [str(path), given] if given else [str(path)],
            ).fetchall()
        except duckdb.Error:  # reading it will name the line at fault
            return given or ",", True
    return separator, quote == '"'
