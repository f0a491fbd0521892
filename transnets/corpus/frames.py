"""Data frames put into storage for the time of a preparation, where its tasks can read them like files."""

import hashlib
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from transnets import storage
from transnets.corpus.folder import FRAME_COPY
from transnets.corpus.hashing import hash_strings
from transnets.corpus.staging import GROUP_BYTES
from transnets.reading.layouts import Layout
from transnets.reading.tables import FRAME, StoredFrame, role_columns, write_part
from transnets.reading.values import as_text

PART_ROWS = 32_768  # of a frame, converted at a time
ABANDONED = 86_400  # seconds after which a copy is taken for a killed job's


class Part(NamedTuple):
    url: str
    size: int  # bytes as stored
    checksum: int  # the sum of its rows' hashes, so that neither their order nor the parts' bounds matter


@contextmanager
def scratch(parent: str) -> Iterator[str]:
    """A hidden folder for one frame's parts, which is removed afterwards."""
    now = int(time.time())
    for name in storage.names(parent):
        if (copy := re.fullmatch(rf"{re.escape(FRAME_COPY)}(\d+)-\w{{32}}", name)) and (
            now - int(copy[1]) > ABANDONED
        ):
            with suppress(OSError):  # another job may be removing it too
                storage.remove(f"{parent}/{name}")
    folder = f"{parent}/{FRAME_COPY}{now}-{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        storage.remove(folder)


def store(layout: Layout, folder: str, frame: Any) -> Iterator[Part]:
    """Write the columns in use of a frame, or of one block of a Ray Dataset."""
    for table in role_columns(frame, layout, PART_ROWS):
        hashes = np.zeros(len(table), np.uint64)
        for column in table.columns:
            hashes = hash_strings(as_text(column), hashes)
        url = f"{folder}/{uuid.uuid4().hex}.arrow"
        yield Part(url, write_part(url, table), int(hashes.sum()))


def as_files(layout: Layout, parts: Sequence[Part]) -> list[StoredFrame]:
    """A file for each task. Small parts go together, as one alone may not show how its dates are spelled."""
    checksum = sum(part.checksum for part in parts) % 2**64
    stamp = hashlib.sha256(repr((checksum, layout)).encode()).hexdigest()
    count = max(1, min(len(parts), sum(part.size for part in parts) // GROUP_BYTES))
    groups = (parts[start:end] for start, end in pairwise(len(parts) * n // count for n in range(count + 1)))
    return [
        StoredFrame(FRAME, sum(part.size for part in group), stamp, layout, tuple(part.url for part in group))
        for group in groups
    ]
