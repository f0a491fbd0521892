"""Files and data frames of reviews as batches of usable rows, with every other row counted by its reason."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError
from transnets.reading.layouts import NEW_REVIEW, REVIEW, Layout, Records
from transnets.reading.lines import BadLine
from transnets.reading.records import read_records
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile
from transnets.reading.tables import FRAME, read_frame
from transnets.reading.times import TimeReader
from transnets.reading.values import LONGEST_ID, as_numbers, as_role, as_text, join_texts

REVIEW_SCHEMA = pa.schema(
    {
        "user_id": pa.string(),
        "item_id": pa.string(),
        "rating": pa.float32(),  # or null
        "text": pa.large_string(),  # or empty
        "time": pa.int64(),  # seconds since 1970, or null
    }
)
UNRATED = ("", "-", "na", "n/a", "nan", "none", "null")
BATCH_BYTES = 32 << 20
WIDEST_SCALE = (-1e6, 1e6)  # beyond it a number is no rating, and its square would swamp every loss


@dataclass(frozen=True)
class ReviewBatch:
    table: pa.Table  # the usable rows, in REVIEW_SCHEMA
    rows: int  # records read: the table's, and those dropped
    dropped: dict[str, int]  # reason -> count
    progress: int  # stored bytes of the file consumed since the last batch
    misrated: pa.Table  # the rows dropped for their rating: their users have had those items all the same


def read_reviews(
    file: SourceFile, settings: SourceSettings, require_rating: bool = True
) -> Iterator[ReviewBatch]:
    """Stream a file's reviews in their order. The batches' `progress` adds up to the file's size."""
    records = read_records(file, settings, REVIEW if require_rating else NEW_REVIEW)
    with _offering_to_skip():
        yield from _batches(file.url, records, settings, file.size)


def frame_reviews(
    frame: Any, settings: SourceSettings | None = None, require_rating: bool = True
) -> Iterator[ReviewBatch]:
    """The reviews in a pandas, Polars or Arrow table, under the same rules as a file's."""
    settings = settings or SourceSettings()
    records = read_frame(frame, settings, REVIEW if require_rating else NEW_REVIEW)
    return _batches(FRAME, records, settings, 0)


def check_source(
    files: Sequence[SourceFile], settings: SourceSettings, require_rating: bool = True
) -> tuple[float, float] | None:
    """Read the start of every file. Returns the rating scale, if a flag or the files' layouts fix one."""
    scales, rows = set(), 0
    for file in files:
        with (
            _offering_to_skip(),
            closing(read_records(file, settings, REVIEW if require_rating else NEW_REVIEW)) as records,
        ):
            if (first := next(records, None)) and (count := first.table.num_rows + first.bad_lines):
                scales.add(_scale(first.layout, settings))
                rows += count
    if not rows:
        raise UserError(f"there are no reviews in {files[0].url if len(files) == 1 else settings.source}")
    return scales.pop() if len(scales) == 1 else None


@contextmanager
def _offering_to_skip() -> Iterator[None]:
    try:
        yield
    except BadLine as error:
        raise UserError(
            f"{error}: mend it, or count and skip such lines with --data.skip_bad_lines true"
        ) from None


def _scale(layout: Layout, settings: SourceSettings) -> tuple[float, float] | None:
    return (float(settings.scale[0]), float(settings.scale[1])) if settings.scale else layout.scale


def _batches(
    name: str, records: Iterable[Records], settings: SourceSettings, size: int
) -> Iterator[ReviewBatch]:
    times, position = None, 0
    for parts, is_last in _gather(records):
        layout = parts[0].layout
        times = times or TimeReader(name, layout, settings.date_format)
        raw = _join([part.table for part in parts])
        table, dropped, misrated = _usable(raw, layout, settings, times)
        bad_lines = sum(part.bad_lines for part in parts)
        dropped = dict(+Counter({"bad line": bad_lines, **dropped}))
        before, position = position, size if is_last else min(parts[-1].position, size)
        yield ReviewBatch(table, raw.num_rows + bad_lines, dropped, position - before, misrated)


def _gather(records: Iterable[Records]) -> Iterator[tuple[list[Records], bool]]:
    """Groups of about BATCH_BYTES, each with whether it is the last."""
    parts: list[Records] = []
    held = 0
    for part in records:
        if held >= BATCH_BYTES:
            yield parts, False
            parts, held = [], 0
        parts.append(part)
        held += part.table.nbytes
    if parts:
        yield parts, True


def _join(tables: list[pa.Table]) -> pa.Table:
    """One table. A column whose type differs between the parts becomes text."""
    columns, tables = {}, list(map(join_texts, tables))
    for role in tables[0].column_names:
        parts = [table[role] for table in tables]
        if len({part.type for part in parts}) > 1:
            parts = [as_text(part) for part in parts]
        columns[role] = pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)
    return pa.table({"text": pa.nulls(sum(map(len, tables)))} | columns)


def _usable(
    raw: pa.Table, layout: Layout, settings: SourceSettings, times: TimeReader
) -> tuple[pa.Table, dict[str, int], pa.Table]:
    user, item, text = (as_role(raw[role], role) for role in NEW_REVIEW)
    absent = pa.chunked_array([pa.nulls(raw.num_rows, pa.float64())])
    stated = raw["rating"] if "rating" in layout.columns else absent
    rating = as_numbers(stated).cast(pa.float32(), safe=False)
    unread = rating.is_null()
    if rating.null_count:  # a rating may be left out, but one that cannot be read must not pass for that
        unread = pc.and_not(unread, pc.is_in(pc.utf8_lower(as_text(stated)), pa.array(UNRATED)))
    low, high = (pa.scalar(end, pa.float32()) for end in _scale(layout, settings) or WIDEST_SCALE)
    faults = {  # a row is counted under the first that it has
        "empty id": pc.or_(pc.equal(user, ""), pc.equal(item, "")),
        "id too long": pc.greater(
            pc.max_element_wise(pc.utf8_length(user), pc.utf8_length(item)), LONGEST_ID
        ),
        "anonymous author": pc.is_in(user, pa.array([*layout.anonymous, *settings.anonymous], pa.string())),
        "no rating": unread,
        "rating off the scale": pc.or_(pc.less(rating, low), pc.greater(rating, high)).fill_null(False),
    }
    keep, dropped = np.ones(raw.num_rows, bool), {}
    for reason, fault in faults.items():
        if reason == "no rating":
            named = keep.copy()
        hit = keep & fault.to_numpy()
        dropped[reason] = int(hit.sum())
        keep &= ~hit
    time = times.read(raw["time"]) if "time" in layout.columns else absent.cast(pa.int64())
    table = pa.table([user, item, rating, text, time], schema=REVIEW_SCHEMA)
    return (
        (table if keep.all() else table.filter(keep)).combine_chunks(),
        dropped,
        table.filter(named & ~keep),
    )
