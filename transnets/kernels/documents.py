"""Token sequences as the kernels take them."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Documents(NamedTuple):
    """Document i is `tokens[i, :lengths[i]]`. The rest of its row is no padding: nothing reads it."""

    tokens: Tensor  # uint16 [documents, T]
    lengths: Tensor  # int32 [documents]


class Listed(NamedTuple):
    """Each owner's reviews one by one, as `Documents` with one more axis. Places left over have no tokens."""

    tokens: Tensor  # uint16 [owners, reviews, tokens]
    lengths: Tensor  # int32 [owners, reviews]
    others: Tensor  # int32 [owners, reviews]: a user's items, or an item's users; -1 in a place left over


class Shelf(NamedTuple):
    """Reviews grouped by an owner, a user or an item, each with its tokens held once.

    Owner o has the reviews `members[starts[o]:starts[o + 1]]`.
    Review r has the tokens `tokens[offsets[r]:offsets[r + 1]]`.
    """

    tokens: Tensor  # uint16
    offsets: Tensor  # int64
    starts: Tensor  # int64
    members: Tensor  # int32


def shared(array: np.ndarray) -> Tensor:
    """A tensor on the same memory, even if that is read-only, as memory maps and Arrow buffers are."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)
