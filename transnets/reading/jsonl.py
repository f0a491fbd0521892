"""JSON. Arrow parses each block of lines; a block that it refuses is read line by line, to find the fault."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.json

from transnets.errors import UserError
from transnets.reading.layouts import (
    CATALOGUE,
    LINKS,
    ROLES,
    Layout,
    Records,
    UnknownLayout,
    find_layout,
    plain,
)
from transnets.reading.lines import UNDECODED, Lines
from transnets.reading.values import spelled_out

SAMPLE = 200  # records whose values decide the types
DEPTH = 3  # of the objects inside a record whose fields can be named
LARGEST_VALUE = 128 << 20  # characters in one object, which is decoded whole
KEY = re.compile(r"""["']([^"'\n]{1,80})["'] ?:""")
GAP = re.compile(r"[\s,\[\]]*")  # around the objects of a document
PYTHON_DICT = re.compile(r"\s*\{u?'")  # Amazon's files of 2014, and Steam's, are printed dictionaries

type Unwrap = Callable[[dict[str, Any]], list[dict[str, Any]]]  # from an object to the rows that it holds


class _Integer(str):
    """A JSON number, as it was typed."""


class _Decimal(str):
    """A JSON number with a fraction or an exponent, as it was typed."""


DECODER = json.JSONDecoder(parse_int=_Integer, parse_float=_Decimal, parse_constant=lambda _: None)


def read_json(lines: Lines, blocks: Iterator[str], needs: Sequence[str]) -> Iterator[Records]:
    layout, whole, unwrap = None, needs == CATALOGUE, None
    header: dict[str, None] = {}
    keys: set[str] = set()
    for block in _as_lines(lines, blocks) if lines.is_document else blocks:
        # While any column is wanting, or in a catalogue, a field counts wherever it first appears.
        wanting = whole or (layout and "text" in needs and not {*ROLES} <= layout.columns.keys())
        if layout is None or (wanting and len(keys) < len(keys := keys | {*KEY.findall(block)})):
            if not (sample := _sample(block)):
                _parse_lines(lines, block, [])  # names the first fault, or counts them all
                continue
            unwrap = _find_rows(lines, sample, needs) if layout is None else unwrap
            sample = list(chain(*map(unwrap, sample))) if unwrap else sample
            header |= _fields(sample, depth=0 if whole else DEPTH)
            if layout != (found := find_layout(lines.name, list(header), lines.settings, needs)):
                layout = found
            schema = _schema(found, sample[:SAMPLE])
        assert layout
        flat = not (whole or unwrap or any("." in field for field in schema.names))
        if not flat or (table := _parse_block(block, schema)) is None:
            table = _parse_lines(lines, block, schema.names, whole, unwrap)
        table = table.select(list(layout.stored.values())).rename_columns(list(layout.stored))
        yield Records(layout, table, lines.take_bad())
    if layout is None and lines.take_bad():
        raise UserError(f"{lines.name} is not JSON Lines: none of its lines is a JSON object")


def _as_lines(lines: Lines, blocks: Iterator[str]) -> Iterator[str]:
    """The objects of an array, or those that follow one another, a line each."""
    text, tried, done, depth = "", 0, 0, 0
    for block in chain(blocks, [""]):
        text += block
        if block and len(text) < min(2 * tried, LARGEST_VALUE):
            continue
        values, end = [], 0
        while gap := GAP.match(text, end):
            depth, end = depth + gap[0].count("[") - gap[0].count("]"), gap.end()
            try:
                start, end = end, DECODER.raw_decode(text, end)[1]
            except ValueError, RecursionError:
                break
            values.append(text[start:end].replace("\n", " ") + "\n")
        text, tried = text[end:], len(text) - end
        if tried >= LARGEST_VALUE or (not block and (text or depth)):
            size = f", or is past the limit of {LARGEST_VALUE:,} characters for one object" * bool(block)
            raise UserError(
                f"{lines.name} is cut short or not valid JSON at record {done + len(values) + 1}{size}"
            )
        if values:
            lines.first, done = done + 1, done + len(values)
            yield "".join(values)


def _find_rows(lines: Lines, sample: list[dict[str, Any]], needs: Sequence[str]) -> Unwrap | None:
    """Where the objects keep their rows, or None if they are rows themselves."""

    def fits(unwrap: Unwrap) -> bool:
        rows = list(chain(*map(unwrap, sample)))
        try:
            layout = find_layout(lines.name, list(_fields(rows, DEPTH)), lines.settings, needs)
        except UnknownLayout:
            return False
        return not any(isinstance(rows[0].get(field), dict | list) for field in [*layout.stored.values()][:1])

    if fits(lambda record: [record]):
        return None
    lists = {
        key: partial(_listed_rows, key)
        for record in sample
        for key, value in record.items()
        # The videos of an Amazon product name their users too.
        if isinstance(value, list) and dict in map(type, value) and not LINKS.fullmatch(plain(key))
    }
    if len(fitting := [key for key in lists if fits(lists[key])]) > 1:
        raise UserError(f"{lines.name} has rows in both {fitting[0]!r} and {fitting[1]!r}: keep one list")
    if fitting or (lists and not fits(_table_rows)):  # where nothing fits, the error lists a row's fields
        return lists[(fitting or [*lists])[0]]
    return _table_rows


def _listed_rows(key: str, record: dict[str, Any]) -> list[dict[str, Any]]:
    """The objects in one of its lists, with those of its own fields that none of them has."""
    listed = record[key] if isinstance(record.get(key), list) else [record.get(key)]
    rows = [row if isinstance(row, dict) else {} for row in listed]
    own = record.keys() - {key, *chain(*rows)}
    shared = {
        name: value for name, value in record.items() if name in own and not isinstance(value, dict | list)
    }
    return [shared | row for row in rows]


def _table_rows(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows in a table as pandas writes one."""
    values = list(record.values())
    match record:
        case {"columns": list(names), "data": [list(), *_] as rows} if all(
            isinstance(row, list) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if {*map(type, values)} == {dict} and all(value.keys() == values[0].keys() for value in values):
        if all(map(str.isdigit, record)):
            return values
        values = [[value[key] for key in values[0]] for value in values]
    if {*map(type, values)} == {list} and len({*map(len, values)}) == 1:
        return [dict(zip(record, row, strict=True)) for row in zip(*values, strict=True)]
    return [record]


def _fields(records: list[dict[str, Any]], depth: int) -> dict[str, None]:
    """Their names in order. That of a field inside another is `outer.inner`."""
    fields = dict.fromkeys(chain.from_iterable(records))
    for outer in list(fields)[:SAMPLE] if depth else ():
        inner = [
            value
            for record in records
            if isinstance(value := record.get(outer), dict) and len(value) < SAMPLE
        ]
        fields |= {f"{outer}.{field}": None for field in _fields(inner, depth - 1)}
    return fields


def _field(record: Any, name: str) -> Any:
    if not isinstance(record, dict):
        return None
    outer, dot, inner = name.partition(".")
    return _field(record.get(outer), inner) if dot and name not in record else record.get(name)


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


def _sample(block: str) -> list[dict[str, Any]]:
    sample = []
    for line in filter(None, block.split("\n")):
        with suppress(ValueError):
            sample.append(_decode(line))
    return sample


def _schema(layout: Layout, sample: list[dict[str, Any]]) -> pa.Schema:
    """The types that the fields in use are likely to keep. A wrong guess costs speed and nothing else."""
    types = {}
    for role, field in reversed(layout.stored.items()):
        seen = {type(record.get(field)) for record in sample}
        if str in seen or not seen & {_Integer, _Decimal}:
            types[field] = pa.string()
        else:  # as a float, the id 1e3 would not stay as typed
            types[field] = pa.float64() if role in ("rating", "time") else pa.int64()
    return pa.schema(types)


def _parse_block(block: str, schema: pa.Schema) -> pa.Table | None:
    """The fields in `schema`, or None unless each of the block's lines is an object that fits it."""
    if not block.startswith("{"):
        return None
    try:
        content = block.encode()
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid, UnicodeEncodeError:
        return None
    return table if table.num_rows == block.count("\n") else None


def _parse_lines(
    lines: Lines, block: str, fields: Sequence[str], whole: bool = False, unwrap: Unwrap | None = None
) -> pa.Table:
    rows = []
    for number, line in enumerate(block.split("\n"), lines.first):
        if line.strip():
            try:
                record = _decode(line.removeprefix("\ufeff"))
                rows += [
                    [_as_text(field, _field(row, field), whole) for field in fields]
                    for row in (unwrap(record) if unwrap else [record])
                ]
            except ValueError as fault:
                lines.reject(number, str(fault))
    return pa.table(
        {field: pa.array([row[i] for row in rows], pa.string()) for i, field in enumerate(fields)}
    )


def _as_text(field: str, value: Any, whole: bool) -> str:
    if not whole and isinstance(value, dict | list):
        raise ValueError(f"has a list or an object as its {field!r}")
    text = spelled_out(value)
    # An escape such as \ud83d, half an emoji, is valid JSON and has no UTF-8 form.
    return text if text.isascii() else UNDECODED.sub("\ufffd", text)
