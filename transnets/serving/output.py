"""A stream of answers, written to a file or laid out for a terminal. Users' text stays text in both."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from transnets import storage
from transnets.errors import UserError, printable
from transnets.permissions import output_mode

# What a spreadsheet would run. Ids are joined on, so one that can call nothing, like Yelp's -x7_Q, is spared.
TEXT_FORMULA = r"^[=+\-@]"
ID_FORMULA = r"^(=|[+\-@][\w\-]*[^\w\-])"
ID_COLUMNS = {"user_id", "item_id", "author", "similar_to"}


def check_output(url: str, overwrite: bool, inputs: Sequence[str]) -> None:
    filesystem, path = storage.locate(url)
    if filesystem.isdir(path):
        raise UserError(f"--output {url} is a folder; give a file")
    if not url.lower().endswith((".csv", ".parquet")):
        raise UserError(f"--output {url} must end in .csv or .parquet")
    for source in inputs:
        if storage.within(url, source):
            raise UserError(
                f"--output {url} would replace what this command reads, {source}; give a new file"
            )
    if not overwrite and filesystem.exists(path):
        raise UserError(f"--output {url} exists already; give a new file, or add --overwrite")


def write_tables(tables: Iterable[pa.Table], url: str, sources: Sequence[str] = ()) -> tuple[int, int]:
    """Write one table or more, as CSV if `url` ends so and else as Parquet. Counts the rows, and the cold.

    The file is no more open than one that it replaces and, if it holds reviews, than their `sources`.
    """
    as_csv, rows, cold = url.lower().endswith(".csv"), 0, 0
    first = next(tables := iter(tables))
    mode = output_mode(url, sources if {"text", "review"} & {*first.column_names} else ())
    with storage.writing(url, mode) as file, _writer(file, first.schema, as_csv) as writer:
        for table in chain([first], tables):
            writer.write_table(_without_formulas(table) if as_csv else table)
            rows += len(table)
            cold += pc.sum(table["cold"], min_count=0).as_py() if "cold" in table.column_names else 0
    return rows, cold


def _writer(file: IO[bytes], schema: pa.Schema, as_csv: bool) -> Any:
    if as_csv:
        return csv.CSVWriter(file, schema, write_options=csv.WriteOptions(quoting_header="none"))
    return parquet.ParquetWriter(file, schema, use_dictionary=False)  # ids seldom repeat within a batch


def _without_formulas(table: pa.Table) -> pa.Table:
    from transnets.corpus.hashing import string_bytes  # imports Numba, which a refusal need not wait for

    for index, name in enumerate(table.column_names):
        if table[name].type in (pa.string(), pa.large_string()):
            pattern = ID_FORMULA if name in ID_COLUMNS else TEXT_FORMULA
            content, starts = string_bytes(table[name])
            if np.isin(content[starts[:-1][starts[:-1] < len(content)]], list(b"=+-@")).any():  # a quick look
                table = table.set_column(
                    index, name, pc.replace_substring_regex(table[name], pattern, r"'\0")
                )
    return table


def as_columns(tables: Iterable[pa.Table]) -> Iterator[str]:
    """Lines, under a header. The first table sets the columns' widths."""
    widths: list[int] = []
    for table in tables:
        rows = list(zip(*(map(_cell, column.to_pylist()) for column in table.columns), strict=True))
        if not widths:
            rows.insert(0, tuple(table.column_names))
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def as_explanations(tables: Iterable[pa.Table]) -> Iterator[str]:
    """Lines: a paragraph for each pair."""
    shown = False
    for row in (row for table in tables for row in table.to_pylist()):
        if row["rank"] == 1:
            pair = f"{_cell(row['user_id'])} on {_cell(row['item_id'])}"
            yield "\n" * shown + f"{pair}: predicted {row['prediction']:.2f}"
            if "real_text" in row:
                yield f"  really {_rated(row['real_rating'])}: {_cell(row['real_text'])}"
        yield f"  {row['rank']}. {_cell(row['author'])} {_rated(row['rating'])}: {_cell(row['text'])}"
        shown = True
    if not shown:
        yield "There is nothing to show: the model knows no other user's review of these items."


def _rated(rating: float | None) -> str:
    return "gave no rating" if rating is None else f"rated {rating:g}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else printable(value) if isinstance(value, str) else str(value).lower()
