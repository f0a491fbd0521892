"""Who wrote what about which item, among the reviews that a model is allowed to read."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numba import njit
from torch import Tensor

from transnets.corpus.reviews import Reviews, Texts
from transnets.kernels.bags import stretches
from transnets.kernels.checks import Agree, alone, passes, runs_triton
from transnets.kernels.documents import Documents, Listed, Shelf, shared
from transnets.kernels.join import join, pick

Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")
OTHER: dict[Side, Side] = {"user": "item", "item": "user"}
Join = Callable[[Shelf, Tensor, Tensor, Tensor, int], Documents]
Listing = tuple[np.ndarray, np.ndarray, np.ndarray]  # a Shelf's starts and members, and each row's other side

SHORT_HISTORY = 64
MEMORY_SHARE = 0.5  # of a GPU's free memory, the most that histories take
CHECKED_ROWS = 32  # whose documents both the GPU and the CPU join at the start


class Index:
    """Each user's and each item's rows among `rows`, in that order."""

    def __init__(self, reviews: Reviews, rows: np.ndarray, groups: dict | None = None) -> None:
        """`groups` are worked out unless they are given."""
        self.reviews, self.rows = reviews, rows
        self.groups: dict[str, tuple[np.ndarray, np.ndarray]] = groups or {
            "user": group_by(reviews.user[rows], rows, reviews.users),
            "item": group_by(reviews.item[rows], rows, reviews.items),
        }

    def sizes(self, side: Side) -> np.ndarray:
        """The count of every owner, and last of the unknown one."""
        return np.append(np.diff(self.groups[side][0]), 0)

    def counts(self, side: Side, owners: np.ndarray) -> np.ndarray:
        """How many reviews each owner has. An unknown one, -1 or past the last, has none."""
        starts = self.groups[side][0]
        return starts.take(owners + 1, mode="clip") - starts.take(owners, mode="clip")

    def members(self, side: Side, owner: int) -> np.ndarray:
        """The rows of one owner's reviews."""
        starts, members = self.groups[side]
        return members[starts[owner] : starts[owner + 1]] if 0 <= owner < len(starts) - 1 else members[:0]

    def grouped(self, side: Side, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of several owners, one after another, and before them where each owner's start."""
        starts, members = self.groups[side]
        return stretches(members, starts[owners], self.counts(side, owners))[::-1]

    def parts(self, side: Side, owners: np.ndarray, rows: int) -> list[np.ndarray]:
        """`owners`, in runs that have about so many `rows`."""
        part = np.cumsum(self.counts(side, owners)) // rows
        return np.split(owners, 1 + np.flatnonzero(np.diff(part)))

    def own_review(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The row of each user's review of the item beside it, or -1."""
        by_user = (*self.groups["user"], self.reviews.item)
        return _find(users, items, by_user, (*self.groups["item"], self.reviews.user))


class Histories:
    """Documents, joined from the reviews of `index`. No other review can reach one.

    They are joined on `home`: on a GPU that has room for the reviews, and else on the host.
    If `causal`, a training example's documents hold no review that was written after it.
    """

    def __init__(
        self,
        index: Index,
        limit: int,
        device: torch.device,
        agree: Agree = alone,
        causal: bool = False,
        texts: Texts | None = None,
        listed: int = 0,
    ) -> None:
        """`texts` stand in for the reviews' own. With `listed`, documents are `Listed`, and so long."""
        reviews, rows = index.reviews, index.rows
        self.index, self.limit, self.device = index, limit, device
        self._causal, self._texts, self._groups = causal, texts or reviews.texts, dict(index.groups)
        if causal:
            by_time = Index(reviews, rows[np.argsort(reviews.time[rows], kind="stable")])
            for side, (starts, members) in by_time.groups.items():
                self._groups[f"{side}'s past"] = _pasts(starts, members, len(reviews.user))
        self.listed = min(listed, limit)
        if listed:
            places = np.arange(len(reviews.user) + 1)
            self._groups["review"] = places, places[:-1].astype(np.int32)
        on_host = self._shelve(torch.device("cpu"))
        self.home, self._shelves = torch.device("cpu"), on_host
        self._join: Join = join
        if runs_triton(device) and not passes(self._move_in, "gpu_join", agree):
            self.home, self._shelves = torch.device("cpu"), on_host
            self._join = partial(join, bound_for=device)

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        """See `join`. The arguments are on the host or on `home`, and the result is on `device`."""
        return self._read(side, side, owners, without, keys)

    def of_examples(
        self, side: Side, owners: Tensor, rows: Tensor, without: Tensor, keys: Tensor
    ) -> Documents:
        """As `documents`, for the training examples `rows`."""
        if self._causal:
            return self._read(side, f"{side}'s past", 2 * rows.int(), without, keys)
        return self.documents(side, owners, without, keys)

    def _read(self, side: Side, shelf: str, owners: Tensor, without: Tensor, keys: Tensor) -> Any:
        if not self.listed:
            return self.join(self._shelves[shelf], owners, without, keys)
        rows = pick(
            *self._groups[shelf], *(each.cpu().numpy() for each in (owners, without, keys)), self.listed
        )
        others = np.where(rows < 0, np.int32(-1), getattr(self.index.reviews, OTHER[side])[rows])
        each, none = torch.from_numpy(rows).flatten(), torch.full((rows.size,), -1)
        joined = self.join(self._shelves["review"], each, none, each, self.limit // self.listed)
        tokens, lengths = (part.unflatten(0, rows.shape) for part in joined)
        return Listed(tokens, lengths, upload(torch.from_numpy(others), self.device))

    def join(self, shelf: Shelf, owners: Tensor, without: Tensor, keys: Tensor, limit: int = 0) -> Documents:
        """As `documents`, from any shelf on `home`."""
        owners, without, keys = (upload(tensor, self.home) for tensor in (owners, without, keys))
        documents = self._join(shelf, owners, without, keys, limit or self.limit)
        return Documents(*(upload(tensor, self.device) for tensor in documents))

    def _shelve(self, device: torch.device) -> dict[str, Shelf]:
        def place(*arrays: np.ndarray) -> list[Tensor]:
            return [shared(array).to(device) for array in arrays]

        texts = place(self._texts.tokens, self._texts.offsets)
        return {side: Shelf(*texts, *place(*group)) for side, group in self._groups.items()}

    def _move_in(self) -> None:
        """Copy the shelves to the GPU. Raise unless they fit, and a sample of documents is the CPU's."""
        from transnets.kernels.gpu_join import gpu_join  # torch brings Triton only in its GPU builds

        on_host = self._shelves
        groups = [array for group in self._groups.values() for array in group]
        size = sum(array.nbytes for array in (self._texts.tokens, self._texts.offsets, *groups))
        if size > MEMORY_SHARE * (free := torch.cuda.mem_get_info(self.device)[0]):
            raise MemoryError(
                f"the reviews take {size / 2**30:.1f} GiB, and the GPU has {free / 2**30:.1f} free"
            )
        self.home, self._shelves, self._join = self.device, self._shelve(self.device), gpu_join

        random = np.random.default_rng(0)
        rows = np.append(random.choice(self.index.rows, CHECKED_ROWS), self.index.rows[-1])
        for side, column in ("user", self.index.reviews.user), ("item", self.index.reviews.item):
            busiest = np.diff(self._groups[side][0]).argmax()
            owners = np.append(column[rows], [busiest, -1]).astype(np.int32)
            keys = random.integers(-(2**31), 2**31, len(owners), np.int32)
            request = shared(owners), shared(np.append(rows, [-1, -1])), shared(keys)
            found = self.join(self._shelves[side], *request)
            if listed(found) != listed(join(on_host[side], *request, self.limit)):
                raise ArithmeticError(f"the GPU joined other {side} documents than the CPU")


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`. A copy from pinned memory does not make the host wait for the GPU."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def listed(documents: Documents) -> list[list[int]]:
    tokens, lengths = (tensor.cpu().numpy() for tensor in documents)
    return [row[:length].tolist() for row, length in zip(tokens, lengths, strict=True)]


def _pasts(starts: np.ndarray, members: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """From groups in time order, those in which the owner 2r has review r and all before it in its group."""
    bounds = np.zeros((count, 2), np.int64)
    bounds[members, 0] = np.repeat(starts[:-1], np.diff(starts))
    bounds[members, 1] = np.arange(len(members)) + 1
    return bounds.ravel(), members


@njit(cache=True, nogil=True)
def group_by(owners: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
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
def _find(users: np.ndarray, items: np.ndarray, by_user: Listing, by_item: Listing) -> np.ndarray:
    """A user's history is mostly short, and next to itself in memory. A long one gives way to the item's."""
    found = np.full(len(users), -1, np.int64)
    for pair in range(len(users)):
        user, item = users[pair], items[pair]
        if 0 <= user < len(by_user[0]) - 1 and 0 <= item < len(by_item[0]) - 1:
            count = by_user[0][user + 1] - by_user[0][user]
            if count <= SHORT_HISTORY or count <= by_item[0][item + 1] - by_item[0][item]:
                found[pair] = _search(by_user, user, item)
            else:
                found[pair] = _search(by_item, item, user)
    return found


@njit(cache=True, nogil=True, inline="always")
def _search(listing: Listing, owner: int, wanted: int) -> int:
    starts, members, others = listing
    found = -1
    for place in range(starts[owner], starts[owner + 1]):
        if others[members[place]] == wanted:
            found = members[place]
    return found
