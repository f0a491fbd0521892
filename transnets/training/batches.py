"""From streamed examples to batches, with both documents joined on the way."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import torch

from transnets.corpus.histories import Histories
from transnets.kernels.documents import Documents, Shelf, shared
from transnets.kernels.join import join
from transnets.models.model import Batch


def batches(
    tables: Iterable[pa.Table], size: int, histories: Histories, base: np.ndarray | None
) -> Iterator[Batch]:
    """Cut tables from `Order.read`, each a whole number of batches, into batches of `size`.

    `base` holds, for every row of the corpus, the part of its rating that the model need not predict.
    """
    device = histories.device
    for table in tables:
        row, user, item, rating, key = (
            shared(table[name].to_numpy()) for name in ("row", "user", "item", "rating", "key")
        )
        if base is not None:
            rating = rating - shared(base[row.numpy()])
        reviews = _shelve(table["tokens"].combine_chunks())
        none = torch.full((size,), -1)
        for start in range(0, len(table), size):
            part = slice(start, start + size)
            review = join(reviews, reviews.members[part], none, key[part], histories.limit)
            yield Batch(
                user[part].to(device),
                item[part].to(device),
                rating[part].to(device),
                Documents(*(tensor.to(device) for tensor in review)),
                histories.documents("user", user[part], row[part], key[part]),
                histories.documents("item", item[part], row[part], ~key[part]),
            )


def _shelve(column: pa.LargeBinaryArray) -> Shelf:
    """A shelf on the column's own memory, where each review is its own owner."""
    _, offsets, content = column.buffers()
    ends = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset) // 2
    places = torch.arange(len(column) + 1)
    return Shelf(shared(np.frombuffer(content, np.uint16, ends[-1])), shared(ends), places, places[:-1].int())
