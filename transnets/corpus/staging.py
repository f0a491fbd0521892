"""The source's rows, spilled by their users' hashes, so that one task can see all of a user's reviews."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transnets.corpus.hashing import hash_strings
from transnets.corpus.spills import Spill, spill
from transnets.reading.reviews import read_reviews
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile
from transnets.reading.stretches import cut
from transnets.reading.tables import StoredFrame

GROUP_BYTES = 16 << 20  # small source files share a task up to this size
LARGE_SHARE = 1 / 8  # of the source
SPILL_BYTES = 96 << 20  # what a reader holds before it writes a file
MISRATED = 255  # a row that is dropped, and is staged only for its user and its item

SCHEMA = pa.schema(
    {
        "user_id": pa.large_string(),
        "item_id": pa.large_string(),
        "rating": pa.float32(),
        "time": pa.int64(),
        "text": pa.large_string(),
        "origin": pa.uint8(),  # the Split whose files held the row, or MISRATED
    }
)


class Task(NamedTuple):
    number: int
    origin: int  # a Split
    files: list[SourceFile]


@dataclass
class Reading:
    """What a reader has done since its last report."""

    progress: int = 0  # stored bytes
    rows: int = 0
    untimed: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    spills: list[Spill] = field(default_factory=list)


def large_files(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Those that one task would still be reading long after the others are done."""
    most = max(2 * GROUP_BYTES, LARGE_SHARE * sum(file.size for file in files))
    return [file for file in files if file.size > most and not isinstance(file, StoredFrame)]


def unpack(
    settings: SourceSettings, folder: str, task: tuple[int, SourceFile]
) -> Iterator[tuple[int, SourceFile]]:
    number, file = task
    for stretch in cut(file, settings, f"{folder}/file-{number}"):
        yield number, stretch


def group_files(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    groups: list[list[SourceFile]] = []
    size = 0
    for file in files:
        if not groups or size + file.size > GROUP_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    return groups


def stage(settings: SourceSettings, folder: str, task: Task) -> Iterator[Reading]:
    """Read one group of files into spills, with a report for each spill."""

    def spilled() -> Reading:
        table = pa.concat_tables(tables).select(SCHEMA.names).cast(SCHEMA) if tables else SCHEMA.empty_table()
        url = f"{folder}/{task.number}-{next(numbers)}.arrow"
        report.spills.append(spill(url, table, hash_strings(table["user_id"])))
        return report

    report, tables, held, numbers = Reading(), list[pa.Table](), 0, count()
    for file in task.files:
        for batch in read_reviews(file, settings):
            if held >= SPILL_BYTES:
                yield spilled()
                report, tables, held = Reading(), [], 0
            report.progress += batch.progress
            report.rows += batch.rows
            report.untimed += batch.untimed
            report.dropped.update(batch.dropped)
            for table, mark in (batch.table, task.origin), (batch.misrated, MISRATED):
                tables.append(table.append_column("origin", pa.array(np.full(len(table), mark, np.uint8))))
                held += table.nbytes
    yield spilled()
