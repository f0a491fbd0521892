"""Who wrote what about which item, among the reviews that a model is allowed to read."""

from typing import Literal

import numpy as np
import torch
from numba import njit
from torch import Tensor

from transnets.corpus.reviews import Reviews
from transnets.kernels.documents import Documents, Shelf, shared
from transnets.kernels.join import join

Side = Literal["user", "item"]


class Histories:
    """Each user's and each item's reviews among `rows`. No other review can reach a document."""

    def __init__(self, reviews: Reviews, rows: np.ndarray, limit: int, device: torch.device) -> None:
        self.reviews, self.rows, self.limit, self.device = reviews, rows, limit, device
        self._groups = {
            "user": _group(reviews.user[rows], rows, reviews.users),
            "item": _group(reviews.item[rows], rows, reviews.items),
        }
        texts = shared(reviews.texts.tokens), shared(reviews.texts.offsets)
        self._shelves = {side: Shelf(*texts, *map(shared, group)) for side, group in self._groups.items()}

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        """See `join`. The arguments are on the host, and the result is on this object's device."""
        documents = join(self._shelves[side], owners, without, keys, self.limit)
        return Documents(*(tensor.to(self.device) for tensor in documents))

    def counts(self, side: Side, owners: np.ndarray) -> np.ndarray:
        """How many reviews each owner has. An unknown one, -1, has none."""
        starts = self._groups[side][0]
        return np.where(owners < 0, 0, starts[owners + 1] - starts[owners])

    def own_review(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The row of each user's review of the item beside it, or -1."""
        return _find(users, items, *self._groups["user"], shared(self.reviews.item).numpy())


@njit(cache=True, nogil=True)
def _group(owners: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort of `rows` by owner: the `starts` and `members` of a Shelf."""
    ends = np.zeros(count + 2, np.int64)
    for owner in owners:
        ends[owner + 2] += 1
    for owner in range(count):
        ends[owner + 2] += ends[owner + 1]
    members = np.empty(len(rows), np.int32)
    for index, owner in enumerate(owners):
        members[ends[owner + 1]] = rows[index]
        ends[owner + 1] += 1
    return ends[:-1], members


@njit(cache=True, nogil=True)
def _find(
    users: np.ndarray, items: np.ndarray, starts: np.ndarray, members: np.ndarray, reviewed: np.ndarray
) -> np.ndarray:
    found = np.full(len(users), -1, np.int64)
    for pair, user in enumerate(users):
        if user >= 0:
            for row in members[starts[user] : starts[user + 1]]:
                if reviewed[row] == items[pair]:
                    found[pair] = row
    return found
