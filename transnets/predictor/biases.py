"""The global mean plus a bias for each user and each item: the baseline to beat, and the default's start."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from transnets.corpus.reviews import Reviews, Split, or_now

SHRINKAGE_RANGE = (2.0**-3, 2.0**15)
TOLERANCE = 1e-4  # fitting ends when no item's bias moves by more than this share of the ratings' spread
MOST_SWEEPS = 100


class Product(NamedTuple):
    """`weight` × the inner product of a user's vector and an item's. The last rows are the unknown id's."""

    user: np.ndarray
    item: np.ndarray
    weight: float = 1.0

    def predict(self, users: np.ndarray | int, items: np.ndarray) -> np.ndarray:
        return self.weight * _products(
            self.user, self.item, np.broadcast_to(users, len(items)).astype(np.intp), items.astype(np.intp)
        )


class Effects(NamedTuple):
    """The part of a prediction that is a number for the user, a number for the item, and their products."""

    mean: float
    user: np.ndarray  # with a last entry for the unknown id, -1
    item: np.ndarray
    left_out: np.ndarray  # for each review, the prediction for its pair had that review been unknown
    products: tuple[Product, ...] = ()

    def predict(
        self, users: np.ndarray | int, items: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """`own` is the row of each pair's own review, or -1."""
        values = self.mean + self.user[users] + self.item[items]
        for product in self.products:
            values += product.predict(users, items)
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
            self.products + tuple(each._replace(weight=weight * each.weight) for each in other.products),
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
        self.deviation = float(ratings.std()) or 1.0
        self._tolerance = TOLERANCE * self.deviation
        self._user_counts = np.bincount(self._users, minlength=reviews.users + 1)
        self._item_counts = np.bincount(self._items, minlength=reviews.items + 1)
        self.user, self.item = np.zeros(reviews.users + 1), np.zeros(reviews.items + 1)
        self.refit(shrinkage)

    def refit(self, shrinkage: Shrinkage) -> None:
        """Solve for users and for items in turn, starting from the present values."""
        self.shrinkage = shrinkage
        for derived in ("parts_left_out", "so_far"):
            vars(self).pop(derived, None)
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

    def parts(self) -> tuple[Effects, Effects]:
        """The users' biases alone, and the items'."""
        of_user, of_item = self.user[self.reviews.user], self.item[self.reviews.item]
        of_user[self.rows], of_item[self.rows] = self.parts_left_out
        return (
            Effects(0.0, self.user, 0 * self.item, of_user.astype(np.float32)),
            Effects(0.0, 0 * self.user, self.item, of_item.astype(np.float32)),
        )

    @cached_property
    def so_far(self) -> np.ndarray:
        """float32 [5, reviews]: for each of `rows`, as the earlier ones alone would have it.

        These are the mean, the user's and the item's bias, and their numbers of ratings.
        """
        reviews, found = self.reviews, np.zeros((5, len(self.reviews.user)), np.float32)
        rows = self.rows[np.argsort(or_now(reviews.time[self.rows]), kind="stable")]
        found[:, rows] = _running(
            reviews.user[rows], reviews.item[rows], reviews.rating[rows], self.mean, *self.shrinkage
        )
        return found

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


@njit(cache=True, nogil=True, fastmath=True)
def _products(of_users: np.ndarray, of_items: np.ndarray, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    products = np.empty(len(items), np.float32)
    for pair in range(len(items)):
        first, second, total = of_users[users[pair]], of_items[items[pair]], np.float32(0)
        for column in range(len(first)):
            total += first[column] * second[column]
        products[pair] = total
    return products


@njit(cache=True, nogil=True)
def _running(
    users: np.ndarray, items: np.ndarray, ratings: np.ndarray, mean: float, of_user: float, of_item: float
) -> np.ndarray:
    """One pass in order. `mean` stands in before the first rating. The last two are the penalties."""
    by_user, by_item = np.zeros((users.max() + 1, 2)), np.zeros((items.max() + 1, 2))  # sums and counts
    found = np.empty((5, len(users)), np.float32)
    for index, rating in enumerate(ratings):
        user, item = by_user[users[index]], by_item[items[index]]
        user_bias, item_bias = user[0] / (user[1] + of_user), item[0] / (item[1] + of_item)
        found[:, index] = mean, user_bias, item_bias, user[1], item[1]
        mean += (rating - mean) / (index + 1)
        user[0], user[1] = user[0] + rating - mean - item_bias, user[1] + 1
        item[0], item[1] = item[0] + rating - mean - user_bias, item[1] + 1
    return found
