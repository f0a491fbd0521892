"""Generated reviews in memory, in AZ-Elec's shape, for a machine with no data and no Ray."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from transnets.corpus.reviews import Reviews, Split, Texts

REVIEWS_A_USER, REVIEWS_AN_ITEM = 1.86, 16.4


def generated_vectors(words: int, dimensions: int) -> Tensor:
    """Unit vectors, after the unknown word's zero."""
    vectors = torch.randn(words + 1, dimensions, generator=torch.Generator().manual_seed(0))
    vectors[0] = 0
    return torch.nn.functional.normalize(vectors)


def generated_reviews(count: int, words: int, mean_tokens: float = 128) -> Reviews:
    """Long-tailed words, lengths and popularity. The text says nothing of the rating."""
    random = np.random.default_rng(0)

    def owners(reviews_each: float, sigma: float) -> np.ndarray:
        popularity = random.lognormal(0, sigma, max(1, round(count / reviews_each)))
        repeats = random.choice(len(popularity), count - len(popularity), p=popularity / popularity.sum())
        return random.permutation(np.append(np.arange(len(popularity)), repeats)).astype(np.int32)

    user, item = owners(REVIEWS_A_USER, 1.4), owners(REVIEWS_AN_ITEM, 1.9)
    lengths = np.ceil(random.lognormal(np.log(mean_tokens) - 0.5, 1, count)).astype(np.int64)
    offsets = np.append(0, lengths.cumsum())
    tokens = (words ** random.random(offsets[-1], np.float32)).astype(np.uint16)  # Zipf's law
    rating = random.integers(1, 6, count).astype(np.float32)
    split = random.choice(len(Split), count, p=[0.8, 0.1, 0.1]).astype(np.uint8)
    sizes = int(user.max()) + 1, int(item.max()) + 1
    return Reviews(user, item, rating, np.zeros(count, np.int64), split, Texts(tokens, offsets), *sizes)


def example_tables(reviews: Reviews, rows: int, count: int) -> Iterator[pa.Table]:
    """`count` tables of `rows` random training examples, with the columns of `Order.read`."""
    random, training = np.random.default_rng(1), reviews.rows(Split.TRAIN)
    buffers = [None, pa.py_buffer(2 * reviews.texts.offsets), pa.py_buffer(reviews.texts.tokens)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(reviews.texts), buffers)
    for _ in range(count):
        row = random.choice(training, rows)
        columns = {name: getattr(reviews, name)[row] for name in ("user", "item", "rating")}
        key = random.integers(2**31, size=rows, dtype=np.int32)
        yield pa.table({"row": row, **columns, "tokens": texts.take(row), "key": key})
