"""A corpus's reviews as flat arrays, with every review's tokens held once."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

UNKNOWN = 0  # the token of every word outside the vocabulary; its vector is zero
NO_TIME, NOW = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class Texts:
    """Texts packed end to end, without padding: text i is `tokens[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, tokens: np.ndarray | Callable[[], np.ndarray], offsets: np.ndarray) -> None:
        """`tokens` are uint16, or a function that loads them. `offsets` are int64, and end the last too."""
        self._tokens, self.offsets = tokens, offsets

    def __reduce__(self) -> tuple[type, tuple]:
        """Another process loads the tokens for itself."""
        return Texts, (self._tokens, self.offsets)

    @cached_property
    def tokens(self) -> np.ndarray:
        return self._tokens() if callable(self._tokens) else self._tokens

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def filled(self) -> np.ndarray:
        """Whether each text has a token. One of markup alone has none, though its row is `worded`."""
        return self.offsets[1:] > self.offsets[:-1]

    def understood(self) -> np.ndarray:
        """Whether each text has a word of the vocabulary."""
        return np.diff(np.append(0, np.cumsum(self.tokens != UNKNOWN))[self.offsets]) > 0

    @classmethod
    def joined(cls, *parts: Texts) -> Texts:
        """One after another. The tokens are not copied until they are asked for."""
        offsets = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum()
        return cls(lambda: np.concatenate([p.tokens[p.offsets[0] : p.offsets[-1]] for p in parts]), offsets)

    def take(self, rows: np.ndarray) -> Texts:
        from transnets.kernels.bags import stretches  # imports Numba, which opening a corpus does not need

        starts = self.offsets[rows]
        tokens, offsets = stretches(self.tokens, starts, self.offsets[1:][rows] - starts)
        tokens.flags.writeable = offsets.flags.writeable = False  # as a corpus's, so kernels compile once
        return Texts(tokens, offsets)


def or_now(times: np.ndarray) -> np.ndarray:
    """A row that came after training with no time is the newest."""
    return np.where(times == NO_TIME, NOW, times)


def interleaving(new: np.ndarray) -> np.ndarray:
    """The order that takes the old rows, followed by the new ones, back to their places in the mask `new`."""
    return new.argsort(kind="stable").argsort()


@dataclass(frozen=True)
class Reviews:
    """Every kept row of all three splits, whose place in these arrays is its number. A text may be empty."""

    user: np.ndarray  # int32, below `users`
    item: np.ndarray  # int32, below `items`
    rating: np.ndarray  # float32, or NaN
    time: np.ndarray  # int64, seconds since 1970, or NO_TIME
    split: np.ndarray  # uint8, a Split
    texts: Texts
    users: int
    items: int
    complete: int = 0  # the first so many rows have both a rating and a text

    @cached_property
    def worded(self) -> np.ndarray:
        """Whether each row has a text."""
        worded = np.ones(len(self.user), bool)
        worded[self.complete :] = np.diff(self.texts.offsets[self.complete :]) > 0
        return worded

    def rows(self, *splits: Split) -> np.ndarray:
        return (
            np.arange(len(self.split))
            if {*splits} == {*Split}
            else np.flatnonzero(np.isin(self.split, splits))
        )

    def rated(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have a rating."""
        unrated = np.isnan(self.rating)
        return rows[~unrated[rows]] if unrated.any() else rows
