"""The paper's word vectors, by word2vec's skip-gram method. Only a run of the paper's recipe needs them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from transnets.corpus.reviews import UNKNOWN, Reviews, Split
from transnets.progress import Progress

WINDOW = 1  # the authors' choice
MOST_PASSES = 3
# At word2vec's usual rate, a small corpus ends before its vectors have come apart. So below this many
# tokens the rate rises, with the square root, from the first of RATES to the second.
AMPLE_TOKENS = 40_000_000
RATES = (0.025, 0.1)
LONGEST_SENTENCE = 10_000  # gensim ignores the rest of a longer one
COUNTED_ROWS = 32_000  # at a time


def fit_skip_gram(reviews: Reviews, words: int, dimensions: int, budget: int, seed: int) -> np.ndarray:
    """float32 [1 + words, dimensions], from at most `budget` tokens of evenly spaced training rows."""
    rows, vectors = reviews.rows(Split.TRAIN), np.zeros((1 + words, dimensions), np.float32)
    counts = np.zeros(2**16, np.int64)
    for start in range(0, len(rows), COUNTED_ROWS):
        counts += np.bincount(reviews.texts.take(rows[start : start + COUNTED_ROWS]).tokens, minlength=2**16)
    if not counts[1 : 1 + words].any():
        return vectors
    from gensim.models import Word2Vec  # takes a second

    share = min(1, budget / counts.sum())
    sample = reviews.texts.take(rows[np.diff(np.ceil(np.arange(len(rows) + 1) * share)) > 0])
    tokens = sample.tokens[:budget]
    tokens = np.where(tokens > words, UNKNOWN, tokens)  # the catalogue's own words have no vectors
    passes = min(MOST_PASSES, budget // max(1, len(tokens)))
    total = passes * len(tokens)
    rate = float(np.clip(RATES[0] * math.sqrt(AMPLE_TOKENS / max(1, total)), *RATES))
    # One thread, because several would race for the same rows, and no two runs would agree.
    model = Word2Vec(
        vector_size=dimensions, sg=1, window=WINDOW, alpha=rate, min_count=1, workers=1, seed=seed
    )
    model.build_vocab_from_freq(dict(enumerate(counts[1 : 1 + words].tolist(), 1)))
    with Progress("word vectors", total, "tokens") as progress:
        known = max(1, np.count_nonzero(tokens))
        model.train(_Sentences(tokens, sample.offsets[1:], progress), total_words=known, epochs=passes)
    vectors[model.wv.index_to_key] = model.wv.get_normed_vectors()
    return vectors


@dataclass
class _Sentences:
    tokens: np.ndarray
    ends: np.ndarray
    progress: Progress

    def __iter__(self) -> Iterator[list[int]]:
        start = 0
        for end in self.ends.tolist():
            for first in range(start, min(end, len(self.tokens)), LONGEST_SENTENCE):
                piece = self.tokens[first : min(end, first + LONGEST_SENTENCE)]
                self.progress.advance(len(piece))
                yield piece[piece != UNKNOWN].tolist()
            start = end
