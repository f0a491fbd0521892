"""What a model is asked about: pairs, users, items or texts. Every row is kept, in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from transnets.errors import UserError
from transnets.reading.layouts import PLAIN, Records, UnknownLayout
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


def frame_questions(frame: Any, needs: Sequence[str]) -> pa.Table:
    """The same from a pandas, Polars or Arrow table."""
    try:
        return pa.concat_tables(_tables(read_frame(frame, SourceSettings(), needs), needs))
    except UnknownLayout:
        names = " and ".join(PLAIN.columns[role] for role in needs)
        raise UserError(f"the data frame needs the column{'s' * (len(needs) > 1)} {names}") from None


def _tables(records: Iterable[Records], needs: Sequence[str]) -> Iterator[pa.Table]:
    schema, empty = pa.schema({PLAIN.columns[role]: pa.large_string() for role in needs}), True
    for part in records:
        if len(part.table):
            empty = False
            yield pa.table([as_text(part.table[role]) for role in needs], schema=schema)
    if empty:
        yield schema.empty_table()
