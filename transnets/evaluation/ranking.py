"""How high a ranker puts the items that users went on to choose, among all items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import paired
from transnets.ranking.lists import MEASURES, Lister, gains, ranks
from transnets.ranking.timeline import LIKED, Timeline, liking


@dataclass(frozen=True)
class Ranked:
    """Held-out rows, each predicted from its user's rows before it. An unknown item is a miss."""

    k: int
    ranks: np.ndarray  # of each row's item, from 1, and inf past `k`
    users: np.ndarray
    liked: np.ndarray
    shown: np.ndarray  # each item's best rank in any list

    @classmethod
    def of(
        cls, lister: Lister, timeline: Timeline, split: Split, k: int = 10, most: int | None = None
    ) -> Self:
        """On all the rows of `split`, or on a fixed sample of `most`."""
        rows, reviews = timeline.held_out(split, most), timeline.reviews
        found, shown = ranks(lister, timeline, rows, k)
        liked = liking(reviews.rating[rows], timeline.scale) >= LIKED
        return cls(k, found, reviews.user[rows], liked, shown[: reviews.items])

    def gains(self, measure: str, k: int) -> np.ndarray:
        """Each row's recall, ndcg or mrr."""
        if k > self.k:
            raise ValueError(f"the lists hold {self.k} items, which tells nothing of the top {k}")
        return gains(self.ranks, measure, k)

    def figures(self, ks: Sequence[int] = (10,)) -> dict[str, Any] | None:
        """Means over the rows, or None if there are none. Coverage is the share of items in some top k."""

        def means(rows: np.ndarray) -> dict[str, Any]:
            each = {f"{name}@{k}": float(self.gains(name, k)[rows].mean()) for k in ks for name in MEASURES}
            return {"rows": int(rows.sum())} | each

        if not len(self.ranks):
            return None
        coverage = {f"coverage@{k}": float(np.mean(self.shown <= k)) for k in ks}
        return means(self.ranks > 0) | coverage | {"liked": means(self.liked) if self.liked.any() else None}

    def by_user(self, measure: str, k: int) -> np.ndarray:
        """A value for each user, whose mean is the rows' mean and whose spread gives that mean's error.

        One user's rows succeed or fail together, so as independent rows they give too narrow an interval.
        """
        values, user = self.gains(measure, k), np.unique(self.users, return_inverse=True)[1]
        surplus = np.bincount(user, values - values.mean())
        return values.mean() + surplus * len(surplus) / len(values)

    def against(self, other: Ranked, measure: str = "ndcg", k: int = 10) -> dict[str, Any]:
        """The paired difference on the same rows, which must be of two users at least."""
        return paired(self.by_user(measure, k), other.by_user(measure, k))


def ranking_figures(
    lister: Lister,
    others: Mapping[str, Lister],
    timeline: Timeline,
    split: Split,
    cutoffs: Sequence[int],
    most: int,
) -> tuple[dict[str, Any] | None, np.ndarray]:
    """The figures of `lister` on up to `most` rows, with `others` as baselines; and its `by_user`."""
    ks = sorted({10, *cutoffs})
    ours = Ranked.of(lister, timeline, split, ks[-1], most)
    if (figures := ours.figures(ks)) is None:
        return None, np.zeros(0)
    figures |= {
        "split_rows": len(timeline.held_out(split)),
        "items": int(lister.known.sum()),
        "baselines": {},
    }
    for name, other in others.items() if len(np.unique(ours.users)) > 1 else ():
        theirs = Ranked.of(other, timeline, split, ks[-1], most)
        tests = {f"{measure}@{k}": ours.against(theirs, measure, k) for k in ks for measure in MEASURES}
        figures["baselines"][name] = (theirs.figures(ks) or {}) | {"paired": tests}
    return figures, ours.by_user("ndcg", 10)
