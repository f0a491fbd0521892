"""Cells, whatever type their file gave them, as ids and numbers."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError

LONGEST_ID = 1024  # characters
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without the space around it. A missing value is empty."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        with suppress(pa.ArrowInvalid):  # pandas makes floats of whole numbers that have a gap among them
            column = column.cast(pa.int64())
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return text.fill_null("") if text.null_count else text


def as_role(column: pa.ChunkedArray, role: str) -> pa.ChunkedArray:
    """A review's text, or the ids of a user or an item."""
    if role != "text" and pa.types.is_floating(column.type):
        exact = 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        if (pc.max(pc.abs(column.cast(pa.float64()))).as_py() or 0) > exact:
            raise UserError(
                f"the {role} ids are floats too large to have kept their digits; read them as text"
            )
    return as_text(column)


def join_texts(table: pa.Table) -> pa.Table:
    """A review's several columns of text as one, with a line for each that is filled."""
    if not (more := [role for role in table.column_names if role.startswith("text ")]):
        return table
    text = as_text(table["text"])
    for role in more:
        text = as_text(pc.binary_join_element_wise(text, as_text(table[role]), pa.scalar("\n", text.type)))
    return table.drop_columns(["text", *more]).append_column("text", text)


def spelled_out(value: Any) -> str:
    """A cell that may be a list or an object, as text."""
    if isinstance(value, dict):
        value = [f"{key}: {text}" for key, inner in value.items() if (text := spelled_out(inner))]
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(spelled_out, value)))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).strip()


def as_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Floats, with null for whatever is not a number. A comma is a decimal mark."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        text = pc.replace_substring(as_text(column), ",", ".")
        column = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
    numbers = column.cast(pa.float64(), safe=False)
    return pc.if_else(pc.is_finite(numbers), numbers, None)
