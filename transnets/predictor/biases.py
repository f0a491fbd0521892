"""The global mean plus a bias for each user and each item: the baseline to beat, and the default's start."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numba import njit

from transnets.corpus.reviews import Reviews, Split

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

    def plus(self, other: Effects, weight: float, centre: float) -> Effects:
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
        ratings = reviews.rating[rows]
        self.mean, self.deviation = float(ratings.mean(dtype=float)), float(ratings.std(dtype=float)) or 1.0
        self._user_counts = np.bincount(reviews.user[rows], minlength=reviews.users + 1)
        self._item_counts = np.bincount(reviews.item[rows], minlength=reviews.items + 1)
        self.user, self.item = np.zeros(reviews.users + 1), np.zeros(reviews.items + 1)
        self.refit(shrinkage)

    def refit(self, shrinkage: Shrinkage) -> None:
        """Solve for users and for items in turn, starting from the present values."""
        self.shrinkage, users, items = shrinkage, self.reviews.user, self.reviews.item
        for derived in ("left_out", "so_far"):
            vars(self).pop(derived, None)
        sums = partial(_residual_sums, self.rows, self.reviews.rating)
        for _ in range(MOST_SWEEPS):
            before = self.item
            self.item = sums(items, users, self.mean + self.user, len(self.item))
            self.item /= self._item_counts + shrinkage.item
            self.user = sums(users, items, self.mean + self.item, len(self.user))
            self.user /= self._user_counts + shrinkage.user
            if np.abs(self.item - before).max() <= TOLERANCE * self.deviation:
                break

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.mean + self.user[users] + self.item[items]

    def effects(self) -> Effects:
        return Effects(self.mean, self.user, self.item, self.mean + self.left_out.sum(axis=0))

    def parts(self) -> tuple[Effects, Effects]:
        """The users' biases alone, and the items'."""
        of_user, of_item = self.left_out
        return Effects(0.0, self.user, 0 * self.item, of_user), Effects(
            0.0, 0 * self.user, self.item, of_item
        )

    @cached_property
    def so_far(self) -> np.ndarray:
        """float32 [5, reviews]: for each of `rows`, as the earlier ones alone would have it.

        These are the mean, the user's and the item's bias, and their numbers of ratings.
        """
        reviews, found = self.reviews, np.zeros((5, len(self.reviews.user)), np.float32)
        rows = self.rows[np.argsort(reviews.time[self.rows], kind="stable")]
        found[:, rows] = _running(
            reviews.user[rows], reviews.item[rows], reviews.rating[rows], self.mean, *self.shrinkage
        )
        return found

    @cached_property
    def left_out(self) -> np.ndarray:
        """float32 [2, reviews]: each one's user's and item's bias, had they been fitted without it.

        Without its rating, a bias moves by the row's error times the variance that the bias would then
        have, in units of the noise. Belief propagation finds that variance: exactly where users and items
        form a tree, and closely otherwise.
        """
        reviews, rows, shrinkage = self.reviews, self.rows, self.shrinkage
        users, items = reviews.user[rows], reviews.item[rows]
        item_variance = 1 / (self._item_counts - 1 + shrinkage.item).astype(np.float32)[items]
        for _ in range(3):
            user_variance = 1 / (others_sums(users, 1 / (1 + item_variance)) + float(shrinkage.user))
            item_variance = 1 / (others_sums(items, 1 / (1 + user_variance)) + float(shrinkage.item))
        found = np.stack(
            [self.user.astype(np.float32)[reviews.user], self.item.astype(np.float32)[reviews.item]]
        )
        error = reviews.rating[rows] - self.mean - found.sum(axis=0)[rows]
        found[0, rows] -= error * user_variance
        found[1, rows] -= error * item_variance
        return found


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


@njit(cache=True, nogil=True)
def sums_by(owners: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """`np.bincount`, without its 64-bit copies of both arrays."""
    sums = np.zeros(count)
    for index, owner in enumerate(owners):
        sums[np.uint32(owner)] += values[index]
    return sums


@njit(cache=True, nogil=True)
def others_sums(owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """float32: for each value, the sum of its owner's other values."""
    sums, found = sums_by(owners, values, owners.max() + 1), np.empty(len(owners), np.float32)
    for index, owner in enumerate(owners):
        found[index] = sums[np.uint32(owner)] - values[index]
    return found


@njit(cache=True, nogil=True)
def _residual_sums(
    rows: np.ndarray,
    ratings: np.ndarray,
    owners: np.ndarray,
    others: np.ndarray,
    level: np.ndarray,
    count: int,
) -> np.ndarray:
    """For each owner, the sum of its ratings less the other side's `level`."""
    sums = np.zeros(count)
    for row in rows:
        sums[np.uint32(owners[row])] += ratings[row] - level[np.uint32(others[row])]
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
