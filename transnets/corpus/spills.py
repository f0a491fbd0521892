"""Tables parked in storage in the order of a key, so that any range of keys is one read a file.

This is how rows get from one stage's tasks to the next's without passing through the driver.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transnets import storage

RANGE_BYTES = 64 << 20  # in memory: about what one task is given
BLOCK_BYTES = 64 << 10  # the unit of compression, and so the least that can be read


class Spill(NamedTuple):
    """An Arrow stream of compressed blocks."""

    url: str
    schema: pa.Schema
    rows: int
    size: int  # bytes in memory
    lowest: np.ndarray  # each block's first key
    highest: np.ndarray  # and its last
    offsets: np.ndarray  # where each block starts in the file, and where the last one ends


class KeyRange(NamedTuple):
    """The keys from `lowest` to `highest`, and the bytes that hold their rows."""

    lowest: int
    highest: int
    schema: pa.Schema
    pieces: list[tuple[str, int, int]]

    def read(self) -> pa.Table:
        blocks = []
        for url, start, end in self.pieces:
            filesystem, path = storage.locate(url)
            stream = self.schema.serialize().to_pybytes() + filesystem.cat_file(path, start=start, end=end)
            table = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
            keys = table["key"].to_numpy()
            first = keys.searchsorted(np.uint64(self.lowest))
            blocks += table[first : keys.searchsorted(np.uint64(self.highest), "right")].to_batches()
        return pa.Table.from_batches(blocks, self.schema).combine_chunks()


def spill(url: str, table: pa.Table, keys: np.ndarray | None = None) -> Spill:
    """The table gains the column `key`. Without `keys`, it holds the rows' numbers."""
    table = table.append_column("key", pa.array(np.arange(len(table)) if keys is None else keys, pa.uint64()))
    table = table.combine_chunks() if keys is None else table.take(keys.argsort())
    blocks = table.to_batches(1 + BLOCK_BYTES * len(table) // (1 + table.nbytes)) if len(table) else []
    offsets = [table.schema.serialize().size]
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with storage.writing(url) as file, pa.ipc.new_stream(file, table.schema, options=options) as writer:
        for block in blocks:
            writer.write_batch(block)
            offsets.append(file.tell())
    ordered, ends = table["key"].to_numpy(), np.cumsum([0, *map(len, blocks)])
    bounds = ordered[ends[:-1]], ordered[ends[1:] - 1]
    return Spill(url, table.schema, len(table), table.nbytes, *bounds, np.array(offsets))


def key_range(spills: Sequence[Spill], lowest: int = 0, highest: int = 2**64 - 1) -> KeyRange:
    pieces = []
    for each in spills:
        first = each.highest.searchsorted(np.uint64(lowest))
        end = each.lowest.searchsorted(np.uint64(highest), "right")
        if first < end:
            pieces.append((each.url, int(each.offsets[first]), int(each.offsets[end])))
    return KeyRange(lowest, highest, spills[0].schema, pieces)


def hash_ranges(spills: Sequence[Spill]) -> list[KeyRange]:
    """One for each task, of spills whose keys are hashes."""
    count = math.ceil((1 + sum(each.size for each in spills)) / RANGE_BYTES) if spills else 0
    bounds = [0, *((number << 64) // count for number in range(1, count + 1))]
    return [key_range(spills, start, end - 1) for start, end in pairwise(bounds)]
