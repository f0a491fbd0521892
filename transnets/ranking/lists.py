"""Top-k lists: what every ranker answers with, and where held-out items stand in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transnets.kernels.threads import in_parallel, in_parts, slices
from transnets.ranking.timeline import Histories, Timeline, picked

SCORES = 1 << 21  # held at once, as [queries, items]
FEWEST_QUERIES, MOST_QUERIES = 16, 128  # answered at once
MEASURES = ("recall", "ndcg", "mrr")


class Top(NamedTuple):
    items: np.ndarray  # int32 [queries, k], best first, padded with -1
    scores: np.ndarray  # float32 [queries, k], padded with -inf


@dataclass(frozen=True)
class Limits:
    """Which items may be answered."""

    barred: np.ndarray  # for every query
    excluded: Sequence[np.ndarray]  # for each

    def __getitem__(self, part: slice | np.ndarray) -> Limits:
        return Limits(self.barred, picked(self.excluded, part))

    def apply(self, scores: np.ndarray) -> np.ndarray:
        scores[:, self.barred] = -np.inf
        for line, items in zip(scores, self.excluded, strict=True):
            line[items[(items >= 0) & (items < len(line))]] = -np.inf
        return scores


class Lister:
    """Anything that ranks items for histories. `known` is the mask of those that it can recommend."""

    known: np.ndarray

    def top(
        self,
        asked: Histories,
        k: int,
        candidates: np.ndarray | None = None,
        exclude: Sequence[np.ndarray] | None = None,
        allowed: np.ndarray | None = None,
        repeats: bool = False,
    ) -> Top:
        """The best `k` for each history, among `candidates` and the mask `allowed`, which all queries share.

        `exclude` has some items for each query. What a user has had is left out too, unless `repeats`.
        """
        had = [items[:0] for items in asked.had] if repeats else asked.had
        limits = self._limits(had, candidates, exclude, allowed)
        return stacked(
            [self._top(asked[part], k, limits[part]) for part in slices(len(asked), self.batch_size)], k
        )

    def scores(self, asked: Histories) -> np.ndarray:
        """float32 [queries, items]."""
        raise NotImplementedError

    def _top(self, asked: Histories, k: int, limits: Limits) -> Top:
        return best(limits.apply(self.scores(asked)), k)

    @property
    def batch_size(self) -> int:
        return min(MOST_QUERIES, max(FEWEST_QUERIES, SCORES // len(self.known)))

    def _limits(
        self,
        had: Sequence[np.ndarray],
        candidates: np.ndarray | None,
        exclude: Sequence[np.ndarray] | None,
        allowed: np.ndarray | None,
    ) -> Limits:
        open_ = self.known if allowed is None else self.known & allowed
        if candidates is not None:
            open_ = open_ & np.isin(np.arange(len(open_)), candidates)
        if exclude is not None:
            had = [np.append(own, more).astype(np.int64) for own, more in zip(had, exclude, strict=True)]
        return Limits(np.flatnonzero(~open_), had)


def best(scores: np.ndarray, k: int, items: np.ndarray | None = None) -> Top:
    """The `k` highest of each line. `items` names the scores, or else their places do."""
    width, lines = scores.shape[1], np.arange(len(scores))[:, None]
    places = (
        scores.argpartition(width - k, axis=1)[:, width - k :] if k < width else np.arange(width) + 0 * lines
    )
    places = places[lines, (-scores[lines, places]).argsort(axis=1)]
    top = Top(np.full((len(scores), k), -1, np.int32), np.full((len(scores), k), -np.inf, np.float32))
    top.scores[:, :width] = scores[lines, places]
    top.items[:, :width] = places if items is None else items[lines, places]
    top.items[top.scores == -np.inf] = -1
    return top


def stacked(parts: Sequence[Top], k: int) -> Top:
    parts = parts or [Top(np.zeros((0, k), np.int32), np.zeros((0, k), np.float32))]
    return Top(*map(np.concatenate, zip(*parts, strict=True)))


def ranks(lister: Lister, timeline: Timeline, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The rank from 1 of each held-out row's item, and each item's best rank in any list. Past `k`, inf."""
    found, shown = [np.zeros(0)], np.full(len(lister.known) + 1, np.inf)
    parts = in_parts(rows, 2 * MOST_QUERIES)

    def top(part: np.ndarray) -> np.ndarray:
        return lister.top(timeline.before(part), k).items

    for part, items in zip(parts, in_parallel(top, parts), strict=True):
        hits = items == timeline.reviews.item[part][:, None]
        found.append(np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, np.inf))
        np.minimum.at(shown, items.ravel(), np.tile(np.arange(1.0, k + 1), len(items)))
    return np.concatenate(found), shown[:-1]


def gains(ranks: np.ndarray, measure: str, k: int) -> np.ndarray:
    """One of MEASURES for each row, which has one right answer."""
    discounts = {"recall": 1.0, "ndcg": np.log2(1 + ranks), "mrr": ranks}
    return (ranks <= k) / discounts[measure]
