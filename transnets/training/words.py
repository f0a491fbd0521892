"""Fit the word layer. It is linear, so least squares takes a dozen passes over the tokens."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from transnets.models.biases import Biases
from transnets.models.words import Bags, WordLayer, poolings, word_rarity
from transnets.progress import Progress

Map = Callable[[np.ndarray], np.ndarray]

# Each weight's prior standard deviation, in units of the ratings' noise. It need not change with the corpus.
OWN_PRIOR = 1.0
POOLED_PRIORS = np.array([[0.33], [0.8]])  # for the author's output, and the item's
OWN_PASSES, POOLED_PASSES = 25, 12
OWN_ROWS = 400_000  # the most reviews that the output for a review's own rating learns from


def fit_words(biases: Biases, words: int) -> WordLayer:
    """Learn from the reviews that `biases` were fitted to. `words` is the number of distinct tokens."""
    texts, rows = biases.reviews.texts, biases.rows
    rarity = word_rarity(texts, rows, words)
    counts = Bags(texts, rows, rarity)
    with Progress("word layer", OWN_PASSES + POOLED_PASSES, "passes") as progress:
        sample = rows[:: -(-len(rows) // OWN_ROWS)]
        own = _fit_own(Bags(texts, sample, rarity), biases.reviews.rating[sample], words, progress)
        pooled, overlap = _fit_pooled(counts, biases, words, progress)
    weights = np.concatenate([own, pooled]).astype(np.float32)
    return WordLayer(rarity, weights, counts.times(weights).mean(axis=1), overlap)


def _fit_own(counts: Bags, ratings: np.ndarray, words: int, progress: Progress) -> np.ndarray:
    return OWN_PRIOR * _ridge(
        lambda weights: OWN_PRIOR * _centred(counts.times(weights))[0],
        lambda errors: OWN_PRIOR * counts.transposed_times(_centred(errors[None])),
        _centred(ratings),
        (1, words),
        OWN_PASSES,
        progress,
    )


def _fit_pooled(
    counts: Bags, biases: Biases, words: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each rating's residual from its author's and its item's other reviews."""
    pools = poolings(biases)
    known = np.stack([np.ones(len(biases.rows)), *biases.parts_left_out])
    inverse = np.linalg.pinv(known @ known.T)

    def overlap(values: np.ndarray) -> np.ndarray:
        return inverse @ (known @ values)

    def beyond_biases(values: np.ndarray) -> np.ndarray:
        return values - overlap(values) @ known

    def pooled(weights: np.ndarray) -> np.ndarray:
        of_author, of_item = _centred(counts.times(POOLED_PRIORS * weights))
        return pools[0].left_out(of_author) + pools[1].left_out(of_item)

    def transposed(errors: np.ndarray) -> np.ndarray:
        errors = beyond_biases(errors)
        blame = np.stack([pool.left_out_transposed(errors) for pool in pools])
        return POOLED_PRIORS * counts.transposed_times(_centred(blame))

    residuals = beyond_biases(biases.reviews.rating[biases.rows])
    weights = _ridge(
        lambda weights: beyond_biases(pooled(weights)),
        transposed,
        residuals,
        (2, words),
        POOLED_PASSES,
        progress,
    )
    return POOLED_PRIORS * weights, overlap(pooled(weights))


def _ridge(
    forward: Map, backward: Map, targets: np.ndarray, shape: tuple[int, int], passes: int, progress: Progress
) -> np.ndarray:
    """The weights of this `shape` that minimise |forward(weights) − targets|² + |weights|²."""

    def one_pass(weights: np.ndarray) -> np.ndarray:
        progress.advance(1)
        return forward(weights.reshape(shape))

    size = len(targets), shape[0] * shape[1]
    matrix = LinearOperator(size, one_pass, lambda errors: backward(errors).ravel(), dtype=np.float64)
    return lsqr(matrix, targets, damp=1, iter_lim=passes)[0].reshape(shape)


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=-1, keepdims=True, dtype=np.float64)
