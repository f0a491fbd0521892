"""A ridge regression for every owner at once. Owners with about as many rows are solved as one batch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transnets.kernels.threads import in_threads

BATCH_NUMBERS = 2**20  # in a batch's design matrices, so that they stay in the cache
SIZES_AN_OCTAVE = 4  # so a tenth of the rows, on average, are padding


class Solution(NamedTuple):
    weights: np.ndarray  # [owners, width]
    errors: np.ndarray  # [rows]: each target less its fitted value
    leverages: np.ndarray  # [rows]: without its own row, an error would be error / (1 − leverage)
    learnt: np.ndarray  # [width, width]: the prior's covariance less the posterior's, summed over the owners


def solve_each(
    starts: np.ndarray, design: Callable[[Tensor], Tensor], width: int, targets: np.ndarray, full: bool = True
) -> Solution:
    """For each owner, the w that minimises |design(rows) w − targets[rows]|² + |w|².

    Owner o has the rows from `starts[o]` up to `starts[o + 1]`. `design` takes row numbers of any shape, and
    returns new float32 features along one more axis. Unless `full`, only `weights` are worked out.
    """
    wanted = torch.from_numpy(targets.astype(np.float32))
    weights = np.zeros((len(starts) - 1, width), np.float32)
    errors, leverages = np.zeros((2, len(targets)), np.float32)

    def solve(owners: np.ndarray) -> Tensor | float:
        rows, real = _padded(starts, owners)
        features, values = design(rows).mul_(real[..., None]), (wanted[rows] * real)[..., None]
        if rows.shape[1] < width:  # the same solution, from the smaller matrix
            gains = _inverse(features @ features.mT) @ features
            solved = gains.mT @ values
        else:
            covariance = _inverse(features.mT @ features)
            gains = features @ covariance if full else features
            solved = covariance @ (features.mT @ values)
        weights[owners] = solved[..., 0].numpy()
        if not full:
            return 0.0
        places = rows[real].numpy()
        errors[places] = (values - features @ solved)[..., 0][real].numpy()
        leverages[places] = torch.linalg.vecdot(features, gains)[real].numpy()
        return gains.flatten(0, 1).T @ features.flatten(0, 1)

    learnt = torch.zeros(width, width, dtype=torch.float64)
    for part in in_threads(solve, list(_batches(np.diff(starts), width))):
        learnt += part
    return Solution(weights, errors, leverages, learnt.numpy())


def _inverse(products: Tensor) -> Tensor:
    products.diagonal(dim1=1, dim2=2).add_(1)
    return torch.linalg.inv(products)


def _batches(counts: np.ndarray, width: int) -> Iterator[np.ndarray]:
    owners = np.flatnonzero(counts)
    classes = np.ceil(SIZES_AN_OCTAVE * np.log2(counts[owners]))
    for each in np.unique(classes):
        alike = owners[classes == each]
        count = max(1, BATCH_NUMBERS // (counts[alike].max() * width))
        yield from np.split(alike, range(count, len(alike), count))


def _padded(starts: np.ndarray, owners: np.ndarray) -> tuple[Tensor, Tensor]:
    """The owners' rows as [owners, size], and a mask of those that are no padding."""
    counts = (starts[owners + 1] - starts[owners])[:, None]
    real = (places := np.arange(counts.max())) < counts
    return torch.from_numpy(starts[owners, None] + places * real), torch.from_numpy(real)
