"""The word layer: a linear network that reads each review whole, and whose outputs are pooled by owner.

A document shows the convolutions only T tokens of a history. This layer hears from every review.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from transnets.corpus.histories import SIDES, Side
from transnets.corpus.reviews import UNKNOWN, Texts
from transnets.kernels import bags
from transnets.kernels.threads import use_threads
from transnets.predictor.biases import Biases, Effects, others_sums, sums_by
from transnets.progress import Progress

type Map = Callable[[np.ndarray], np.ndarray]

# A history is pooled as if it had this many more reviews that say nothing, so a short one counts for less.
SHRINKAGE = {"user": 1.5, "item": 3.0}
# Each weight's prior standard deviation, in units of the ratings' noise. It need not change with the corpus.
POOLED_PRIORS = np.array([[0.33], [0.8]])  # for the author's output, and the item's; a phrase's is 1
PASSES = 12


def word_rarity(texts: Texts, rows: np.ndarray, words: int) -> np.ndarray:
    """The square root of each word's inverse document frequency among `rows`."""
    rarity = np.sqrt(np.log1p(len(rows) / (1 + bags.reviews_with(texts.tokens, texts.offsets, rows, words))))
    rarity[UNKNOWN] = 0
    return rarity.astype(np.float32)


class Bags:
    """The matrix whose rows are reviews' word counts, weighted by rarity and scaled to unit length."""

    def __init__(self, texts: Texts, rows: np.ndarray, rarity: np.ndarray) -> None:
        use_threads()
        self._reviews, self._rarity = (texts.tokens, texts.offsets, rows), rarity
        self.scales = bags.inverse_norms(*self._reviews, rarity)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """[outputs, words] to [outputs, reviews]."""
        sums = bags.add_up(*self._reviews, (weights * self._rarity).astype(np.float32))
        return np.multiply(sums, self.scales, out=sums)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """[outputs, reviews] to [outputs, words]."""
        return bags.hand_out(*self._reviews, values * self.scales, len(self._rarity)) * self._rarity


class Pooling:
    """The shrunken mean of a value over each owner's `worded` reviews. The value is 0 for the others."""

    def __init__(self, owners: np.ndarray, worded: np.ndarray, count: int, shrinkage: float) -> None:
        self._owners, self._sizes = owners, sums_by(owners, worded, count + 1) + shrinkage
        self._shares = 1 / (others_sums(owners, worded) + shrinkage)

    def means(self, values: np.ndarray) -> np.ndarray:
        return sums_by(self._owners, values, len(self._sizes)) / self._sizes

    def left_out(self, values: np.ndarray) -> np.ndarray:
        """For each review, its owner's mean without it."""
        return self._shares * others_sums(self._owners, values)

    def left_out_transposed(self, values: np.ndarray) -> np.ndarray:
        return others_sums(self._owners, self._shares * values)


class RunningPooling(Pooling):
    """A review's `left_out` mean holds no later review."""

    def __init__(
        self, owners: np.ndarray, worded: np.ndarray, count: int, shrinkage: float, times: np.ndarray
    ):
        super().__init__(owners, worded, count, shrinkage)
        self._order = np.lexsort((times, owners))
        self._firsts = owners[self._order].searchsorted(owners[self._order])
        self._shares = 1 / (self._earlier(worded) + shrinkage)

    def left_out(self, values: np.ndarray) -> np.ndarray:
        return self._shares * self._earlier(values)

    def left_out_transposed(self, values: np.ndarray) -> np.ndarray:
        return super().left_out_transposed(values) - self._earlier(self._shares * values)

    def _earlier(self, values: np.ndarray) -> np.ndarray:
        running, sums = (
            np.append(0, values[self._order].cumsum(dtype=np.float64)),
            np.empty_like(values, np.float32),
        )
        sums[self._order] = running[:-1] - running[self._firsts]
        return sums


def pooling(biases: Biases, side: Side, causal: bool = False) -> Pooling:
    """Over the reviews that `biases` were fitted to."""
    reviews, rows = biases.reviews, biases.rows
    kind = partial(RunningPooling, times=reviews.time[rows]) if causal else Pooling
    count = reviews.users if side == "user" else reviews.items
    return kind(getattr(reviews, side)[rows], reviews.worded[rows], count, SHRINKAGE[side])


class WordLayer(NamedTuple):
    """Its two outputs are what a review's words say about its author's other ratings, and its item's."""

    rarity: np.ndarray  # [words]
    weights: np.ndarray  # [outputs, words]
    centres: np.ndarray  # [outputs]: their means over the training reviews
    overlap: np.ndarray  # the pooled outputs' regression on 1, the user's bias and the item's bias

    def read(self, texts: Texts) -> np.ndarray:
        """float32 [outputs, texts]. A text with no known word says nothing: 0."""
        counts = Bags(texts, np.arange(len(texts)), self.rarity)
        return (counts.times(self.weights) - self.centres[:, None].astype(np.float32)) * (counts.scales > 0)

    def effects(self, outputs: np.ndarray, biases: Biases) -> Effects:
        """What the words add to `biases`, given the outputs for every review.

        Whatever is linear in the biases is taken out, so that rescaling them cannot pass for reading.
        """
        (constant, *per_bias), reviews, rows = self.overlap.tolist(), biases.reviews, biases.rows

        def pooled(index: int) -> tuple[np.ndarray, np.ndarray]:
            """One side's table, and its part of `left_out`."""
            pool, said = pooling(biases, side := SIDES[index]), outputs[index, rows]
            table = pool.means(said) - per_bias[index] * getattr(biases, side)
            said = pool.left_out(said)
            said -= per_bias[index] * biases.left_out[index, rows]
            left_out = table.astype(np.float32)[getattr(reviews, side)]
            left_out[rows] = said
            return table, left_out

        (user, of_user), (item, of_item) = pooled(0), pooled(1)
        return Effects(-constant, user, item, of_user + of_item - constant)


def fit_words(biases: Biases, words: int, penalty: float = 1.0, causal: bool = False) -> WordLayer:
    """Predict each rating's residual from its author's and its item's other, or if `causal` earlier, reviews.

    It learns from the reviews that `biases` were fitted to. `words` is the number of distinct tokens,
    and `penalty` multiplies the usual one.
    """
    texts, rows, worded = biases.reviews.texts, biases.rows, biases.reviews.worded[biases.rows]
    rarity = word_rarity(texts, rows[worded], words)
    counts, pools = Bags(texts, rows, rarity), [pooling(biases, side, causal) for side in SIDES]
    known = np.ones((3, len(rows)), np.float32)
    known[1:] = (biases.so_far[1:3] if causal else biases.left_out)[:, rows]
    inverse = np.linalg.pinv(np.einsum("ir,jr->ij", known, known, dtype=float), rcond=1e-12)
    priors, texts_count = POOLED_PRIORS / max(penalty, 1e-3) ** 0.5, max(1, np.count_nonzero(worded))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.einsum("ir,r->i", values, worded, dtype=float) / texts_count

    def centred(values: np.ndarray) -> np.ndarray:
        """In place."""
        values -= mean(values).astype(np.float32)[:, None]
        return np.multiply(values, worded, out=values)

    def overlap(values: np.ndarray) -> np.ndarray:
        return inverse @ np.einsum("ir,r->i", known, values, dtype=float)

    def beyond_biases(values: np.ndarray) -> np.ndarray:
        return np.subtract(values, overlap(values).astype(np.float32) @ known, dtype=np.float32)

    def pooled(weights: np.ndarray) -> np.ndarray:
        of_author, of_item = centred(counts.times(priors * weights))
        return pools[0].left_out(of_author) + pools[1].left_out(of_item)

    def transposed(errors: np.ndarray) -> np.ndarray:
        errors = beyond_biases(errors)
        blame = np.stack([pool.left_out_transposed(errors) for pool in pools])
        return priors * counts.transposed_times(centred(blame))

    residuals = beyond_biases(biases.reviews.rating[rows])
    weights = ridge(
        "word layer", lambda weights: beyond_biases(pooled(weights)), transposed, residuals, (2, words)
    )
    scaled = priors * weights
    return WordLayer(rarity, scaled.astype(np.float32), mean(counts.times(scaled)), overlap(pooled(weights)))


def ridge(name: str, forward: Map, backward: Map, targets: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The weights of this `shape` that minimise |forward(weights) − targets|² + |weights|².

    Conjugate gradients take the steps of LSQR, but keep no float64 vector as long as the targets.
    """
    with Progress(name, PASSES, "passes") as progress:

        def one_pass(weights: np.ndarray) -> np.ndarray:
            progress.advance(1)
            return backward(forward(weights.reshape(shape))).ravel() + weights

        matrix = LinearOperator((shape[0] * shape[1],) * 2, one_pass, dtype=np.float64)
        return cg(matrix, backward(targets).ravel(), rtol=1e-6, maxiter=PASSES)[0].reshape(shape)
