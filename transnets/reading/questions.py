"""What a model is asked about: pairs, users, items or texts. Every row is kept, in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from transnets.reading.layouts import PAIR, PLAIN, Records
from transnets.reading.records import read_records
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile
from transnets.reading.tables import read_frame
from transnets.reading.values import as_text


def read_questions(
    files: Sequence[SourceFile], settings: SourceSettings, needs: Sequence[str]
) -> Iterator[pa.Table]:
    """One table or more, with the plain layout's name for each role in `needs`. A missing value is empty.

    A broken line always stops the read, as skipping it would shift the answers against the input.
    """
    strict = replace(settings, skip_bad_lines=False)
    return _tables((part for file in files for part in read_records(file, strict, needs)), needs)


def frame_pairs(frame: Any, settings: SourceSettings | None = None) -> pa.Table:
    """The pairs in a pandas, Polars or Arrow table, under the same rules as a file's."""
    return pa.concat_tables(_tables(read_frame(frame, settings or SourceSettings(), PAIR), PAIR))


def _tables(records: Iterable[Records], needs: Sequence[str]) -> Iterator[pa.Table]:
    schema, empty = pa.schema({PLAIN.columns[role]: pa.large_string() for role in needs}), True
    for part in records:
        if len(part.table):
            empty = False
            yield pa.table([as_text(part.table[role]) for role in needs], schema=schema)
    if empty:
        yield schema.empty_table()
