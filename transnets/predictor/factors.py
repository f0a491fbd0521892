"""Matrix factorisation by alternating least squares, with its penalty tuned on the validation split."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from transnets.config import Settings
from transnets.corpus.histories import OTHER, SIDES, Side
from transnets.corpus.reviews import Split
from transnets.kernels.ridge import solve_each
from transnets.predictor.biases import Biases, Effects, Product
from transnets.predictor.known import Known
from transnets.progress import Progress

# The penalties tried, in units of the one that would leave no factor at all. Each starts from the last.
PENALTIES = 0.8 ** np.arange(1, 21)
SWEEPS, LAST_SWEEPS = 2, 8  # over users and items: for each penalty, and then at most for the best


def fit_factors(known: Known, biases: Biases, settings: Settings) -> dict[str, Tensor]:
    """The weights of a `MatrixFactorisation`."""
    factors = _Factors(known, biases, settings.model.latent, settings.seed)
    best, chosen = factors.state(), None
    with Progress("factors", len(PENALTIES), "penalties") as progress:
        for penalty in factors.ceiling() * PENALTIES:
            progress.advance(1)
            *_, found = factors.sweeps(penalty, SWEEPS)
            if found[0] < best[0]:
                best, chosen = found, penalty
            elif found[0] > best[0] * 1.001:
                break
    if chosen:
        factors.tables = dict(best[1])
        further = factors.sweeps(chosen * max(settings.model.penalty, 1e-3), LAST_SWEEPS)
        best = min([*[best] * (settings.model.penalty == 1), *further], key=lambda state: state[0])
    weights = {"offset": torch.tensor(0.0 if settings.model.biases else biases.mean)}
    for side, table in best[1].items():
        if settings.model.biases:  # the predictor adds the tuned biases again
            table[:, 0] -= getattr(biases, side)
        weights[f"{side}_ids.table"] = torch.from_numpy(table)
    return weights


class _Factors:
    """A table's row holds an id's bias, and then its factors. The last is the unknown id's, all zeros."""

    def __init__(self, known: Known, biases: Biases, width: int, seed: int) -> None:
        self._known, self._biases, self._random = known, biases, np.random.default_rng(seed)
        self._held_out = known.reviews.rated(known.reviews.rows(Split.VALIDATION))
        self.tables = {
            side: np.pad(getattr(biases, side)[:, None], ((0, 0), (0, width))).astype(np.float32)
            for side in SIDES
        }

    def ceiling(self) -> float:
        """The largest singular value of the biases' errors, by power iteration."""
        users, items = self._known.pairs(rows := self._biases.rows)
        errors = self._known.ratings(rows) - self._biases.predict(users, items)
        vector: np.ndarray = self._random.normal(size=len(self.tables["item"]))
        for _ in range(10):
            vector /= np.linalg.norm(vector) or 1
            vector = np.bincount(items, errors * np.bincount(users, errors * vector[items])[users])
            value = float(np.linalg.norm(vector)) ** 0.5
        return value or 1.0

    def sweeps(self, penalty: float, count: int) -> Iterator[tuple[float, dict[Side, np.ndarray]]]:
        """A factor that a higher penalty has shrunk to nothing needs a nudge to grow again."""
        nudge = self._random.normal(0, 0.1 * self._biases.deviation**0.5, self.tables["item"].shape)
        nudge[:, 0] = 0
        self.tables["item"] = (self.tables["item"] + nudge).astype(np.float32)
        for _ in range(count):
            for side in SIDES:
                self._solve(side, penalty)
            yield self.state()

    def state(self) -> tuple[float, dict[Side, np.ndarray]]:
        """The validation MSE, and the tables that have it."""
        user, item = (self.tables[side] for side in SIDES)
        product = Product(user[:, 1:].copy(), item[:, 1:].copy())
        effects = Effects(self._biases.mean, user[:, 0], item[:, 0], np.zeros(0), (product,))
        predictions = effects.predict(*self._known.pairs(self._held_out)).clip(*self._known.corpus.scale)
        return float(np.mean((predictions - self._known.ratings(self._held_out)) ** 2)), dict(self.tables)

    def _solve(self, side: Side, penalty: float) -> None:
        starts, rows = self._known.rated.groups[side]
        table, others = self.tables[OTHER[side]].copy(), getattr(self._known.reviews, OTHER[side])[rows]
        targets = self._known.ratings(rows) - self._biases.mean - table[others, 0]
        table[:, 0] = 1
        root = (
            np.array([getattr(self._biases.shrinkage, side)] + [penalty] * (table.shape[1] - 1), np.float32)
            ** -0.5
        )
        features = table * root
        solution = solve_each(
            starts, lambda rows: torch.from_numpy(features.take(others[rows], axis=0)), len(root), targets, 1
        )
        self.tables[side] = np.pad(solution.weights * root, ((0, 1), (0, 0)))
