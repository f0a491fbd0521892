"""How far to trust what the networks add to the biases. Held-out reviews decide."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

EVIDENCE = 2.0  # standard errors from zero, for the convolutions' term to stay in a finished model


class Trust(NamedTuple):
    weight: float = 1.0
    centre: float = 0.0

    def of(self, term: np.ndarray) -> np.ndarray:
        """What `term` adds to a prediction."""
        return self.weight * (term - self.centre)


def weigh(
    terms: np.ndarray, base: np.ndarray, ratings: np.ndarray, scale: tuple[float, float], evidence: float = 0
) -> list[Trust]:
    """The least-squares weight, from 0 to 1, of each of `terms` [terms, rows] on top of `base`.

    The result is never worse than `base` on these rows. Terms are centred first: a mere shift towards
    these rows' mean rating would pass for a gain from the text. The first term is dropped unless it stands
    `evidence` standard errors from zero, since its checkpoint was picked for doing well on these very rows.
    """
    centres = terms.mean(axis=1, dtype=np.float64)
    terms, residuals = terms - centres[:, None], ratings - base

    def solve(first: int) -> np.ndarray:
        weights = np.zeros(len(terms))
        if len(used := first + np.flatnonzero(terms[first:].std(axis=1) > 1e-9)):
            weights[used] = lsq_linear(terms[used].T, residuals, (0, 1), "bvls").x
        return weights

    def error(weights: np.ndarray) -> float:
        return float(np.sum(((base + weights @ terms).clip(*scale) - ratings) ** 2))

    weights, without = solve(0), solve(1)
    if error(without) - error(weights) <= evidence**2 * error(weights) / len(ratings):
        weights = without
    if error(weights) >= error(0 * weights):
        weights = 0 * weights
    return [Trust(*pair) for pair in zip(weights.tolist(), centres.tolist(), strict=True)]
