"""The paper's word vectors: skip-gram with negative sampling (Mikolov et al., 2013).

Only a run of the paper's recipe needs them. A word's context is one word to each side, as the authors chose.
"""

import math

import numpy as np
from numba import njit

from transnets.corpus.reviews import UNKNOWN, Reviews, Split
from transnets.progress import Progress

MOST_PASSES = 3
# At word2vec's usual rate, a small corpus ends before its vectors have come apart. So below this many
# tokens the first rate rises, with the square root, from the first of RATES to the second.
AMPLE_TOKENS = 40_000_000
RATES = (0.025, 0.1)
LAST_RATE = 1e-4
NEGATIVES = 5  # for each pair
NOISE_POWER = 0.75  # of its count, in proportion to which a word is drawn as a negative
NOISE_SLOTS = 2**22  # in the table that they are drawn from
COMMON_SHARE = 1e-3  # of all tokens: a word with a few times as many is often left out
COUNTED_ROWS = 32_000  # at a time
PIECE_TOKENS = 20_000  # whose pairs and negatives are drawn together


def fit_skip_gram(reviews: Reviews, words: int, dimensions: int, budget: int, seed: int) -> np.ndarray:
    """float32 [1 + words, dimensions], from at most `budget` tokens of evenly spaced training rows."""
    rows, counts = reviews.rows(Split.TRAIN), np.zeros(2**16, np.int64)
    for start in range(0, len(rows), COUNTED_ROWS):
        counts += np.bincount(reviews.texts.take(rows[start : start + COUNTED_ROWS]).tokens, minlength=2**16)
    share = min(1, budget / max(1, int(counts.sum())))
    counts[UNKNOWN] = counts[1 + words :] = 0  # the catalogue's own words have no vectors
    if not counts.any():
        return np.zeros((1 + words, dimensions), np.float32)

    sample = reviews.texts.take(rows[np.diff(np.ceil(np.arange(len(rows) + 1) * share)) > 0])
    tokens = sample.tokens[:budget]
    passes = min(MOST_PASSES, budget // max(1, len(tokens)))
    total = passes * len(tokens)
    first_rate = np.clip(RATES[0] * math.sqrt(AMPLE_TOKENS / max(1, total)), *RATES)

    random, chances, noise = np.random.default_rng(seed), _chances_to_stay(counts), _noise_table(counts)
    vectors = (random.uniform(-1, 1, (1 + words, dimensions)) / dimensions).astype(np.float32)
    contexts = np.zeros_like(vectors)
    with Progress("word vectors", total, "tokens") as progress:
        for lap in range(passes):
            for start in range(0, len(tokens), PIECE_TOKENS):
                piece = tokens[start : start + PIECE_TOKENS]
                kept = start + np.flatnonzero(random.random(len(piece)) < chances[piece])
                centres, neighbours = _pairs(tokens[kept], sample.offsets.searchsorted(kept, "right"))
                negatives = noise[random.integers(len(noise), size=(len(centres), NEGATIVES))]
                read = lap * len(tokens) + start + np.linspace(0, len(piece), len(centres))
                rates = np.interp(read, (0, total), (first_rate, LAST_RATE)).astype(np.float32)
                _descend(vectors, contexts, centres, np.column_stack([neighbours, negatives]), rates)
                progress.advance(len(piece))
    return vectors * (counts[: 1 + words, None] > 0) / np.linalg.norm(vectors, axis=1, keepdims=True)


def _chances_to_stay(counts: np.ndarray) -> np.ndarray:
    """For a token of each word. Those of 1 or more are certain, and a word with no count has none."""
    rarity = np.divide(COMMON_SHARE * counts.sum(), counts, out=np.zeros(len(counts)), where=counts > 0)
    return rarity + np.sqrt(rarity)


def _noise_table(counts: np.ndarray) -> np.ndarray:
    """Each word as many times as its chance to be a negative asks for."""
    weights = np.cumsum(counts**NOISE_POWER)
    ends = np.rint(weights * (NOISE_SLOTS / weights[-1])).astype(np.int64)
    return np.arange(len(counts), dtype=np.uint16).repeat(np.diff(ends, prepend=0))


def _pairs(tokens: np.ndarray, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tokens that stand side by side in one text, both ways round. `texts` numbers each token's text."""
    pairs = np.column_stack([tokens[:-1], tokens[1:]])[texts[:-1] == texts[1:]]
    return pairs.ravel(), pairs[:, ::-1].ravel()


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _descend(
    vectors: np.ndarray, contexts: np.ndarray, centres: np.ndarray, others: np.ndarray, rates: np.ndarray
) -> None:
    """A step of logistic regression for each centre, to tell the first of its `others` from the rest.

    On one thread, because several would race for the same rows, and no two runs would agree.
    """
    one, dimensions = np.float32(1), vectors.shape[1]
    pulls, change = np.empty(others.shape[1], np.float32), np.empty(dimensions, np.float32)
    for pair in range(len(centres)):
        centre = centres[pair]
        for k in range(len(pulls)):  # all scores come first, so that their rows are fetched side by side
            other, score = others[pair, k], np.float32(0)
            for d in range(dimensions):
                score += vectors[centre, d] * contexts[other, d]
            pulls[k] = score
        for k in range(len(pulls)):
            chance = one / (one + np.exp(min(-pulls[k], np.float32(80))))  # float32 overflows at e**89
            pulls[k] = rates[pair] * (np.float32(k == 0) - chance)
        change[:] = 0
        for k in range(len(pulls)):
            other, pull = others[pair, k], pulls[k]
            if k == 0 or other != others[pair, 0]:  # the true neighbour is no negative
                for d in range(dimensions):
                    change[d] += pull * contexts[other, d]
                    contexts[other, d] += pull * vectors[centre, d]
        for d in range(dimensions):
            vectors[centre, d] += change[d]
