"""What a model is asked about: pairs, users, items or texts. Every row is kept, in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from transnets.errors import UserError
from transnets.reading.layouts import NEW_REVIEW, PLAIN, Records, UnknownLayout
from transnets.reading.records import read_records
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile
from transnets.reading.tables import read_frame
from transnets.reading.values import as_role, join_texts


def read_questions(
    files: Sequence[SourceFile], settings: SourceSettings, needs: Sequence[str]
) -> Iterator[pa.Table]:
    """One table or more, with the plain layout's name for each role in `needs`. A missing value is empty.

    A broken line always stops the read, as skipping it would shift the answers against the input.
    """
    strict = replace(settings, skip_bad_lines=False)
    return _tables((part for file in files for part in read_records(file, strict, needs)), needs)


def frame_questions(frame: Any, settings: SourceSettings, needs: Sequence[str]) -> pa.Table:
    """The same from a pandas, Polars or Arrow table."""
    try:
        return pa.concat_tables(_tables(read_frame(frame, settings, needs), needs))
    except UnknownLayout:
        names = " and ".join(PLAIN.columns[role] for role in needs)
        raise UserError(f"the data frame needs the column{'s' * (len(needs) > 1)} {names}") from None


def _tables(records: Iterable[Records], needs: Sequence[str]) -> Iterator[pa.Table]:
    """Texts come with their users and items, if the first of them have any."""
    roles: list[str] = []
    for table in (join_texts(part.table) for part in records if len(part.table)):
        roles = roles or [role for role in NEW_REVIEW if role in table.column_names]
        columns = (table[role] if role in table.column_names else pa.nulls(len(table)) for role in roles)
        yield pa.table(
            {PLAIN.columns[role]: as_role(column, role) for role, column in zip(roles, columns, strict=True)}
        )
    if not roles:
        yield pa.schema({PLAIN.columns[role]: pa.large_string() for role in needs}).empty_table()
