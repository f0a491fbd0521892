"""The reviews that a predictor knows: some of a corpus's, and any that came after training."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numba import njit
from torch import Tensor

from transnets.config import Settings
from transnets.corpus.histories import SIDES, Histories, Index, Side
from transnets.corpus.reviews import Reviews, Split, Texts, interleaving, or_now
from transnets.corpus.store import Corpus
from transnets.kernels.documents import Documents, shared
from transnets.models.registry import find_model

CPU = torch.device("cpu")
FEWEST_ROWS = 2  # in a split; an interval needs two


def reviews_for(corpus: Corpus, settings: Settings) -> Reviews:
    """The paper's protocol takes only the rows that have both a rating and a text.

    If there are none, it still serves the models that read nothing.
    """
    if settings.recipe == "paper" and (corpus.reviews.complete or find_model(settings.model.name).reads):
        return corpus.complete_reviews
    return corpus.reviews


def common_reviews(corpus: Corpus) -> Reviews:
    """Those that every recipe knows, on which a comparison is scored. They come first in a corpus."""
    return corpus.complete_reviews if corpus.reviews.complete else corpus.reviews


def can_rate(reviews: Reviews) -> bool:
    """Whether there are ratings to learn from, and others to choose by."""
    counts = np.bincount(reviews.split[~np.isnan(reviews.rating)], minlength=len(Split))
    return bool(counts[: Split.TEST].min() >= FEWEST_ROWS)


class Known:
    """The `rows` of `reviews`. No other row can reach a prediction."""

    def __init__(
        self, corpus: Corpus, reviews: Reviews, rows: np.ndarray, limit: int, listed: int = 0
    ) -> None:
        """`limit` and `listed` are as in `Histories`."""
        self.listed = listed
        self.corpus, self.reviews, self.rows, self.limit = corpus, reviews, rows, limit

    @classmethod
    def of(cls, corpus: Corpus, settings: Settings, *splits: Split) -> Known:
        reviews = reviews_for(corpus, settings)
        listed = settings.model.reviews * ("histories" in find_model(settings.model.name).reads)
        return Known(corpus, reviews, reviews.rows(*splits), settings.model.document_tokens, listed)

    def __getstate__(self) -> dict[str, Any]:
        """Histories hold all the tokens, which another process maps for itself."""
        return {name: value for name, value in vars(self).items() if name != "histories"}

    @cached_property
    def index(self) -> Index:
        return Index(self.reviews, self.rows)

    @cached_property
    def worded(self) -> Index:
        """The rows that have a text."""
        return self.index if (rows := self.worded_rows) is self.rows else Index(self.reviews, rows)

    @property
    def worded_rows(self) -> np.ndarray:
        return self.rows if (worded := self.reviews.worded[self.rows]).all() else self.rows[worded]

    @cached_property
    def rated(self) -> Index:
        """The rows that have a rating."""
        rows = self.reviews.rated(self.rows)
        return self.index if len(rows) == len(self.rows) else Index(self.reviews, rows)

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.worded, self.limit, CPU, listed=self.listed)

    @cached_property
    def textless(self) -> dict[Side, np.ndarray] | None:
        """Masks of the owners that have rows, but none with a text. The last entry is the unknown owner's."""
        if self.worded is self.index:
            return None
        return {side: (self.index.sizes(side) > 0) & (self.worded.sizes(side) == 0) for side in SIDES}

    @property
    def causal(self) -> bool:
        """Whether a training example may know only earlier reviews."""
        return self.corpus.manifest.settings["split"] == "time"

    def pairs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.reviews.user[rows], self.reviews.item[rows]

    def within(self, side: Side, owners: np.ndarray) -> np.ndarray:
        """With -1 for those past its last, such as items known only by the catalogue."""
        return _within(owners, self.reviews.users if side == "user" else self.reviews.items)

    def cold(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return (self.index.counts("user", users) == 0) | (self.index.counts("item", items) == 0)

    def ratings(self, rows: np.ndarray) -> np.ndarray:
        """As they were given: NaN for a row without one."""
        return self.reviews.rating[rows]

    def tokens(self, rows: np.ndarray) -> Texts:
        return self.reviews.texts.take(rows)

    def texts(self, rows: np.ndarray) -> pa.Array:
        return self.corpus.texts(rows)


class NewReviews(NamedTuple):
    """As the fields of `Reviews`. They may have users and items past the known ones."""

    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray
    tokens: Texts
    texts: pa.Array


class Extended(Known):
    """`old` and the `new` reviews, each of which replaces any known one of its pair."""

    def __init__(self, old: Known, new: NewReviews, ratings: np.ndarray) -> None:
        """The new reviews count with these `ratings`."""
        self._old, self.new, before = old, new, old.reviews
        self._count = len(before.user)
        reviews = Reviews(
            np.append(before.user, new.user),
            np.append(before.item, new.item),
            np.append(before.rating, ratings),
            np.append(before.time, or_now(new.time)),
            np.append(before.split, np.full(len(new.user), Split.TRAIN, np.uint8)),
            Texts.joined(before.texts, new.tokens),
            max(before.users, int(new.user.max(initial=-1)) + 1),
            max(before.items, int(new.item.max(initial=-1)) + 1),
            before.complete,
        )
        kept = old.rows[~np.isin(old.rows, old.index.own_review(new.user, new.item))]
        super().__init__(
            old.corpus,
            reviews,
            np.append(kept, self._count + np.arange(len(new.user))),
            old.limit,
            old.listed,
        )
        self.changed: dict[Side, np.ndarray] = {
            "user": np.bincount(new.user, minlength=reviews.users + 1) > 0,
            "item": np.bincount(new.item, minlength=reviews.items + 1) > 0,
        }

    @cached_property
    def histories(self) -> Histories:
        return _Amended(self, self._old)

    def ratings(self, rows: np.ndarray) -> np.ndarray:
        ratings, new = self.reviews.rating[rows], rows >= self._count
        ratings[new] = self.new.rating[rows[new] - self._count]
        return ratings

    def tokens(self, rows: np.ndarray) -> Texts:
        old, new, order = self._apart(rows)
        return Texts.joined(self._old.tokens(old), self.new.tokens.take(new)).take(order)

    def texts(self, rows: np.ndarray) -> pa.Array:
        old, new, order = self._apart(rows)
        return pa.concat_arrays([self._old.texts(old), self.new.texts.take(new)]).take(order)

    def _apart(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The old rows, the new ones' places in `new`, and the order that mixes them again."""
        new = rows >= self._count
        return rows[~new], rows[new] - self._count, interleaving(new)


class _Amended(Histories):
    """The corpus's tokens may take gigabytes, so only those of the owners with a new review are copied."""

    def __init__(self, known: Extended, old: Known) -> None:
        self._old, self._changed, reviews = old.histories, known.changed, known.reviews
        copied = known.changed["user"][reviews.user] | known.changed["item"][reviews.item]
        offsets = np.append(0, np.cumsum(np.diff(reviews.texts.offsets) * copied))
        super().__init__(
            known.worded,
            known.limit,
            CPU,
            texts=Texts(known.tokens(copied.nonzero()[0]).tokens, offsets),
            listed=known.listed,
        )

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        changed = shared(self._changed[side][owners.numpy()])
        documents = self._old.documents(side, owners.masked_fill(changed, -1), without, keys)
        amended = super().documents(side, owners[changed], without[changed], keys[changed])
        for whole, part in zip(documents, amended, strict=True):
            whole.numpy()[changed.numpy()] = part.numpy()
        return documents


@njit(cache=True, nogil=True)
def _within(owners: np.ndarray, count: int) -> np.ndarray:
    return np.where(owners < count, owners, -1).astype(np.int32)
