"""Each user's rows in order of time, and the histories that a ranker is asked about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from transnets.corpus.hashing import hash_strings
from transnets.corpus.histories import group_by
from transnets.corpus.reviews import NO_TIME, NOW, Reviews, Split, Texts, or_now
from transnets.kernels.threads import in_threads

LENGTH = 64  # of a user's latest rows, which are all that a ranker reads
SORTED_ROWS = 100_000  # about so many at once
LIKED = 0.75  # of the way up the scale: 4 stars of 1 to 5
FIELDS: dict[str, Any] = {"item": np.int32(-1), "rating": np.float32(np.nan), "time": np.int64(NO_TIME)}


def no_texts(count: int) -> Texts:
    return Texts(np.zeros(0, np.uint16), np.zeros(count + 1, np.int64))


def picked(lists: Sequence[np.ndarray], part: slice | np.ndarray) -> list[np.ndarray]:
    return list(lists[part]) if isinstance(part, slice) else [lists[line] for line in part]


def luck(numbers: np.ndarray, seed: int | np.ndarray = 0) -> np.ndarray:
    """A uint64 hash of each number, to break ties in a way that tells nothing."""
    return hash_strings(pa.array(numbers).cast(pa.large_string()), seed)


@dataclass(frozen=True)
class Histories:
    """A batch of queries. The arrays are [queries, LENGTH], the latest event first, padded as in FIELDS."""

    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray
    row: np.ndarray  # the event's number in the timeline, or -1
    text: np.ndarray  # its place in `texts`, or -1
    texts: Texts
    had: list[np.ndarray]  # all of each user's items, however old

    def __len__(self) -> int:
        return len(self.item)

    @classmethod
    def of(
        cls,
        items: Sequence[int] | np.ndarray,
        ratings: np.ndarray | None = None,
        times: np.ndarray | None = None,
        texts: Texts | None = None,
    ) -> Histories:
        """One history that belongs to no user. The events are given oldest first."""
        places = _latest_first([np.arange(len(items))])
        given = zip((items, ratings, times), FIELDS.values(), strict=True)
        item, rating, time = (
            np.full(places.shape, pad) if values is None else np.append(values, pad).astype(pad.dtype)[places]
            for values, pad in given
        )
        texts = no_texts(len(items)) if texts is None else texts
        return cls(item, rating, time, np.full(places.shape, -1), places, texts, [np.array(items, np.int32)])

    @classmethod
    def join(cls, parts: Sequence[Histories]) -> Histories:
        firsts = np.cumsum([0, *(len(part.texts) for part in parts)])
        text = [np.where(p.text < 0, -1, p.text + first) for p, first in zip(parts, firsts, strict=False)]
        item, rating, time, row = (np.vstack([getattr(p, name) for p in parts]) for name in (*FIELDS, "row"))
        texts, had = Texts.joined(*(p.texts for p in parts)), [had for p in parts for had in p.had]
        return cls(item, rating, time, row, np.vstack(text), texts, had)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        arrays = {name: getattr(self, name)[part] for name in (*FIELDS, "row", "text")}
        return replace(self, had=picked(self.had, part), **arrays)

    def bare(self) -> Self:
        """With nothing but the items."""
        pads = {name: np.full_like(getattr(self, name), FIELDS[name]) for name in ("rating", "time")}
        return replace(self, text=np.full_like(self.text, -1), **pads)

    def keeping(self, kept: np.ndarray) -> Self:
        """With only the events that are `kept` [queries, LENGTH]. A single history serves every line."""
        places = np.sort(np.where(kept, np.arange(LENGTH), LENGTH), axis=1)
        arrays: dict[str, Any] = {
            name: np.take_along_axis(np.insert(getattr(self, name), LENGTH, pad, axis=1), places, axis=1)
            for name, pad in (FIELDS | {"row": -1, "text": -1}).items()
        }
        return replace(self, had=self.had * (len(kept) // len(self)), **arrays)


class Timeline:
    """Rows of one instant are ordered by split and then by a hash. Rows with no time count as the oldest."""

    def __init__(self, reviews: Reviews, order: np.ndarray | None = None, starts: np.ndarray | None = None):
        """User u's rows are `order[starts[u]:starts[u + 1]]`. Both are worked out unless they are given."""
        if order is None or starts is None:
            starts, members = group_by(reviews.user, np.arange(len(reviews.user)), reviews.users)

            def ordered(rows: np.ndarray) -> np.ndarray:
                user, item = reviews.user[rows], reviews.item[rows]
                return rows[
                    np.lexsort((luck(item, luck(user)), reviews.split[rows], reviews.time[rows], user))
                ]

            cuts = starts[starts.searchsorted(range(SORTED_ROWS, len(members), SORTED_ROWS))]
            order = np.concatenate([*in_threads(ordered, np.split(members, cuts))], dtype=np.int64)
        self.reviews, self.order, self.starts = reviews, order, starts
        self._added: Reviews | None = None

    @cached_property
    def training(self) -> np.ndarray:
        """The training rows, user by user and in order."""
        learnt = self.reviews.split[self.order] == Split.TRAIN
        return self.order if learnt.all() else self.order[learnt]

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest training rating."""
        ratings = self.reviews.rating[self.training]
        ratings = ratings[~np.isnan(ratings)]
        return (float(ratings.min()), float(ratings.max())) if len(ratings) else (0.0, 1.0)

    def training_only(self) -> Timeline:
        counts = np.bincount(self.reviews.user[self.training], minlength=self.reviews.users)
        return Timeline(self.reviews, self.training, np.append(0, counts.cumsum()))

    def including(self, rows: Reviews) -> Timeline:
        """With `rows`, numbered on from the corpus's and from earlier additions.

        Each replaces any row of its pair, and stands where its time puts it. One with no time happens now.
        """
        timeline, old = Timeline(self.reviews, self.order, self.starts), self._added
        if old is not None:
            arrays: dict[str, Any] = {
                name: np.append(getattr(old, name), getattr(rows, name)) for name in ("user", *FIELDS)
            }
            rows = replace(rows, texts=Texts.joined(old.texts, rows.texts), **arrays)
        timeline._added = rows
        return timeline

    def of_users(self, users: Sequence[int] | np.ndarray) -> Histories:
        """All that each user has done, in every split. A user who is unknown has an empty history."""
        lists, had, added = [], [], self._added
        for user in users:
            rows = self._rows(user)
            items = self.reviews.item[rows]
            if added is not None and len(new := np.flatnonzero(added.user == user)):
                times = np.append(self.reviews.time[rows], or_now(added.time[new]))
                rows, items = np.append(rows, new + len(self.reviews.user)), np.append(items, added.item[new])
                first = np.unique(items, return_index=True)[1]  # of each item's rows
                last = len(items) - 1 - np.unique(items[::-1], return_index=True)[1]
                stays = (times[first] == times[last]) & (times[last] != NOW)
                last = last[np.lexsort((np.where(stays, first, last), times[last]))]
                rows, items = rows[last], items[last]
            lists.append(rows)
            had.append(items)
        return self._histories(lists, had)

    def repeated(self, user: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of those pairs that the corpus has a row for, and those rows."""
        rows = np.concatenate([self.order[:0], *map(self._rows, np.unique(user))])
        sides = (user, item), (self.reviews.user[rows], self.reviews.item[rows])
        given, own = (users.astype(np.int64) << 32 | items for users, items in sides)
        _, places, found = np.intersect1d(given, own, return_indices=True)
        return places, rows[found]

    def held_out(self, split: Split, most: int | None = None) -> np.ndarray:
        """The rows of a split, user by user, or a fixed sample of them."""
        rows = self.order[self.reviews.split[self.order] == split]
        if most is None or len(rows) <= most:
            return rows
        return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]

    def before(self, rows: np.ndarray) -> Histories:
        """What the user had done before each held-out row, leaving out any later split.

        `had` also holds the user's later rows of earlier splits, since a model has learnt from those.
        """
        reviews, lists, had, user, split = self.reviews, [], [], -1, -1
        for row in rows:
            if (user, split) != (reviews.user[row], reviews.split[row]):
                user, split = reviews.user[row], reviews.split[row]
                own = self._rows(user)
                own = own[reviews.split[own] <= split]
                items, learnt = reviews.item[own], reviews.split[own] < split
            place = (own == row).argmax()
            lists.append(own[:place])
            had.append(np.concatenate([items[:place], items[place:][learnt[place:]]]))
        return self._histories(lists, had)

    def _rows(self, user: int) -> np.ndarray:
        known = 0 <= user < len(self.starts) - 1
        return self.order[self.starts[user] : self.starts[user + 1]] if known else self.order[:0]

    def _histories(self, lists: list[np.ndarray], had: list[np.ndarray]) -> Histories:
        row = _latest_first(lists)
        distinct = np.unique(row[row >= 0])
        text, old = (
            np.where(row < 0, -1, distinct.searchsorted(row)),
            distinct.searchsorted(len(self.reviews.user)),
        )
        sources = [(self.reviews, distinct[:old])]
        if self._added is not None:
            sources.append((self._added, distinct[old:] - len(self.reviews.user)))
        item, rating, time = (
            np.concatenate([*(getattr(source, name)[rows] for source, rows in sources), [pad]])[text]
            for name, pad in FIELDS.items()
        )
        texts = Texts.joined(*(source.texts.take(rows) for source, rows in sources))
        return Histories(item, rating, time, row, text, texts, had)


def liking(ratings: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    """How far up the scale each rating is, from 0 to 1, or NaN."""
    low, high = scale
    return ((ratings - low) / (high - low) if high > low else ratings * 0 + 1).clip(0, 1)


def _latest_first(lists: Sequence[np.ndarray]) -> np.ndarray:
    table = np.full((len(lists), LENGTH), -1)
    for line, values in zip(table, lists, strict=True):
        line[: len(values)] = values[: -LENGTH - 1 : -1]
    return table
