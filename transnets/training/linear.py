"""Fit what is linear, by least squares: the word layer, the phrase layer and the reader's blend."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse.linalg import LinearOperator, lsqr

from transnets.corpus.reviews import Reviews, Texts
from transnets.models.biases import Biases
from transnets.models.phrases import PhraseLayer, phrases_of
from transnets.models.reader import Reader
from transnets.models.words import Bags, WordLayer, poolings, word_rarity
from transnets.progress import Progress

Map = Callable[[np.ndarray], np.ndarray]

# Each weight's prior standard deviation, in units of the ratings' noise. It need not change with the corpus.
POOLED_PRIORS = np.array([[0.33], [0.8]])  # for the author's output, and the item's; a phrase's is 1
PASSES = 12
PHRASE_TOKENS = 12_000_000  # about the most that the phrase layer learns from
SLOTS_A_TOKEN, MOST_SLOTS = 4, 2**20
BLEND_SHRINKAGE = 10.0  # in reviews


def fit_words(biases: Biases, words: int) -> WordLayer:
    """Learn from the reviews that `biases` were fitted to. `words` is the number of distinct tokens."""
    texts, rows = biases.reviews.texts, biases.rows
    rarity = word_rarity(texts, rows, words)
    counts = Bags(texts, rows, rarity)
    weights, overlap = _fit_pooled(counts, biases, words)
    return WordLayer(rarity, weights.astype(np.float32), counts.times(weights).mean(axis=1), overlap)


def fit_phrases(reviews: Reviews, rows: np.ndarray) -> PhraseLayer:
    sample = rows[:: 1 + int(np.diff(reviews.texts.offsets)[rows].sum()) // PHRASE_TOKENS]
    texts, every = reviews.texts.take(sample), np.arange(len(sample))
    slots = min(SLOTS_A_TOKEN * len(texts.tokens) + 1, MOST_SLOTS)
    phrases = phrases_of(texts, slots)
    rarity = word_rarity(phrases, every, slots)
    counts = Bags(phrases, every, rarity)
    weights = _ridge(
        "phrase layer",
        lambda weights: _centred(counts.times(weights))[0],
        lambda errors: counts.transposed_times(_centred(errors[None])),
        _centred(reviews.rating[sample]),
        (1, slots),
    )
    return PhraseLayer(rarity, weights.astype(np.float32), counts.times(weights).mean(axis=1))


def fit_blend(reader: Reader, texts: Texts, ratings: np.ndarray) -> tuple[float, ...]:
    """The blend that fits these held-out reviews. If they are few, it stays near the reader's own."""
    readings, start = reader.readings(texts), np.array(reader.blend)
    stiffness = np.sqrt(BLEND_SHRINKAGE * (np.var(reader.bend(readings @ start) - ratings) or 1))

    def errors(blend: np.ndarray) -> np.ndarray:
        return np.append(reader.bend(readings @ blend) - ratings, stiffness * (blend - start)[1:])

    return tuple(least_squares(errors, start, x_scale="jac").x.tolist())


def _fit_pooled(counts: Bags, biases: Biases, words: int) -> tuple[np.ndarray, np.ndarray]:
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
        "word layer", lambda weights: beyond_biases(pooled(weights)), transposed, residuals, (2, words)
    )
    return POOLED_PRIORS * weights, overlap(pooled(weights))


def _ridge(name: str, forward: Map, backward: Map, targets: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The weights of this `shape` that minimise |forward(weights) − targets|² + |weights|²."""
    with Progress(name, PASSES, "passes") as progress:

        def one_pass(weights: np.ndarray) -> np.ndarray:
            progress.advance(1)
            return forward(weights.reshape(shape))

        size = len(targets), shape[0] * shape[1]
        matrix = LinearOperator(size, one_pass, lambda errors: backward(errors).ravel(), dtype=np.float64)
        return lsqr(matrix, targets, damp=1, iter_lim=PASSES)[0].reshape(shape)


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=-1, keepdims=True, dtype=np.float64)
