"""A corpus's reviews as flat arrays, with every review's tokens held once."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

UNKNOWN = 0  # the token of every word outside the vocabulary; its vector is zero
NO_TIME = np.iinfo(np.int64).min


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


@dataclass(frozen=True)
class Texts:
    """Texts packed end to end, without padding: text i is `tokens[offsets[i]:offsets[i + 1]]`."""

    tokens: np.ndarray  # uint16
    offsets: np.ndarray  # int64, one more than there are texts

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def understood(self) -> np.ndarray:
        """Whether each text has a word of the vocabulary."""
        return np.diff(np.append(0, np.cumsum(self.tokens != UNKNOWN))[self.offsets]) > 0

    def take(self, rows: np.ndarray) -> "Texts":
        every = pa.LargeListArray.from_arrays(self.offsets, self.tokens)
        taken = every.take(rows)
        return Texts(taken.values.to_numpy(), taken.offsets.to_numpy())


@dataclass(frozen=True)
class Reviews:
    """Every kept review of all three splits. A review's place in these arrays is its row."""

    user: np.ndarray  # int32, below `users`
    item: np.ndarray  # int32, below `items`
    rating: np.ndarray  # float32
    time: np.ndarray  # int64, seconds since 1970, or NO_TIME
    split: np.ndarray  # uint8, a Split
    texts: Texts
    users: int
    items: int

    def rows(self, *splits: Split) -> np.ndarray:
        return np.flatnonzero(np.isin(self.split, splits))
