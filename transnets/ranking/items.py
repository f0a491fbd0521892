"""What a ranker holds on each item, and how new rows and catalogue entries change it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from transnets.corpus.reviews import NO_TIME
from transnets.kernels.threads import in_parts
from transnets.ranking import signals
from transnets.ranking.blend import TERMS
from transnets.ranking.timeline import Timeline, liking
from transnets.ranking.words import Sparse, Words, unit

type Table = dict[str, np.ndarray]  # arrays with a row for each item

# The places in a user's rows at which to look, how fast their weights fall, and how many items to keep.
WINDOWS = {
    "next": (np.arange(1, 5), 1.0, 48),
    "previous": (-np.arange(1, 5), 1.0, 48),
    "near": (np.setdiff1d(np.arange(-16, 17), 0), 0.3, 128),
}
TREND_CELLS, FEWEST_PERIODS, MOST_PERIODS = 1 << 24, 16, 256  # the cells are periods × items
LEVEL = np.float32(1 / 16)  # a trend's byte counts these, of log(1 + rows)
LATEST, LATELY = 0.01, 0.06  # of the training rows
USUAL_LIKING, LIKING_SHRINKAGE = 0.7, 5
COUNTED_ROWS = 1 << 22  # at once
LENDERS, BORROWED = 12, 2.5  # items that lend to a new one, and their weight beside its own topics


class Tally(IntEnum):
    """The columns of an item's `tallies`, which are sums over its rows."""

    ROWS = 0
    LIKING = 1  # above the usual
    LATEST = 2
    LATELY = 3
    TEXTS = 4
    ADDED = 5  # after training; for an item that was trained on, only those that are recent


def sparse(table: Table, name: str) -> Sparse:
    return Sparse(table[f"{name}.keys"], table[f"{name}.weights"])


def columns(**named: Sparse) -> Table:
    return {f"{name}.{part}": array for name, rows in named.items() for part, array in rows._asdict().items()}


def parted(vectors: np.ndarray) -> Table:
    return {"vector": unit(vectors), "length": np.linalg.norm(vectors, axis=1, keepdims=True)}


def counted(
    rating: np.ndarray, time: np.ndarray, scale: tuple[float, float], starts: list[int]
) -> dict[Tally, np.ndarray]:
    """What each row adds to its item's tallies. `starts` are the times at which LATEST and LATELY begin."""
    parts = {Tally.ROWS: np.ones(len(time), bool), Tally.LIKING: liking(rating, scale) - USUAL_LIKING}
    return parts | {Tally.LATEST: time >= starts[0], Tally.LATELY: time >= starts[1]}


def tallies(item: np.ndarray, items: int, parts: dict[Tally, np.ndarray]) -> np.ndarray:
    sums = np.zeros((items, len(Tally)), np.float32)
    for tally, values in parts.items():
        sums[:, tally] = np.bincount(item, np.nan_to_num(values), items)
    return sums


def standing(sums: np.ndarray) -> np.ndarray:
    """The blend's `item` features, from `tallies`."""
    rows, liked, latest, lately = np.moveaxis(sums, -1, 0)[:4]
    features = (
        np.log1p(rows),
        rows == sums[..., Tally.ADDED],
        liked / (rows + LIKING_SHRINKAGE),
        np.log1p(latest),
        np.log1p(lately),
    )
    return np.stack(features, axis=-1, dtype=np.float32)


def trained_table(timeline: Timeline, words: Words, vectors: np.ndarray) -> Table:
    reviews, rows, items = timeline.reviews, timeline.training, len(vectors)
    starts, sums = recent(reviews.time[rows]), np.zeros((items, len(Tally)), np.float32)
    filled = reviews.texts.filled()
    for part in in_parts(rows, COUNTED_ROWS):
        parts = counted(reviews.rating[part], reviews.time[part], timeline.scale, starts)
        sums += tallies(reviews.item[part], items, parts | {Tally.TEXTS: filled[part]})
    found = signals.neighbours(reviews.user[rows], reviews.item[rows], items, [*WINDOWS.values()])
    near = dict(zip(WINDOWS, found, strict=True))
    table = columns(listed=words.listed, said=words.said, **near)
    return table | {"topics": words.topics, "tallies": sums} | parted(vectors)


def recent(times: np.ndarray) -> list[int]:
    """When LATEST and LATELY begin."""
    return [since(times, LATEST), since(times, LATELY)]


def since(times: np.ndarray, share: float) -> int:
    """When the latest `share` of the known times begin. If none is known, any known time is as late."""
    known = times[times != NO_TIME]
    if not len(known):
        return NO_TIME + 1
    return int(np.quantile(known, 1 - share, method="lower", overwrite_input=True))


def trends(timeline: Timeline, items: int) -> Table:
    """Time is cut at `edges` into periods with equally many training rows.

    `levels` [periods, 4, items] counts rows in a period, shortly before, shortly after, and ever after.
    """
    reviews, rows = timeline.reviews, timeline.training
    (times := reviews.time[rows]).sort()
    times = times[times.searchsorted(NO_TIME, "right") :]
    wanted = np.clip(TREND_CELLS // items, FEWEST_PERIODS, MOST_PERIODS)
    edges = np.unique(times[len(times) * np.arange(wanted) // wanted])[1:] if len(times) else times.copy()
    periods = len(edges) + 1
    before = np.zeros((periods + 1, items), np.int32)
    for part in in_parts(rows, COUNTED_ROWS):
        dated = part[reviews.time[part] != NO_TIME]
        cells = (edges.searchsorted(reviews.time[dated], "right") + 1) * items + reviews.item[dated]
        np.add.at(before.reshape(-1), cells, np.int32(1))
    before.cumsum(axis=0, out=before)
    levels, reach = np.zeros((periods, 4, items), np.uint8), max(1, periods // 20)
    for period in range(periods):
        after = min(period + 1, periods - reach)  # the last periods have the latest rows as their future
        spans = (
            (period, period + 1),
            (max(0, period - reach), period + 1),
            (after, after + reach),
            (after, periods),
        )
        for kind, (start, stop) in enumerate(spans):
            levels[period, kind] = (
                (np.log1p(before[stop] - before[start], dtype=np.float32) / LEVEL).clip(max=255).round()
            )
    return {"edges": edges, "levels": levels}


def learnt(table: Table) -> np.ndarray:
    """Which items had a training row, and so have an id that the network has learnt."""
    return table["tallies"][:, Tally.ROWS] > table["tallies"][:, Tally.ADDED]


def codes(table: Table, name: str) -> Table:
    return dict(zip((f"{name}.codes", f"{name}.scales"), signals.quantised(table[name]), strict=True))


def indexed(table: Table, tokens: int) -> Table:
    """What a scan of the table's items reads."""
    sums = table["tallies"]
    index = {"standing": np.ascontiguousarray(standing(sums).T), "learnt": learnt(table)}
    index["known"] = (sums[:, Tally.ROWS] > 0) | (sum(table[f"{name}.weights"][:, 0] for name in TERMS) > 0)
    index |= codes(table, "vector") | codes(table, "topics")
    return index | columns(
        **{name: Sparse(*signals.postings(*sparse(table, name), tokens)) for name in TERMS}
    )


@dataclass(frozen=True)
class Items:
    """The trained items, and a second table for those that have changed or come since, which prevails."""

    table: Table
    index: Table
    changed: np.ndarray  # item numbers, ascending
    changed_table: Table
    changed_index: Table

    @classmethod
    def of(cls, table: Table, index: Table) -> Self:
        return cls(table, index, np.zeros(0, np.int64), {name: rows[:0] for name, rows in table.items()}, {})

    @property
    def trained(self) -> int:
        return len(self.index["known"])

    def __len__(self) -> int:
        return max(self.trained, self.changed.max(initial=0) + 1)

    def whole(self, trained: np.ndarray, changed: np.ndarray | None) -> np.ndarray:
        """One array over all items, on its last axis, from one for each table."""
        if changed is None:
            return trained
        values = np.zeros((*trained.shape[:-1], len(self)), trained.dtype)
        values[..., : self.trained], values[..., self.changed] = trained, changed
        return values

    def take(self, items: np.ndarray) -> Table:
        """A copy of the rows of `items`. Those of an item that is in neither table are zero."""
        table = {name: rows[items.clip(max=self.trained - 1)] for name, rows in self.table.items()}
        changed = np.isin(items, self.changed)
        for name, rows in table.items():
            rows[items >= self.trained] = 0
            rows[changed] = self.changed_table[name][self.changed.searchsorted(items[changed])]
        return table

    def locate(self, items: np.ndarray) -> tuple[Table, np.ndarray]:
        """A table that holds `items`, and their places in it. -1 stays -1."""
        if items.max(initial=0) < self.trained and not (
            len(self.changed) and np.isin(items, self.changed).any()
        ):
            return self.table, items
        distinct = np.unique(items[items >= 0])
        return self.take(distinct), np.where(items < 0, -1, distinct.searchsorted(items)).astype(np.int32)

    def borrowing(
        self, vectors: np.ndarray, table: Table, with_id: np.ndarray, apart: np.ndarray | None = None
    ) -> Table:
        """`table` with `vectors`. An item with no id borrows from the trained items that share its terms.

        Exact words, such as a brand or a series, tell what the topics lose. Row i leaves out item `apart[i]`.
        """
        new = np.flatnonzero(~with_id)
        apart, borrowed = np.full(len(new), -1) if apart is None else apart[new], np.zeros_like(vectors[new])
        for name in TERMS:
            terms = Sparse(*(part[new] for part in sparse(table, name)))
            keys, products = signals.nearest(
                terms, sparse(self.index, name), self.index["learnt"], apart, LENDERS
            )
            borrowed += Sparse(keys, products**2).matrix(self.trained) @ self.table["vector"]
        vectors[new] += BORROWED * np.linalg.norm(vectors[new], axis=1, keepdims=True) * unit(borrowed)
        return table | parted(vectors)

    def including(self, items: np.ndarray, table: Table, tokens: int) -> Items:
        """With `table` as the rows of `items`, which are distinct."""
        changed, places = np.unique(np.append(items, self.changed), return_index=True)
        both = {
            name: np.concatenate([table[name], rows])[places] for name, rows in self.changed_table.items()
        }
        return Items(self.table, self.index, changed, both, indexed(both, tokens))
