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
        self._by_number = np.argsort(items, kind="stable")
        self._numbers = items[self._by_number]

    def scores(self, user: int) -> np.ndarray:
        """Every item's score, but minus infinity for those that the user has reviewed."""
        scorer = self._scorer
        scores = self._fixed + (scorer.base.mean + scorer.base.user[user] if scorer.base else 0)
        if scorer.trust.weight and len(self.items):
            code = scorer.codes("user", np.array([user], np.int32))
            scores = scorer.combine(scores, scorer.model.rate_items(code, self._codes, user, self.items))
        reviewed = scorer.histories.reviews.item[scorer.histories.members("user", user)]
        places = self._numbers.searchsorted(reviewed).clip(max=len(self.items) - 1)
        if len(self.items):
            scores[self._by_number[places[self._numbers[places] == reviewed]]] = -np.inf
        return scores

    def top(self, user: int, k: int) -> Ranked:
        """Of items with one score, the earlier in the catalogue comes first."""
        scores = self.scores(user)
        lowest = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
        places = np.flatnonzero(scores >= max(lowest, np.finfo(float).min))
        places = places[np.argsort(-scores[places], kind="stable")[:k]]
        predictions = (scores[places] + self._margins[places]).clip(*self._scorer.scale)
        return Ranked(places, predictions, scores[places])

    @cached_property
    def _codes(self) -> Tensor:
        return self._scorer.model.for_ranking(self._scorer.codes("item", self.items))
