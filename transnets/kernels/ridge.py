"""A ridge regression for every owner at once. Owners with about as many rows are solved as one batch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transnets.kernels.threads import in_parallel

BATCH_NUMBERS = 2**20  # in a batch's design matrices, so that they stay in the cache
SIZES_AN_OCTAVE = 4  # so a tenth of the rows, on average, are padding


class Solution(NamedTuple):
    weights: np.ndarray  # [owners, width]
    errors: np.ndarray  # [rows]: each target less its fitted value
    leverages: np.ndarray  # [rows]: without its own row, an error would be error / (1 − leverage)
    learnt: np.ndarray  # [width, width]: the prior's covariance less the posterior's, summed over the owners


def solve_each(
    starts: np.ndarray,
    design: Callable[[np.ndarray], Tensor],
    width: int,
    targets: np.ndarray,
    wanted: int = 4,
) -> Solution:
    """For each owner, the w that minimises |design(rows) w − targets[rows]|² + |w|².

    Owner o has the rows from `starts[o]` up to `starts[o + 1]`. `design` takes row numbers of any shape, and
    returns new float32 features along one more axis. Only the first `wanted` fields need be worked out.
    """

    def solve(owners: np.ndarray) -> tuple[np.ndarray, Solution]:
        rows, real = _padded(starts, owners)
        features = design(rows).mul_(torch.from_numpy(real)[..., None])
        values = torch.from_numpy(np.multiply(targets[rows], real, dtype=np.float32))[..., None]
        if rows.shape[1] < width:  # the same solution, from the smaller matrix
            inverse = _inverse(features)
            weights = features.mT @ (errors := inverse @ values)
            leverages, learnt = 1 - inverse.diagonal(dim1=1, dim2=2), torch.zeros(1)
            if wanted > 3:
                learnt = (inverse @ features).flatten(0, 1).T @ features.flatten(0, 1)
        else:
            covariance = _inverse(features.mT)
            errors = values - features @ (weights := covariance @ (features.mT @ values))
            leverages = torch.linalg.vecdot(features, features @ covariance if wanted > 2 else features)
            learnt = len(owners) * torch.eye(width) - covariance.sum(dim=0)
        by_row = errors.numpy()[real, 0], leverages.numpy()[real]
        return rows[real], Solution(weights[..., 0].numpy(), *by_row, learnt.numpy())

    batches = list(_batches(np.diff(starts), width))
    weights, learnt = np.zeros((len(starts) - 1, width), np.float32), np.zeros((width, width))
    errors, leverages = np.zeros((2, len(targets)), np.float32)
    for owners, (rows, part) in zip(batches, in_parallel(solve, batches), strict=True):
        weights[owners], errors[rows], leverages[rows] = part[:3]
        learnt += part.learnt
    return Solution(weights, errors, leverages, learnt)


def _inverse(vectors: Tensor) -> Tensor:
    """Of the identity plus the products of `vectors`. A long history of like rows needs float64 for it."""
    products = vectors @ vectors.mT
    products.diagonal(dim1=1, dim2=2).add_(1)
    factor, failed = torch.linalg.cholesky_ex(products)
    if failed.any() and vectors.dtype != torch.float64:
        return _inverse(vectors.double()).float()
    return torch.cholesky_inverse(factor)


def _batches(counts: np.ndarray, width: int) -> Iterator[np.ndarray]:
    owners = np.flatnonzero(counts)
    classes = np.ceil(SIZES_AN_OCTAVE * np.log2(counts[owners]))
    for each in np.unique(classes):
        alike = owners[classes == each]
        count = max(1, BATCH_NUMBERS // (counts[alike].max() * width))
        yield from np.split(alike, range(count, len(alike), count))


def _padded(starts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The owners' rows as [owners, size], and a mask of those that are no padding."""
    counts = (starts[owners + 1] - starts[owners])[:, None]
    real = (places := np.arange(counts.max())) < counts
    return starts[owners, None] + places * real, real
