"""The items that a user would rate highest."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit
from torch import Tensor

from transnets.predictor.newest import Shift
from transnets.predictor.predictor import Predictor


class Rated(NamedTuple):
    places: np.ndarray  # among the candidates, best first
    scores: np.ndarray
    ratings: np.ndarray  # unclipped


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

    def top(self, user: int, k: int, excluded: np.ndarray, shift: Shift | None = None) -> Rated:
        """`excluded` are places among the candidates, or -1. Of equals, the earlier comes first."""
        if self._predictor.personal or shift:
            scores = self.scores(user) + shift.of(self.items) if shift else self.scores(user)
            scores[excluded[excluded >= 0]] = -np.inf
            places = smallest(-scores, k)
            places = places[scores[places] > -np.inf]
            return Rated(places, scores[places], scores[places] + self._margins[places])
        places = _first(*self._order, excluded, min(k, len(self.items)))
        ratings = self._predictor.combine(user, self.items[places], None)
        return Rated(places, ratings - self._margins[places], ratings)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The order that sorts the candidates; and them in that order, and then a number past any item's."""
        order = self.items.argsort()
        return order, np.append(self.items[order], np.int32(2**31 - 1))

    @cached_property
    def _order(self) -> tuple[np.ndarray, np.ndarray]:
        """Where all users have one: the places, best first, and each place's turn."""
        order = np.argsort(-self.scores(-1), kind="stable")
        return order, order.argsort()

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


@njit(cache=True, nogil=True)
def _first(order: np.ndarray, turns: np.ndarray, excluded: np.ndarray, count: int) -> np.ndarray:
    free = np.ones(min(len(order), count + len(excluded)), np.bool_)
    for place in excluded:
        if place >= 0 and turns[place] < len(free):
            free[turns[place]] = False
    return order[: len(free)][free][:count]
