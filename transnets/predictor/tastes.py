"""Tastes: each user's ridge regression on the traits of the items they rated, and each item's on its users'.

All the owners of a side share one Gaussian prior, whose covariance is learnt from them. So a short history
moves a taste only in the directions in which long histories were seen to differ. The items' regressions,
their "appeal", explain what the users' leave over. A new owner needs one small solve, and no training.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transnets.corpus.histories import OTHER, SIDES, Side
from transnets.corpus.reviews import Split
from transnets.kernels.ridge import Solution, solve_each
from transnets.predictor.biases import Biases, Effects, Product, sums_by
from transnets.predictor.known import Known
from transnets.predictor.traits import Traits, fit_traits
from transnets.progress import Progress

TERMS: dict[str, Side] = {"taste": "user", "appeal": "item"}  # whose regressions each is, in their order
FIRST_PENALTY = {"user": 8.0, "item": 15.0}  # on the weights, before the prior is learnt
BIAS_LENGTH = {"user": 0.2, "item": 0.4}  # a side's bias as one more trait, beside `traits.LENGTHS`
PRIOR_INERTIA = 100.0  # in owners: how firmly each round holds to the prior of the last
NOISE_SHRINKAGE = 10.0  # in ratings: how firmly an owner's noise holds to everyone's
MOST_ROUNDS, PROGRESS = 6, 0.005  # a round must add this share to the gain on the validation split
PRIOR_ROWS, PRIOR_OWNERS = 1_000_000, 2000  # the rounds read every nth owner, if that leaves about as many
EVIDENCE = 2.0  # standard errors of its paired gain on the validation split, for a term to be kept
MOST_GAIN = 2.0
SOLVED_ROWS = 4_000_000  # about so many at once, as each then takes some 50 bytes


class Tastes(NamedTuple):
    """One side's regressions. Each table has a last row for the unknown id."""

    traits: Traits  # of the other side
    bias: np.ndarray  # [2]: the offset and the factor that make the other side's bias a trait
    root: np.ndarray  # [width, width]: the prior's covariance is root @ root.T, in units of the noise
    tuning: np.ndarray  # [2]: the rounds that learnt the prior, and the gain by which the term is multiplied
    features: np.ndarray  # [others, width]: 1, the bias, and the traits
    weights: np.ndarray  # [owners, width]
    noise: np.ndarray  # [owners]: the variance of each one's errors, over everyone's
    left_out: np.ndarray  # [reviews]

    def effects(self, side: Side) -> Effects:
        user, item = (self.weights, self.features) if side == "user" else (self.features, self.weights)
        return Effects(0.0, np.zeros(len(user)), np.zeros(len(item)), self.left_out, (Product(user, item),))


type Round = tuple[Tastes, Solution]  # a prior, and the regressions under it


class _Regressions:
    """Those of `owners`, on the ratings less the other side's biases and the `earlier` term.

    If the run is causal, a row has the other side's traits and bias as they stood before it. The earlier
    term has learnt from later rows, and so is left in.
    """

    def __init__(
        self, known: Known, biases: Biases, side: Side, owners: np.ndarray, of: Tastes, earlier: Tastes | None
    ) -> None:
        self.known, self.biases, self.side, self.owners = known, biases, side, owners
        reviews, other = known.reviews, OTHER[side]
        self.starts, self.rows = known.rated.grouped(side, owners)
        self.others, own, theirs = getattr(reviews, other)[self.rows], SIDES.index(side), SIDES.index(other)
        self.own_bias, self.features = biases.left_out[own, self.rows], of.features
        self.scales = np.broadcast_to(np.float32(1), len(self.rows))  # a noisy user's ratings say less
        if known.causal:
            traits, lines = of.traits.so_far(known, other, _distinct(self.others))
            self.features, self.others = np.pad(traits, [(0, 0), (2, 0)]), lines[self.rows]
            self.features[1:, 0] = 1
            self.own_bias *= self.others > 0
            mean, bias = biases.so_far[0, self.rows], biases.so_far[1 + theirs, self.rows]
        else:
            mean, bias = biases.mean, biases.left_out[theirs, self.rows]
        self.targets = reviews.rating[self.rows] - mean - bias
        self.bias = _as_trait(bias, of.bias) * self.features[self.others, 0]  # without the row's own rating
        if earlier and not known.causal:
            self.targets -= earlier.left_out[self.rows]
            self.scales = (earlier.noise**-0.5)[self.others]
        if len(used := _distinct(self.others)) < len(self.features) // 2:  # as for a few new reviews
            self.features, self.others = self.features[used], used.searchsorted(self.others)

    def solve(self, tastes: Tastes, wanted: int = 4) -> Solution:
        root, others, scales, bias = tastes.root, self.others, self.scales, self.bias
        features = self.features @ (root * (np.arange(len(root)) != 1)[:, None])

        def design(rows: np.ndarray) -> Tensor:
            arrays = features.take(others[rows], axis=0), bias[rows, None], root[1].copy(), scales[rows, None]
            found, *product, scale = map(torch.from_numpy, arrays)
            return found.addcmul_(*product).mul_(scale)

        return solve_each(self.starts, design, len(root), self.targets * scales, wanted)

    def misfit(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """Each owner's sum of squared errors, and its degrees of freedom."""
        places = np.repeat(np.arange(count := len(self.owners), dtype=np.int32), np.diff(self.starts))
        return sums_by(places, solution.errors**2, count), sums_by(places, 1 - solution.leverages, count)

    def weights(self, tastes: Tastes, solution: Solution) -> np.ndarray:
        """The regression's intercept takes the place of the owner's bias, so the term is their difference."""
        weights = solution.weights @ tastes.root.T
        weights[:, 0] -= getattr(self.biases, self.side)[self.owners]
        return weights

    def rounds(self, tastes: Tastes, progress: Progress) -> Iterator[Round]:
        """Empirical Bayes: after each solve, MacKay's update of the prior's covariance."""
        while True:
            solution = self.solve(tastes)
            progress.advance(1)
            yield tastes, solution
            common, noise = _variances(*self.misfit(solution))
            weights, inertia = (
                solution.weights / np.sqrt(common * noise[:, None]),
                PRIOR_INERTIA * np.eye(len(tastes.root)),
            )
            values, axes = np.linalg.eigh(solution.learnt + inertia)
            whiten = axes / np.sqrt(values) @ axes.T
            change = np.linalg.cholesky(whiten @ (weights.T @ weights + inertia) @ whiten)
            tastes = tastes._replace(root=(tastes.root @ change).astype(np.float32))

    def fill(self, tastes: Tastes, solution: Solution) -> np.ndarray:
        """Write the owners' `weights` and `left_out`. Returns the rows whose own review is in the traits."""
        known, gain = self.known, tastes.tuning[1]
        tastes.weights[self.owners] = gain * self.weights(tastes, solution)
        rows = known.index.grouped(self.side, self.owners)[1]
        unrated = rows[np.isnan(known.reviews.rating[rows])]
        tastes.left_out[unrated] = tastes.effects(self.side).predict(*known.pairs(unrated))
        errors = solution.errors / (1 - solution.leverages) / self.scales
        tastes.left_out[self.rows] = float(gain) * (self.targets - errors - self.own_bias)
        return unrated if known.causal else rows


type Solved = Iterable[tuple[_Regressions, Solution]]


def _solved(
    regress: Callable[[np.ndarray], _Regressions],
    tastes: Tastes,
    known: Known,
    side: Side,
    owners: np.ndarray,
) -> Solved:
    """A causal run's come at once, since each part would work out the same traits."""
    for part in [owners] if known.causal else known.rated.parts(side, owners, SOLVED_ROWS):
        yield (regressions := regress(part)), regressions.solve(tastes, wanted=3)


def _filled(tastes: Tastes, known: Known, side: Side, solved: Solved) -> Tastes:
    """With those owners' part of its tables written."""
    others, found = getattr(known.reviews, OTHER[side]), []
    shifted = np.zeros(len(others), bool)
    for regressions, solution in solved:
        shifted[regressions.fill(tastes, solution)] = True
        found.append((regressions.owners, *regressions.misfit(solution)))
    owners, *misfit = map(np.concatenate, zip(*found, strict=True))
    tastes.noise[owners] = _variances(*misfit)[1]
    others = np.flatnonzero(sums_by(others, shifted, len(tastes.features)))
    shifts = tastes.traits.shifts(known, OTHER[side], others, tastes.weights[:, 2:])
    np.add(tastes.left_out, shifts, out=tastes.left_out, where=shifted)
    return tastes


def _variances(squares: np.ndarray, freedom: np.ndarray) -> tuple[float, np.ndarray]:
    """Of the noise: everyone's, and each owner's as a multiple of that."""
    common = squares.sum() / freedom.sum() if squares.any() else 1.0
    return common, (squares / common + NOISE_SHRINKAGE) / (freedom + NOISE_SHRINKAGE)


def fit_tastes(
    known: Known, biases: Biases, width: int, tuned: dict[str, Tastes] | None = None
) -> dict[str, Tastes]:
    """Those of TERMS that earn a place on the validation split, or else those `tuned`, with their tuning."""
    reviews, fitted = known.reviews, dict[str, Tastes]()
    held_out = reviews.rated(reviews.rows(Split.VALIDATION))
    pairs = known.pairs(held_out)
    residuals = reviews.rating[held_out] - biases.predict(*pairs)
    for name, side in TERMS.items():
        if tuned is not None and name not in tuned:
            continue
        blank = _blank(known, biases, side, width)
        owners = np.arange(len(blank.weights) - 1)
        stride = max(1, min(len(biases.rows) // PRIOR_ROWS, len(owners) // PRIOR_OWNERS))
        judged = pairs[SIDES.index(side)] % stride == 0
        regress = partial(_Regressions, known, biases, side, of=blank, earlier=fitted.get("taste"))
        regressions = regress(owners[::stride])
        with Progress(name, MOST_ROUNDS, "rounds") as progress:
            rounds = islice(regressions.rounds(blank, progress), MOST_ROUNDS)
            if tuned is None:
                best = _best_round(regressions, rounds, [each[judged] for each in pairs], residuals[judged])
            else:
                best = _tuned_round(rounds, tuned[name].tuning)
        if best:
            solved = (
                _solved(regress, best[0], known, side, owners) if stride > 1 else [(regressions, best[1])]
            )
            fitted[name] = _filled(best[0], known, side, solved)
            residuals -= fitted[name].effects(side).predict(*pairs)
            del solved
        del regressions, rounds, best  # they grow with the reviews
    return fitted


def _tuned_round(rounds: Iterator[Round], tuning: np.ndarray) -> Round:
    tastes, solution = next(islice(rounds, int(tuning[0]), None))
    return tastes._replace(tuning=tuning), solution


def _best_round(
    regressions: _Regressions, rounds: Iterator[Round], pairs: list[np.ndarray], residuals: np.ndarray
) -> Round | None:
    """By what it saves of the held-out `residuals`. None if no round's saving is significant."""
    best, most = None, 0.0
    for number, (tastes, solution) in enumerate(rounds):
        tastes.weights[regressions.owners] = regressions.weights(tastes, solution)
        gain, savings = _judge(tastes.effects(regressions.side).predict(*pairs), residuals)
        if (saved := savings.sum()) > max(most, EVIDENCE * savings.std() * len(savings) ** 0.5):
            best = tastes._replace(tuning=np.array([number, gain])), solution
        if saved <= most * (1 + PROGRESS):
            break
        most = saved
    return best


def carry_over(old: dict[str, Tastes], known: Known, biases: Biases) -> dict[str, Tastes]:
    """Everyone gets new traits and regressions, under the old axes and priors. Forgotten ids leave those."""
    kept = {}
    for name, tastes in old.items():
        peers, ids = tastes.traits.peers, getattr(known.reviews, TERMS[name])
        present = np.bincount(ids, minlength=len(peers.weights))[: len(peers.weights)] > 0
        peers = peers._replace(weights=peers.weights * present, basis=peers.basis * present[:, None])
        kept[name] = tastes._replace(traits=tastes.traits._replace(peers=peers), left_out=tastes.left_out[:0])
    return fold_in(kept, known, biases, {side: np.arange(len(getattr(biases, side)) - 1) for side in SIDES})


def fold_in(
    old: dict[str, Tastes], known: Known, biases: Biases, changed: dict[Side, np.ndarray]
) -> dict[str, Tastes]:
    """The `changed` owners get new traits and new regressions. Everyone else keeps theirs."""
    folded, reviews = dict[str, Tastes](), known.reviews
    for name, tastes in old.items():
        side = TERMS[name]
        other, owners = OTHER[side], len(getattr(biases, side))
        tastes = tastes._replace(
            features=_grown(tastes.features, len(getattr(biases, other))),
            weights=_grown(tastes.weights, owners),
            noise=_grown(tastes.noise, owners),
            left_out=np.pad(tastes.left_out, (0, len(reviews.user) - len(tastes.left_out))),
        )
        tastes.features[changed[other]] = _features(
            tastes.traits, tastes.bias, known, biases, other, changed[other]
        )
        regress = partial(_Regressions, known, biases, side, of=tastes, earlier=folded.get("taste"))
        folded[name] = _filled(tastes, known, side, _solved(regress, tastes, known, side, changed[side]))
    return folded


def _blank(known: Known, biases: Biases, side: Side, width: int) -> Tastes:
    """With the other side's features and the first prior, but no regression solved."""
    other, owners = OTHER[side], len(getattr(biases, side))
    traits, of_rows = (
        fit_traits(known, other, width),
        getattr(biases, other)[getattr(known.reviews, other)[biases.rows]],
    )
    bias = np.array([of_rows.mean(), BIAS_LENGTH[other] / max(of_rows.std(), biases.deviation / 10)])
    features = _features(traits, bias, known, biases, other, np.arange(len(getattr(biases, other))))
    penalties = [getattr(biases.shrinkage, side)] + [FIRST_PENALTY[side]] * (features.shape[1] - 1)
    return Tastes(
        traits,
        bias,
        np.diag(np.array(penalties, np.float32) ** -0.5),
        np.zeros(2),
        features,
        np.zeros((owners, features.shape[1]), np.float32),
        np.ones(owners, np.float32),
        np.zeros(len(known.reviews.user), np.float32),
    )


def _features(
    traits: Traits, bias: np.ndarray, known: Known, biases: Biases, side: Side, owners: np.ndarray
) -> np.ndarray:
    """One with no rows has none, and so gets no term: an intercept alone does worse than the bias."""
    present = (known.index.counts(side, owners) > 0).astype(np.float32)
    return np.column_stack(
        [present, present * _as_trait(getattr(biases, side)[owners], bias), traits.of(known, side, owners)]
    )


def _as_trait(values: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return ((values - float(bias[0])) * float(bias[1])).astype(np.float32, copy=False)


def _distinct(owners: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(owners))


def _judge(term: np.ndarray, residuals: np.ndarray) -> tuple[float, np.ndarray]:
    """The least-squares gain of `term`, and the squared error that it then saves on each row."""
    term = term - term.mean()
    gain = float(np.clip(term @ residuals / (term @ term), 0, MOST_GAIN)) if term.any() else 0.0
    return gain, residuals**2 - (residuals - gain * term) ** 2


def _grown(table: np.ndarray, count: int) -> np.ndarray:
    """A copy with `count` rows. The new ones are the unknown id's."""
    return table[np.arange(count).clip(max=len(table) - 1)]
