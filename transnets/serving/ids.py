"""Users' own ids to the numbers that a model knows them by, and back."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from transnets.corpus.hashing import hash_into, hash_strings, string_bytes


class Ids:
    """Id n is `names[n]`. Arrow would build its hash table anew for every look-up, so this keeps one."""

    def __init__(self, names: pa.Array) -> None:
        self.names = names.cast(pa.large_string())
        self._bytes = string_bytes(self.names)
        self._slots = _fill(hash_strings(self.names), 1 << (2 * len(names)).bit_length())

    def __len__(self) -> int:
        return len(self.names)

    def numbers(self, names: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """int32, with -1 for an unknown id."""
        if not len(names):  # as most requests' exclusions are
            return np.zeros(0, np.int32)
        return _find(*string_bytes(names), self._slots, *self._bytes)

    def including(self, names: pa.ChunkedArray) -> Ids:
        """The unknown among `names` get the next numbers."""
        unknown = pc.unique(names.filter(self.numbers(names) < 0)).cast(pa.large_string())
        return Ids(pa.concat_arrays([self.names, unknown])) if len(unknown) else self


class Listed:
    """For each of some keys, the values that stand beside it."""

    def __init__(self, keys: pa.ChunkedArray, values: pa.ChunkedArray) -> None:
        self._keys = Ids(pc.unique(keys))
        order = (numbers := self._keys.numbers(keys)).argsort(kind="stable")
        self._values = values.take(order).combine_chunks().cast(pa.large_string())
        self._starts, self._none = (
            numbers[order].searchsorted(np.arange(len(self._keys) + 1)),
            self._values[:0],
        )

    def lists(self, keys: pa.Array) -> list[pa.Array]:
        values, starts, numbers = self._values, self._starts, self._keys.numbers(keys).tolist()
        return [values[starts[key] : starts[key + 1]] if key >= 0 else self._none for key in numbers]


@njit(cache=True, nogil=True)
def _fill(hashes: np.ndarray, size: int) -> np.ndarray:
    slots = np.full(size, -1, np.int32)
    for number in range(len(hashes)):
        slot = np.int64(hashes[number]) & size - 1
        while slots[slot] >= 0:
            slot = slot + 1 & size - 1
        slots[slot] = number
    return slots


@njit(cache=True, nogil=True)
def _find(
    content: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    known_content: np.ndarray,
    known_starts: np.ndarray,
) -> np.ndarray:
    hashes, mask = np.zeros(len(starts) - 1, np.uint64), len(slots) - 1
    hash_into(hashes, content, starts, 0)
    numbers = np.empty(len(hashes), np.int32)
    for index in range(len(hashes)):
        slot, start, length = np.int64(hashes[index]) & mask, starts[index], starts[index + 1] - starts[index]
        while slots[slot] >= 0:
            known, same = known_starts[slots[slot]], 0
            if known_starts[slots[slot] + 1] - known == length:
                while same < length and content[start + same] == known_content[known + same]:
                    same += 1
                if same == length:
                    break
            slot = slot + 1 & mask
        numbers[index] = slots[slot]
    return numbers
