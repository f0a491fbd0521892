"""Join an owner's reviews, in random order, into a document, on a CPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numba import njit
from torch import Tensor

from transnets.kernels.documents import Documents, Shelf
from transnets.kernels.lanes import prefetch

ROUNDS = 12  # of the shuffle: two reviews keep their distance through all of them once in 4,096 times
AHEAD = 8  # reviews that are picked at once, so that their cache misses overlap
PREFETCHED_TOKENS = 192  # about a review
THREADS = 8  # that join for a GPU whose memory is too small: one would be several times slower than its step


def join(
    shelf: Shelf,
    owners: Tensor,
    without: Tensor,
    keys: Tensor,
    limit: int,
    bound_for: torch.device | None = None,
) -> Documents:
    """One document for each of `owners` (int32, -1 for nobody), cut to `limit` tokens.

    The review `without[i]` (int64, -1 for none) is left out, and `keys[i]` (int32) decides the order.
    Documents `bound_for` another device are joined by several threads, and for a GPU in pinned memory.
    """
    empty = partial(torch.empty, pin_memory=bound_for is not None and bound_for.type == "cuda")
    documents = Documents(
        empty(len(owners), limit, dtype=torch.uint16), empty(len(owners), dtype=torch.int32)
    )
    arrays, columns = (
        [each.numpy() for each in part] for part in (shelf, (owners, without, keys, *documents))
    )
    if bound_for is not None:
        parts = zip(*(np.array_split(column, THREADS) for column in columns), strict=True)
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda part: _join(*arrays, *part), parts))
    else:
        _join(*arrays, *columns)
    return documents


@njit(cache=True, nogil=True)
def pick(
    starts: np.ndarray,
    members: np.ndarray,
    owners: np.ndarray,
    without: np.ndarray,
    keys: np.ndarray,
    most: int,
) -> np.ndarray:
    """int32 [owners, most]: the reviews with which `join` would begin, and -1 where there are no more."""
    picked, salts = np.full((len(owners), most), -1, np.int32), np.zeros(ROUNDS + 1, np.int64)
    for index, owner in enumerate(owners):
        count, taken = starts[owner + 1] - starts[owner] if owner >= 0 else 0, 0
        _salt(keys[index], salts)
        for place in range(min(count, most + 1)):
            review = members[starts[owner] + _shuffled(place, count, salts)]
            if review != without[index] and taken < most:
                picked[index, taken] = review
                taken += 1
    return picked


@njit(cache=True, nogil=True, inline="always")
def _salt(key: int, salts: np.ndarray) -> None:
    for index in range(ROUNDS + 1):
        salts[index] = _mix(key + index * 0x9E3779B9)


@njit(cache=True, nogil=True)
def _mix(value: int) -> int:
    """A 32-bit hash (the finaliser of MurmurHash3), in arithmetic that a GPU repeats exactly."""
    value &= 0xFFFFFFFF
    value = (value ^ value >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    value = (value ^ value >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return value ^ value >> 16


@njit(cache=True, nogil=True)
def _shuffled(place: int, count: int, salts: np.ndarray) -> int:
    """Where a random permutation of `count` things sends `place`.

    This is the swap-or-not shuffle after a rotation. It needs no table, so the first few reviews of
    an item with 100,000 cost no more than those of an item with ten.
    """
    place += salts[ROUNDS] * count >> 32
    place -= count if place >= count else 0
    for index in range(ROUNDS):
        salt = salts[index]
        partner = (salt * count >> 32) - place
        partner += count if partner < 0 else 0
        place = partner if _mix(salt + max(place, partner)) & 1 else place
    return place


@njit(cache=True, nogil=True)
def _join(
    tokens: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    owners: np.ndarray,
    without: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Each document is planned before it is copied, so that its reviews come from memory side by side."""
    limit = out.shape[1]
    salts, ahead = np.zeros(ROUNDS + 1, np.int64), np.empty(AHEAD, np.int64)
    pieces = np.empty((limit, 2), np.uint64)  # where each review starts, and how much of it fits
    for document in range(len(owners)):
        owner = owners[document]
        count = starts[owner + 1] - starts[owner] if owner >= 0 else 0
        if count > 1:
            _salt(keys[document], salts)
        length = taken = 0
        for place in range(count):
            if place % AHEAD == 0:
                for turn in range(min(AHEAD, count - place)):
                    ahead[turn] = starts[owner] + (_shuffled(place + turn, count, salts) if count > 1 else 0)
                    prefetch(members, ahead[turn], 1)
                for turn in range(min(AHEAD, count - place)):
                    ahead[turn] = members[ahead[turn]]
                    prefetch(offsets, ahead[turn], 1)
            review = ahead[place % AHEAD]
            size = min(offsets[review + 1] - offsets[review], limit - length)
            if size and review != without[document]:
                prefetch(tokens, offsets[review], PREFETCHED_TOKENS)
                pieces[taken, 0], pieces[taken, 1] = offsets[review], size
                length, taken = length + size, taken + 1
            if length == limit:
                break
        lengths[document], end = length, np.uint64(0)
        for piece in range(taken):
            source, size = pieces[piece, 0], pieces[piece, 1]
            for index in range(size):
                out[document, end + index] = tokens[source + index]
            end += size
