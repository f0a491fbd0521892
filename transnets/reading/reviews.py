"""Files and data frames of reviews as batches of usable rows, with every other row counted by its reason."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError, printable
from transnets.progress import say
from transnets.reading.layouts import NEW_REVIEW, REVIEW, Layout, Records, UnknownLayout
from transnets.reading.lines import BadLine
from transnets.reading.records import read_records
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile
from transnets.reading.stretches import Stretch, read_stretch
from transnets.reading.tables import FRAME, read_frame
from transnets.reading.times import TimeReader
from transnets.reading.values import LONGEST_ID, as_ratings, as_role, as_text, join_texts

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
ROUNDED_ID = r"^\d([.,]\d+)?E\+\d\d$"  # a spreadsheet saves many a long number as the same 9.78031E+12
BATCH_BYTES = 32 << 20
WIDEST_SCALE = (-1e6, 1e6)  # beyond it a number is no rating, and its square would swamp every loss


@dataclass(frozen=True)
class ReviewBatch:
    table: pa.Table  # the usable rows, in REVIEW_SCHEMA
    rows: int  # records read: the table's, and those dropped
    dropped: dict[str, int]  # reason -> count
    progress: int  # stored bytes of the file consumed since the last batch
    misrated: pa.Table  # the rows dropped for their rating: their users have had those items all the same
    untimed: int  # rows whose time could not be read


def read_reviews(file: SourceFile, settings: SourceSettings) -> Iterator[ReviewBatch]:
    """Stream a file's reviews in their order. The batches' `progress` adds up to the file's size."""
    with _advising([file]):
        if isinstance(file, Stretch):
            start = next(records := read_stretch(file, settings))
            (times := TimeReader(file.url, start.layout, settings.date_format)).read(start.table)
            yield from _batches(file.url, records, settings, file.size, times)
        else:
            yield from _batches(file.url, read_records(file, settings, REVIEW), settings, file.size)


def frame_reviews(frame: Any, settings: SourceSettings | None = None) -> Iterator[ReviewBatch]:
    """The reviews in a pandas, Polars or Arrow table, under the same rules as a file's."""
    settings = settings or SourceSettings()
    return _batches(FRAME, read_frame(frame, settings, REVIEW), settings, 0)


def check_source(files: Sequence[SourceFile], settings: SourceSettings) -> tuple[float, float] | None:
    """Read the start of every file, and say what is left unread.

    Returns the rating scale, if a flag or the files' layouts fix one.
    """
    scales, notes, usable = set(), dict[str, str](), False
    with _advising(files):
        for file, start in _every(files, settings, starts=True):
            table, faults = _judged(file.url, _join([start.table]), start.layout, settings)
            usable |= bool(_kept(faults).any())
            if len(table) + start.bad_lines and "rating" in start.layout.columns:
                scales.add(_scale(start.layout, settings))
            for note in start.layout.notes:
                notes.setdefault(note, f"{file.url} {note}")
            if faults["no rating"].any():
                shown = _shown(start.table["rating"], faults["no rating"])
                notes.setdefault("", f"{file.url} has ratings that cannot be read, such as {shown}")
        if not usable:
            _require_a_row(files, settings)
    for note in notes.values():
        say(printable(note))
    return scales.pop() if len(scales) == 1 else None


def _every(
    files: Sequence[SourceFile], settings: SourceSettings, starts: bool = False
) -> Iterator[tuple[SourceFile, Records]]:
    return ((file, part) for file in files for part in read_records(file, settings, REVIEW, starts))


def _require_a_row(files: Sequence[SourceFile], settings: SourceSettings) -> None:
    source, example = files[0].url if len(files) == 1 else settings.source or FRAME, ""
    for file, part in _every(files, settings):
        _, faults = _judged(file.url, _join([part.table]), part.layout, settings)
        if _kept(faults).any():
            return
        for reason, hit in faults.items():
            if hit.any() and not example:
                roles = [role for role in ("user", "item", "rating") if role in part.table.column_names]
                cells = ", ".join(f"{role} {_shown(part.table[role], hit)}" for role in roles)
                example = f"{reason}, with {cells}: check --data.columns and --data.scale"
        if part.bad_lines and not example:
            example = "a bad line: leave out --data.skip_bad_lines to see why"
    if example:
        raise UserError(f"no row of {source} can be used; one is dropped as {example}")
    raise UserError(f"there are no reviews in {source}")


def _shown(column: pa.ChunkedArray, rows: np.ndarray) -> str:
    return repr(as_text(column)[int(rows.argmax())].as_py()[:40])


@contextmanager
def _advising(files: Sequence[SourceFile]) -> Iterator[None]:
    try:
        yield
    except BadLine as error:
        raise UserError(
            f"{error}: mend it, or count and skip such lines with --data.skip_bad_lines true"
        ) from None
    except UnknownLayout as error:
        if len(files) == 1:
            raise
        raise UnknownLayout(
            f"{error}; if it holds no reviews, give only the file or the glob that does"
        ) from None


def _scale(layout: Layout, settings: SourceSettings) -> tuple[float, float] | None:
    return (float(settings.scale[0]), float(settings.scale[1])) if settings.scale else layout.scale


def _batches(
    name: str,
    records: Iterable[Records],
    settings: SourceSettings,
    size: int,
    times: TimeReader | None = None,
) -> Iterator[ReviewBatch]:
    position = 0
    for parts, is_last in _gather(records):
        layout = parts[0].layout
        if not times or times.layout is not layout:
            times = TimeReader(name, layout, settings.date_format)
        raw = _join([part.table for part in parts])
        table, faults = _judged(name, raw, layout, settings)
        time, untimed = times.read(raw)
        table, kept = pa.table([*table.columns, time], schema=REVIEW_SCHEMA), _kept(faults)
        bad_lines = sum(part.bad_lines for part in parts)
        dropped = Counter(
            {"bad line": bad_lines} | {reason: int(hit.sum()) for reason, hit in faults.items()}
        )
        before, position = position, size if is_last else min(max(position, parts[-1].position), size)
        yield ReviewBatch(
            (table if kept.all() else table.filter(kept)).combine_chunks(),
            raw.num_rows + bad_lines,
            dict(+dropped),
            position - before,
            table.filter(faults["no rating"] | faults["rating off the scale"]),
            untimed,
        )


def _gather(records: Iterable[Records]) -> Iterator[tuple[list[Records], bool]]:
    """Groups of about BATCH_BYTES in one layout, each with whether it is the last."""
    parts: list[Records] = []
    held = 0
    for part in records:
        if parts and (held >= BATCH_BYTES or part.layout is not parts[0].layout):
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
    return pa.table(dict.fromkeys(("rating", "text"), pa.nulls(sum(map(len, tables)))) | columns)


def _judged(
    name: str, raw: pa.Table, layout: Layout, settings: SourceSettings
) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Every row without its time, and for each reason the rows that are dropped for it."""
    user, item, text = (as_role(raw[role], role) for role in NEW_REVIEW)
    stated = raw["rating"]
    rating = as_ratings(name, stated, _scale(layout, settings)).cast(pa.float32(), safe=False)
    unread = rating.is_null()
    if rating.null_count:  # a rating may be left out, but one that cannot be read must not pass for that
        unread = pc.and_not(unread, pc.is_in(pc.utf8_lower(as_text(stated)), pa.array(UNRATED)))
    if layout.zero_unrated:
        rating = pc.if_else(pc.equal(rating, 0), None, rating)
    low, high = (pa.scalar(end, pa.float32()) for end in _scale(layout, settings) or WIDEST_SCALE)
    faults = {  # a row is counted under the first that it has
        "empty id": pc.or_(pc.equal(user, ""), pc.equal(item, "")),
        "id too long": pc.greater(
            pc.max_element_wise(pc.utf8_length(user), pc.utf8_length(item)), LONGEST_ID
        ),
        "rounded id": pc.or_(*(pc.match_substring_regex(ids, ROUNDED_ID) for ids in (user, item))),
        "anonymous author": pc.is_in(user, pa.array([*layout.anonymous, *settings.anonymous], pa.string())),
        "no rating": unread,
        "rating off the scale": pc.or_(pc.less(rating, low), pc.greater(rating, high)).fill_null(False),
    }
    hits: dict[str, np.ndarray] = {}
    for reason, fault in faults.items():
        hits[reason] = fault.to_numpy() & _kept(hits)
    return pa.table([user, item, rating, text], REVIEW_SCHEMA.names[:-1]), hits


def _kept(faults: dict[str, np.ndarray]) -> np.ndarray:
    return ~np.any(list(faults.values()), axis=0)
