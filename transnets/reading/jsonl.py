"""JSON Lines. Arrow parses each block; a block that it refuses is read line by line, to find the fault."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.json

from transnets.errors import UserError
from transnets.reading.layouts import CATALOGUE, Layout, Records, find_layout
from transnets.reading.lines import UNDECODED, Lines
from transnets.reading.values import spelled_out

SAMPLE = 200  # records whose fields decide the layout
PYTHON_DICT = re.compile(r"\s*\{u?'")  # Amazon's files of 2014, and Steam's, are printed dictionaries


class _Integer(str):
    """A JSON number, as it was typed."""


class _Decimal(str):
    """A JSON number with a fraction or an exponent, as it was typed."""


DECODER = json.JSONDecoder(parse_int=_Integer, parse_float=_Decimal, parse_constant=lambda _: None)


def read_json_lines(lines: Lines, blocks: Iterator[str], needs: Sequence[str]) -> Iterator[Records]:
    layout, whole = None, needs == CATALOGUE
    for block in blocks:
        if layout is None or whole:  # a catalogue's rarer fields may first appear anywhere
            if not (sample := _sample(block, None if whole else SAMPLE)):
                _parse_lines(lines, block, [])  # names the first fault, or counts them all
                continue
            header = list(dict.fromkeys(field for record in sample for field in record))
            layout = find_layout(lines.name, header, lines.settings, needs)
            schema = _schema(layout, sample)
        table = None if whole else _parse_block(block, lines.last - lines.first + 1, schema)
        if table is None:
            table = _parse_lines(lines, block, schema.names, whole)
        table = table.select(list(layout.columns.values())).rename_columns(list(layout.columns))
        yield Records(layout, table, lines.take_bad(), lines.stored.tell())
    if layout is None and lines.take_bad():
        raise UserError(f"{lines.name} is not JSON Lines: none of its lines is a JSON object")


def _decode(line: str) -> dict[str, Any]:
    """The object on a line. A ValueError says what the line is instead."""
    if not line.isascii() and UNDECODED.search(line):
        raise ValueError("is not text")
    try:
        record = DECODER.decode(line)
    except json.JSONDecodeError as error:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if PYTHON_DICT.match(line) and isinstance(record := ast.literal_eval(line.strip()), dict):
                return {str(field): value for field, value in record.items()}
        raise ValueError(
            f"is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("is not a JSON object")
    return record


def _sample(block: str, count: int | None) -> list[dict[str, Any]]:
    sample = []
    for line in block.split("\n"):
        with suppress(ValueError):
            sample.append(_decode(line))
        if len(sample) == count:
            break
    return sample


def _schema(layout: Layout, sample: list[dict[str, Any]]) -> pa.Schema:
    """The types that the fields in use are likely to keep. A wrong guess costs speed and nothing else."""
    types = {}
    for role, field in reversed(layout.columns.items()):
        seen = {type(record.get(field)) for record in sample}
        if str in seen or not seen & {_Integer, _Decimal}:
            types[field] = pa.string()
        else:  # as a float, the id 1e3 would not stay as typed
            types[field] = pa.float64() if role in ("rating", "time") else pa.int64()
    return pa.schema(types)


def _parse_block(block: str, count: int, schema: pa.Schema) -> pa.Table | None:
    """The fields in `schema`, or None unless each of the block's `count` lines is an object that fits it."""
    if not block.startswith("{"):
        return None
    try:
        content = block.encode()
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except (pa.ArrowInvalid, UnicodeEncodeError):
        return None
    return table if table.num_rows == count else None


def _parse_lines(lines: Lines, block: str, fields: Sequence[str], whole: bool = False) -> pa.Table:
    rows = []
    for number, line in enumerate(block.split("\n"), lines.first):
        if line.strip():
            try:
                record = _decode(line.removeprefix("\ufeff"))
                if whole:
                    record = {field: spelled_out(value) for field, value in record.items()}
                rows.append([_as_text(field, record.get(field)) for field in fields])
            except ValueError as fault:
                lines.reject(number, str(fault))
    return pa.table(
        {field: pa.array([row[i] for row in rows], pa.string()) for i, field in enumerate(fields)}
    )


def _as_text(field: str, value: Any) -> str | None:
    if isinstance(value, dict | list):
        raise ValueError(f"has a list or an object as its {field!r}")
    if value is None:
        return None
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    # An escape such as \ud83d, half an emoji, is valid JSON and has no UTF-8 form.
    return text if text.isascii() else UNDECODED.sub("\ufffd", text)
