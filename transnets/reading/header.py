"""What the start of a CSV or TSV file says: its columns, and how its cells are parted and quoted."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from transnets.reading import engine
from transnets.reading.layouts import CATALOGUE, PLAIN, Layout, UnknownLayout, find_layout
from transnets.reading.lines import BLOCK, UNDECODED
from transnets.reading.settings import ColumnSettings, SourceSettings

HEADERLESS = re.compile(r"([^\t]*\t){2}-?[\d.]+\t[^\t]*")  # the TransNets authors': user, item, rating, text
MOVIELENS = re.compile(r"(?:\w+(\t|::)){2}[\d.]+\1\d{9,10}")  # user, item, rating, Unix time
TITLE_LINES = 50  # the most that may lie above the header
SNIFFED_LINE = 1 << 14  # characters; DuckDB takes seconds over a whole line of megabytes


@dataclass(frozen=True)
class Header:
    columns: list[str]
    layout: Layout
    separator: str
    quoted: bool
    lines: int  # lines above the first record, a title's included


def cell_reader(lines: Iterable[str], separator: str, quoted: bool, strict: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def read_header(name: str, sample: str, settings: SourceSettings, needs: Sequence[str]) -> Header:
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
    reader = cell_reader(io.StringIO("\n".join(lines[start:])[:BLOCK]), separator, quoted, strict=False)
    columns = next(reader)
    try:
        layout = find_layout(name, columns, settings, needs)
    except UnknownLayout as error:
        if "\0" in lines[start] or UNDECODED.search(lines[start]):
            raise UnknownLayout(
                f"{name} does not start with {settings.encoding} text: name its encoding with --data.encoding"
            ) from None
        if len(columns) == 1:
            raise UnknownLayout(f"{error}; if that is several columns, give --data.separator") from None
        raise
    # In a layout that has no quoting, a cell may be in quotes by chance, and a lone quote may come after the
    # sample. Only a copy that was saved again has doubled quotes, or quotes in its header.
    published = layout.unquoted and separator == "\t" and '""' not in sample and '"' not in lines[start]
    if published and settings.quoted is None and len(sample) > BLOCK:
        quoted = False
    return Header(columns, layout, separator, quoted, start + reader.line_num)


def _header_line(name: str, lines: list[str], settings: SourceSettings, needs: Sequence[str]) -> int:
    """The first line that names the columns in need; failing that, the first with enough cells for them."""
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
    with tempfile.TemporaryDirectory() as folder, engine.connect() as database:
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
