"""The items that a user would rate highest."""

from functools import cached_property

import numpy as np
from torch import Tensor

from transnets.predictor.newest import Shift
from transnets.predictor.predictor import Predictor


class ByRating:
    """An item's score is its predicted rating, unclipped, less the standard error of the mean of its ratings
    and one more. So it takes several good reviews, not one, to reach the top.
    """

    def __init__(self, predictor: Predictor, items: np.ndarray | None = None) -> None:
        """The candidates are `items`, or else all that have a review."""
        self._predictor, counts = predictor, predictor.rating_counts
        if items is None:
            items = np.flatnonzero(predictor.known.worded.sizes("item") + counts).astype(np.int32)
        self.items, self._margins = items, predictor.deviation / np.sqrt(counts[items] + 1)

    def had_by(self, user: int) -> np.ndarray:
        """The places of the candidates for which the user has a known row."""
        known, (order, items) = self._predictor.known, self._sorted
        had = known.reviews.item[known.index.members("user", user)]
        places = items.searchsorted(had)
        return order[places[items[places] == had]]

    def scores(self, user: int) -> np.ndarray:
        network, outputs = self._predictor.weights["network"].weight and self._predictor.network, None
        if network and len(self.items):
            code = network.codes("user", np.array([user], np.int32))
            outputs = network.model.rate_items(
                code, self._codes, user, self.items, self._predictor.context(user, self.items)
            )
        return self._predictor.combine(user, self.items, outputs) - self._margins

    def top(
        self, user: int, k: int, excluded: np.ndarray, shift: Shift | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places among the candidates, as `excluded` are, and scores. Of equals, the earlier comes first."""
        if self._predictor.personal or shift:
            scores = self.scores(user) + shift.of(self.items) if shift else self.scores(user)
            scores[excluded] = -np.inf
            places = smallest(-scores, k)
            places = places[scores[places] > -np.inf]
            scores = scores[places]
        else:
            places = self._order[: k + len(excluded)]
            places = places[np.isin(places, excluded, invert=True, kind="sort")][:k]
            scores = self._predictor.combine(user, self.items[places], None) - self._margins[places]
        return places, scores

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The order that sorts the candidates; and them in that order, and then a number past any item's."""
        order = self.items.argsort()
        return order, np.append(self.items[order], np.int32(2**31 - 1))

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.scores(-1), kind="stable")

    @cached_property
    def _codes(self) -> Tensor:
        network = self._predictor.network
        return network.model.for_ranking(network.codes("item", self.items))


def smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, smallest first. Of equal values, the earlier comes first."""
    if count >= len(values):
        return values.argsort(kind="stable")
    places = np.flatnonzero(values <= np.partition(values, count)[count])
    return places[values[places].argsort(kind="stable")[:count]]
