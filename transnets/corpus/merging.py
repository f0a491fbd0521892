"""The driver's part of selection: the tasks' rows as one table of 26 bytes a row, with ids as numbers."""

from collections import Counter
from itertools import pairwise

import numba
import numpy as np
import pyarrow as pa

from transnets.corpus.selection import Kind, Ratings, Selected, core_rows
from transnets.corpus.spills import KeyRange, Spill, key_range

COLUMNS = {
    "time": np.int64,
    "user": np.int32,
    "item": np.int32,
    "rating": np.float32,
    "text_bytes": np.uint32,
    "split": np.uint8,
    "kind": np.uint8,
}


class _Numbering:
    """Turns each task's own numbers for its ids into common ones."""

    def __init__(self) -> None:
        self._ids = pa.array([], pa.large_string())
        self._waiting: list[tuple[pa.Array, np.ndarray]] = []

    def add(self, ids: pa.Array, numbers: np.ndarray) -> None:
        """`numbers` are changed in place, by the time that `ids()` returns."""
        self._waiting.append((ids, numbers))
        # Merging only when the newcomers outnumber the known ids keeps the total work linear.
        if sum(len(ids) for ids, _ in self._waiting) > len(self._ids):
            self.ids()

    def ids(self) -> pa.Array:
        encoded = pa.concat_arrays([self._ids, *(ids for ids, _ in self._waiting)]).dictionary_encode()
        common = encoded.indices.to_numpy()[len(self._ids) :]
        for ids, numbers in self._waiting:
            numbers[:], common = common[numbers], common[len(ids) :]
        self._ids, self._waiting = encoded.dictionary, []
        return self._ids


class Merged:
    """Takes the results of `select` in the order of their ranges."""

    def __init__(self, most_rows: int) -> None:
        self.dropped: Counter[str] = Counter()
        self.repeater = 0, ""
        self.pairs: list[Spill] = []
        self._columns = {name: np.empty(most_rows, kind) for name, kind in COLUMNS.items()}
        self._numberings = {"user": _Numbering(), "item": _Numbering()}
        self._starts = [0]  # of each task's rows in the columns
        # For each kind and task: its texts, where the task's rows start, and which of them are of the kind.
        self._pieces: dict[Kind, list[tuple[Spill, int, int, int]]] = {kind: [] for kind in Kind}

    def add(self, selected: Selected) -> None:
        ratings, start = selected.ratings, self._starts[-1]
        self._starts.append(end := start + len(ratings.kind))
        for name, column in self._columns.items():
            column[start:end] = getattr(ratings, name)
        for name, numbering in self._numberings.items():
            numbering.add(getattr(ratings, f"{name}_ids"), self._columns[name][start:end])
        for kind, (first, last) in zip(Kind, pairwise(ratings.kind_bounds()), strict=True):
            self._pieces[kind].append((selected.texts, start, first, last))
        self.dropped += selected.dropped
        self.repeater = max(self.repeater, selected.repeater)
        self.pairs.append(selected.pairs)

    def core(self, least: int) -> list[np.ndarray]:
        """For each task, a mask of its rows that are in the core. It uses up the rows."""
        for numbering in self._numberings.values():
            numbering.ids()
        user, item = (self._columns[name][: self._starts[-1]] for name in self._numberings)
        self._columns.clear()
        return np.split(core_rows(user, item, least), self._starts[1:-1])

    def ratings(self) -> Ratings:
        """In the corpus's order. It uses up the rows, a column at a time."""
        ids = {name: numbering.ids() for name, numbering in self._numberings.items()}
        pieces = [slice(start + first, start + last) for _, start, first, last in self._ordered()]
        columns = {}
        for name in COLUMNS:
            column = self._columns.pop(name)
            columns[name] = np.concatenate([column[piece] for piece in pieces])
        user_ids, item_ids = (each.take(_renumber(columns[name], len(each))) for name, each in ids.items())
        return Ratings(user_ids, item_ids, **columns)

    def texts(self, parts: list[range]) -> list[list[KeyRange]]:
        """Where the texts of each of these stretches of the corpus's rows are staged."""
        pieces, found = self._ordered(), []
        starts = np.cumsum([0, *(last - first for *_, first, last in pieces)])
        for rows in parts:
            ranges = []
            for number in range(starts.searchsorted(rows.start, "right") - 1, starts.searchsorted(rows.stop)):
                texts, _, first, last = pieces[number]
                shift = first - int(starts[number])
                ranges.append(
                    key_range([texts], max(first, rows.start + shift), min(last, rows.stop + shift) - 1)
                )
            found.append(ranges)
        return found

    def _ordered(self) -> list[tuple[Spill, int, int, int]]:
        every = [piece for pieces in self._pieces.values() for piece in pieces]
        return [piece for piece in every if piece[2] < piece[3]] or every


@numba.njit(cache=True)
def _renumber(numbers: np.ndarray, count: int) -> np.ndarray:
    """In place, in the order of first appearance. Returns the old number for each new one."""
    new, old, found = np.full(count, -1, np.int32), np.empty(count, np.int32), 0
    for row, number in enumerate(numbers):
        if new[number] < 0:
            new[number], old[found] = found, number
            found += 1
        numbers[row] = new[number]
    return old
