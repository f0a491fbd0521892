"""A ridge regression for every owner at once. Owners with about as many rows are solved as one batch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from transnets.kernels.threads import in_threads

BATCH_NUMBERS = 2**20  # in a batch's design matrices, so that they stay in the cache
ROUNDING = 4e-6  # keeps the products of a very long history positive definite
SIZES_AN_OCTAVE = 4  # so a tenth of the rows, on average, are padding


class Solution(NamedTuple):
    weights: np.ndarray  # [owners, width]
    errors: np.ndarray  # [rows]: each target less its fitted value
    leverages: np.ndarray  # [rows]: without its own row, an error would be error / (1 − leverage)
    learnt: np.ndarray  # [width, width]: the prior's covariance less the posterior's, summed over the owners


def solve_each(
    starts: np.ndarray, design: Callable[[Tensor], Tensor], width: int, targets: np.ndarray, wanted: int = 4
) -> Solution:
    """For each owner, the w that minimises |design(rows) w − targets[rows]|² + |w|².

    Owner o has the rows from `starts[o]` up to `starts[o + 1]`. `design` takes row numbers of any shape, and
    returns new float32 features along one more axis. Only the first `wanted` fields need be worked out.
    """
    given = torch.from_numpy(targets.astype(np.float32))
    weights = np.zeros((len(starts) - 1, width), np.float32)
    errors, leverages = np.zeros((2, len(targets)), np.float32)

    def solve(owners: np.ndarray) -> Tensor | float:
        rows, real = _padded(starts, owners)
        features, values = design(rows).mul_(real[..., None]), (given[rows] * real)[..., None]
        places, learnt = rows[real].numpy(), cast(Tensor | float, 0.0)
        if rows.shape[1] < width:  # the same solution, from the smaller matrix
            inverse = _inverse(features @ features.mT)
            solved = features.mT @ (left := inverse @ values)
            leverages[places] = (1 - inverse.diagonal(dim1=1, dim2=2))[real].numpy()
            if wanted > 3:
                learnt = (inverse @ features).flatten(0, 1).T @ features.flatten(0, 1)
        else:
            covariance = _inverse(features.mT @ features)
            left = values - features @ (solved := covariance @ (features.mT @ values))
            learnt = len(owners) * torch.eye(width) - covariance.sum(dim=0)
            if wanted > 2:
                leverages[places] = torch.linalg.vecdot(features, features @ covariance)[real].numpy()
        weights[owners], errors[places] = solved[..., 0].numpy(), left[..., 0][real].numpy()
        return learnt

    learnt = torch.zeros(width, width, dtype=torch.float64)
    for part in in_threads(solve, list(_batches(np.diff(starts), width))):
        learnt += part
    return Solution(weights, errors, leverages, learnt.numpy())


def _inverse(products: Tensor) -> Tensor:
    products.diagonal(dim1=1, dim2=2).mul_(1 + ROUNDING).add_(1)
    return torch.cholesky_inverse(torch.linalg.cholesky(products))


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
