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


class Rated(NamedTuple):
    """Held-out ratings, with what the closed forms say of them. No step of training changes that."""

    ratings: np.ndarray
    biases: np.ndarray
    terms: dict[str, np.ndarray]  # each before it is weighed
    unread: np.ndarray | bool  # where the network has no say
    scale: tuple[float, float]

    def weigh(self, outputs: np.ndarray) -> dict[str, Weight]:
        """Given the network's `outputs`."""
        return stack(self._with(outputs), self.biases, self.ratings, self.scale)

    def predict(self, outputs: np.ndarray, weights: dict[str, Weight]) -> np.ndarray:
        terms = self._with(outputs)
        added = sum(np.nan_to_num(weight.of(terms[name])) for name, weight in weights.items())
        return (self.biases + added).clip(*self.scale)

    def _with(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {"network": np.where(self.unread, np.nan, outputs)} | self.terms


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
    return dict(zip(terms, map(Weight, weights.tolist(), centres.tolist(), strict=True), strict=True))
