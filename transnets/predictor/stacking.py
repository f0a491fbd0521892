"""Stacking: held-out reviews decide how much each term adds to the biases."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

EVIDENCE = 2.0  # standard errors of its paired gain, for the network's term to count


class Weight(NamedTuple):
    weight: float = 1.0
    centre: float = 0.0

    def of(self, term: np.ndarray) -> np.ndarray:
        """What `term` adds to a prediction."""
        return self.weight * (term - self.centre)


def stack(
    terms: dict[str, np.ndarray], base: np.ndarray, ratings: np.ndarray, scale: tuple[float, float]
) -> dict[str, Weight]:
    """The least-squares weight, from 0 to 1, of each term on top of `base`. NaN is a term's abstention.

    The result is never worse than `base` on these rows. Terms are centred first: a mere shift towards
    these rows' mean rating would pass for a gain from the text. The first term is dropped unless it gains
    by EVIDENCE standard errors, since a checkpoint is picked for doing well on these very rows.
    """
    masked = np.ma.masked_invalid(np.stack(list(terms.values())).astype(np.float64))
    centres = masked.mean(axis=1).filled(0)
    values, residuals = (masked - centres[:, None]).filled(0), ratings - base

    def solve(first: int) -> np.ndarray:
        weights = np.zeros(len(values))
        if len(used := first + np.flatnonzero(values[first:].std(axis=1) > 1e-9)):
            weights[used] = lsq_linear(values[used].T, residuals, (0, 1), "bvls").x
        return weights

    def errors(weights: np.ndarray) -> np.ndarray:
        return ((base + weights @ values).clip(*scale) - ratings) ** 2

    weights, without = solve(0), solve(1)
    if (saved := errors(without) - errors(weights)).sum() <= EVIDENCE * saved.std() * len(saved) ** 0.5:
        weights = without
    if errors(weights).sum() >= errors(0 * weights).sum():
        weights = 0 * weights
    return dict(zip(terms, map(Weight, weights.tolist(), centres.tolist()), strict=True))
