"""Files and data frames of (user, item) pairs to score."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from transnets.reading.layouts import PAIR, Records
from transnets.reading.records import read_records
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files
from transnets.reading.tables import read_frame
from transnets.reading.values import as_text

PAIR_SCHEMA = pa.schema({"user_id": pa.string(), "item_id": pa.string()})


def read_pairs(source: str, settings: SourceSettings | None = None) -> pa.Table:
    """Every pair of a file, a folder or a glob, in order. A missing id is the empty string.

    A broken line always stops the read, as skipping it would shift the answers against the input.
    """
    strict = replace(settings or SourceSettings(), skip_bad_lines=False)
    return _pairs(part for file in list_files(source) for part in read_records(file, strict, PAIR))


def frame_pairs(frame: Any, settings: SourceSettings | None = None) -> pa.Table:
    """The pairs in a pandas, Polars or Arrow table, under the same rules as a file's."""
    return _pairs(read_frame(frame, settings or SourceSettings(), PAIR))


def _pairs(records: Iterable[Records]) -> pa.Table:
    parts = [[as_text(part.table[role]) for role in PAIR] for part in records]
    batches = [batch for part in parts for batch in pa.table(part, schema=PAIR_SCHEMA).to_batches()]
    return pa.Table.from_batches(batches, PAIR_SCHEMA).combine_chunks()
