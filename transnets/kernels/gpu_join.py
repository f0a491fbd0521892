"""Join an owner's reviews into a document on a GPU, in Triton: token for token what `join` gives."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from transnets.kernels.documents import Documents, Shelf
from transnets.kernels.join import ROUNDS


def gpu_join(shelf: Shelf, owners: Tensor, without: Tensor, keys: Tensor, limit: int) -> Documents:
    """See `join`. Every tensor is on one device."""
    documents = Documents(
        torch.empty(len(owners), limit, dtype=torch.uint16, device=owners.device),
        torch.empty(len(owners), dtype=torch.int32, device=owners.device),
    )
    inputs = (tensor.contiguous() for tensor in (*shelf, owners, without, keys))
    with torch.cuda.device_of(owners):
        _join[(len(owners),)](*inputs, *documents, limit, ROUNDS=ROUNDS, REVIEWS=16, TOKENS=128)
    return documents


@triton.jit
def _mix(value: tl.tensor) -> tl.tensor:
    """The CPU's hash, from int64 to int64."""
    bits = value.to(tl.uint32)
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    bits = (bits ^ bits >> 13) * 0xC2B2AE35
    return (bits ^ bits >> 16).to(tl.int64)


@triton.jit
def _shuffled(places: tl.tensor, count: tl.tensor, key: tl.tensor, ROUNDS: tl.constexpr) -> tl.tensor:
    """The CPU's permutation, for a block of places at once."""
    places += _mix(key + ROUNDS * 0x9E3779B9) * count >> 32
    places = tl.where(places >= count, places - count, places)
    for _ in range(ROUNDS):
        salt = _mix(key)
        partners = (salt * count >> 32) - places
        partners = tl.where(partners < 0, partners + count, partners)
        places = tl.where((_mix(salt + tl.maximum(places, partners)) & 1) == 1, partners, places)
        key += 0x9E3779B9
    return places


@triton.jit(do_not_specialize=["owners", "without", "keys"])  # slices of a table, at any alignment
def _join(
    tokens: tl.tensor,
    offsets: tl.tensor,
    starts: tl.tensor,
    members: tl.tensor,
    owners: tl.tensor,
    without: tl.tensor,
    keys: tl.tensor,
    out: tl.tensor,
    lengths: tl.tensor,
    limit: tl.constexpr,
    ROUNDS: tl.constexpr,
    REVIEWS: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    """A program fills one document. It lays out REVIEWS reviews at a time, and then copies their tokens."""
    document = tl.program_id(0).to(tl.int64)
    owner, left_out = tl.load(owners + document), tl.load(without + document)
    key = tl.load(keys + document).to(tl.int64)
    start = tl.load(starts + owner, owner >= 0, 0)
    count = tl.load(starts + owner + 1, owner >= 0, 0) - start

    length, done = 0, 0
    while (done < count) & (length < limit):
        places = (done + tl.arange(0, REVIEWS)).to(tl.int64)
        reviews = tl.load(members + start + _shuffled(places, count, key, ROUNDS), places < count, 0)
        kept = (places < count) & (reviews != left_out)
        sources = tl.load(offsets + reviews, kept, 0)
        sizes = tl.minimum(tl.load(offsets + reviews + 1, kept, 0) - sources, limit).to(tl.int32)
        ends = length + tl.cumsum(sizes, axis=0)
        begins = ends - sizes
        filled = tl.minimum(length + tl.sum(sizes, axis=0), limit)

        for first in range(length, filled, TOKENS):
            slots = first + tl.arange(0, TOKENS)
            holds = (begins[None, :] <= slots[:, None]) & (slots[:, None] < ends[None, :])
            shifts = tl.sum(tl.where(holds, (sources - begins)[None, :], 0), axis=1)
            words = tl.load(tokens + shifts + slots, slots < filled)
            tl.store(out + document * limit + slots, words, slots < filled)
        length = filled
        done += REVIEWS
    tl.store(lengths + document, length)
