"""The global mean plus a bias for each user and each item: the baseline to beat, and the default's start."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from transnets.corpus.reviews import Reviews, Split

SHRINKAGE_RANGE = (2.0**-3, 2.0**15)
TOLERANCE = 1e-4  # fitting ends when no item's bias moves by more than this share of the ratings' spread
MOST_SWEEPS = 100


class Effects(NamedTuple):
    """The part of a prediction that is a number for the user plus a number for the item."""

    mean: float
    user: np.ndarray  # with a last entry for the unknown id, -1
    item: np.ndarray
    left_out: np.ndarray  # for each review, the prediction for its pair had that review been unknown

    def predict(
        self, users: np.ndarray | int, items: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """`own` is the row of each pair's own review, or -1."""
        values = self.mean + self.user[users] + self.item[items]
        if own is not None and (reviewed := own >= 0).any():
            values[reviewed] = self.left_out[own[reviewed]]
        return values

    def plus(self, other: "Effects", weight: float, centre: float) -> "Effects":
        """These effects plus `weight × (other − centre)`."""
        return Effects(
            self.mean + weight * (other.mean - centre),
            self.user + weight * other.user,
            self.item + weight * other.item,
            self.left_out + np.float32(weight) * (other.left_out - np.float32(centre)),
        )


class Shrinkage(NamedTuple):
    """The ridge penalties: a bias is fitted as if it had this many more ratings at the mean."""

    user: float
    item: float


class Biases:
    """Ridge regression on the ratings of `rows`. The id -1, and an id with no such rating, has no bias."""

    def __init__(self, reviews: Reviews, rows: np.ndarray, shrinkage: Shrinkage) -> None:
        self.reviews, self.rows = reviews, rows
        self._users, self._items = reviews.user[rows], reviews.item[rows]
        ratings = reviews.rating[rows].astype(np.float64)
        self.mean = float(ratings.mean())
        self._centred = ratings - self.mean
        self._tolerance = TOLERANCE * float(ratings.std())
        self._user_counts = np.bincount(self._users, minlength=reviews.users + 1)
        self._item_counts = np.bincount(self._items, minlength=reviews.items + 1)
        self.user, self.item = np.zeros(reviews.users + 1), np.zeros(reviews.items + 1)
        self.refit(shrinkage)

    def refit(self, shrinkage: Shrinkage) -> None:
        """Solve for users and for items in turn, starting from the present values."""
        self.shrinkage = shrinkage
        vars(self).pop("parts_left_out", None)
        for _ in range(MOST_SWEEPS):
            before = self.item
            self.item = _sums(self._items, self._users, self._centred, self.user, len(self.item))
            self.item /= self._item_counts + shrinkage.item
            self.user = _sums(self._users, self._items, self._centred, self.item, len(self.user))
            self.user /= self._user_counts + shrinkage.user
            if np.abs(self.item - before).max() <= self._tolerance:
                break

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.mean + self.user[users] + self.item[items]

    def effects(self) -> Effects:
        left_out = self.predict(self.reviews.user, self.reviews.item)
        left_out[self.rows] = self.mean + np.add(*self.parts_left_out)
        return Effects(self.mean, self.user, self.item, left_out.astype(np.float32))

    @cached_property
    def parts_left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of `rows`, its user's and its item's bias had they been fitted without that row.

        Without its rating, a bias moves by the row's error times the variance that the bias would then
        have, in units of the noise. Belief propagation finds that variance: exactly where users and items
        form a tree, and closely otherwise.
        """
        users, items = self._users, self._items
        item_variance = 1 / (self._item_counts[items] - 1 + self.shrinkage.item)
        for _ in range(3):
            user_variance = _variance_without(users, item_variance, self.shrinkage.user)
            item_variance = _variance_without(items, user_variance, self.shrinkage.item)
        user, item = self.user[users], self.item[items]
        error = self._centred - user - item
        return user - error * user_variance, item - error * item_variance


def tune_shrinkage(reviews: Reviews, scale: tuple[float, float]) -> Shrinkage:
    """The penalties with which biases fitted on the training split do best on the validation split."""
    held_out = reviews.rated(reviews.rows(Split.VALIDATION))
    users, items, ratings = reviews.user[held_out], reviews.item[held_out], reviews.rating[held_out]
    best = Shrinkage(4.0, 8.0)
    biases = Biases(reviews, reviews.rated(reviews.rows(Split.TRAIN)), best)
    errors: dict[Shrinkage, float] = {}

    def error(shrinkage: Shrinkage) -> float:
        if shrinkage not in errors:
            biases.refit(shrinkage)
            errors[shrinkage] = float(np.mean((biases.predict(users, items).clip(*scale) - ratings) ** 2))
        return errors[shrinkage]

    for factor in (4.0, 2.0, 2.0**0.5):  # a compass search, in ever smaller steps
        while True:
            moves = [(best.user * factor, best.item), (best.user / factor, best.item)]
            moves += [(best.user, best.item * factor), (best.user, best.item / factor)]
            near = [Shrinkage(*np.clip(move, *SHRINKAGE_RANGE).round(4).tolist()) for move in moves]
            if error(better := min(near, key=error)) >= error(best) - 1e-7:
                break
            best = better
    return best


def _variance_without(owners: np.ndarray, other_variance: np.ndarray, shrinkage: float) -> np.ndarray:
    """For each rating, the variance of its owner's bias given the owner's other ratings."""
    evidence = 1 / (1 + other_variance)
    return 1 / (np.bincount(owners, evidence)[owners] - evidence + shrinkage)


@njit(cache=True, nogil=True)
def _sums(
    owners: np.ndarray, others: np.ndarray, ratings: np.ndarray, other_bias: np.ndarray, count: int
) -> np.ndarray:
    """For each owner, the sum of its ratings less the other side's biases."""
    sums = np.zeros(count)
    for index in range(len(owners)):
        sums[np.uint32(owners[index])] += ratings[index] - other_bias[np.uint32(others[index])]
    return sums
