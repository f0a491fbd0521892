"""A user's best items."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from transnets.evaluation.scorer import Scorer


class Ranked(NamedTuple):
    places: np.ndarray  # among the catalogue's items, best first
    predictions: np.ndarray
    scores: np.ndarray


class Catalogue:
    """Items to rank: by default, all that have a review.

    An item's score is its predicted rating, unclipped, less the standard error of the mean of its ratings
    and one more. So it takes several good reviews, not one, to reach the top.
    """

    def __init__(self, scorer: Scorer, spread: float, items: np.ndarray | None = None) -> None:
        """`spread` is the standard deviation of the ratings."""
        self._scorer, histories = scorer, scorer.histories
        if items is None:
            items = np.arange(histories.reviews.items, dtype=np.int32)
            items = items[histories.counts("item", items) > 0]
        self.items = items
        self._margins = spread / np.sqrt(histories.counts("item", items) + 1)
        self._fixed = (scorer.base.item[items] if scorer.base else 0) - self._margins
        self._places = np.full(histories.reviews.items + 1, -1, np.int32)
        self._places[items] = np.arange(len(items))

    def scores(self, user: int) -> np.ndarray:
        """Every item's score, but minus infinity for those that the user has reviewed."""
        scorer, scores = self._scorer, self._fixed + self._level(user)
        if scorer.trust.weight and len(self.items):
            code = scorer.codes("user", np.array([user], np.int32))
            network = scorer.model.rate_items(code, self._codes, user, self.items)
            scores += scorer.trusted(network, user, self.items)
        scores[self._reviewed(user)] = -np.inf
        return scores

    def top(self, user: int, k: int) -> Ranked:
        """Of items with one score, the earlier in the catalogue comes first."""
        if self._scorer.trust.weight:
            scores = self.scores(user)
            places = smallest(-scores, k)
            places = places[scores[places] > -np.inf]
            scores = scores[places]
        else:  # without the network's term, every user has the items in one order
            reviewed = self._reviewed(user)
            places = self._order[: k + len(reviewed)]
            places = places[np.isin(places, reviewed, invert=True, kind="sort")][:k]
            scores = self._fixed[places] + self._level(user)
        return Ranked(places, (scores + self._margins[places]).clip(*self._scorer.scale), scores)

    def _level(self, user: int) -> float:
        base = self._scorer.base
        return base.mean + base.user[user] if base else 0.0

    def _reviewed(self, user: int) -> np.ndarray:
        """Their places in the catalogue."""
        histories = self._scorer.histories
        places = self._places[histories.reviews.item[histories.members("user", user)]]
        return places[places >= 0]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self._fixed, kind="stable")

    @cached_property
    def _codes(self) -> Tensor:
        return self._scorer.model.for_ranking(self._scorer.codes("item", self.items))


def smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, smallest first. Of equal values, the earlier comes first."""
    if count >= len(values):
        return values.argsort(kind="stable")
    places = np.flatnonzero(values <= np.partition(values, count)[count])
    return places[values[places].argsort(kind="stable")[:count]]
