"""Cells, whatever type their file gave them, as ids, texts and ratings."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError
from transnets.reading.layouts import Records

LONGEST_ID = 1024  # characters
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
FLOAT_ID = r"^(-?\d+)\.0$"
SCORE = re.compile(  # 4 stars, 4/5, rated 4.0 out of 5 stars
    r"(?:rated |rating:? )?(\d+(?:[.,]\d+)?)[ -]?(?:stars?|★|⭐)?"
    r"(?: ?(?:/|out of|of|von|sur|de|su) ?(\d+)(?:[.,]0)?(?: ?[^\W\d]+)?)?"
)
THUMBS = dict.fromkeys(("true", "yes", "recommended", "thumbs up", "like", "👍"), 1.0) | dict.fromkeys(
    ("false", "no", "not recommended", "thumbs down", "dislike", "👎"), 0.0
)


def completed(records: Iterable[Records]) -> Iterator[Records]:
    """With the columns that folders' names give, and without the `.0` that pandas adds to a column of ids.

    The first stretch of a table that has any ids shows whether all of them are so written.
    """
    layout = None
    floats: dict[str, bool] = {}
    for part in records:
        if part.layout is not layout:
            layout, floats = part.layout, {}
        table = part.table
        for role, value in layout.given.items():
            table = table.append_column(role, pa.repeat(value, len(table)))
        for place, role in enumerate(table.column_names):
            if role in ("user", "item", "item_id") and is_text(table[role]) and floats.get(role, True):
                first = "".join(as_text(table[role][:1]).to_pylist())
                if role not in floats and first and not first.endswith(".0"):  # so the rest need no look
                    floats[role] = False
                    continue
                ids = as_text(table[role])
                if role not in floats and len(filled := ids.filter(pc.not_equal(ids, ""))):
                    floats[role] = pc.all(pc.match_substring_regex(filled, FLOAT_ID)).as_py()
                if floats.get(role):
                    table = table.set_column(place, role, pc.replace_substring_regex(ids, FLOAT_ID, r"\1"))
        yield replace(part, table=table)


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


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


def as_ratings(name: str, column: pa.ChunkedArray, scale: tuple[float, float] | None) -> pa.ChunkedArray:
    """Numbers, however they are spelled, with null for what is no rating. `name` is the file's."""
    numbers = as_numbers(column)
    if not (numbers.null_count and is_text(column)):
        return numbers
    text = pc.utf8_lower(as_text(column))
    ratings, tops = {}, {scale[1]: f"the scale ends at {scale[1]:g}"} if scale else {}
    for cell in text.filter(numbers.is_null()).unique().to_pylist():
        if score := SCORE.fullmatch(unicodedata.normalize("NFKC", cell)):
            ratings[cell] = float(score[1].replace(",", "."))
            if score[2] and len(tops := {float(score[2]): f"one is {cell[:40]!r}"} | tops) > 1:
                raise UserError(f"{name} has ratings on two scales: {', and '.join(tops.values())}")
        elif re.fullmatch("([★⭐]\ufe0f?)+☆*", cell):
            ratings[cell] = len(re.findall("[★⭐]", cell))
    if {*ratings.values(), *numbers.unique().to_pylist(), *(scale or ())} <= {0, 1, None}:
        ratings |= THUMBS  # among stars, a thumb up must not pass for one star
    places = pc.index_in(text, pa.array(ratings, text.type))
    return pc.coalesce(numbers, pa.chunked_array([list(ratings.values())], pa.float64()).take(places))
