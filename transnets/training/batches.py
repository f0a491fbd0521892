"""From streamed examples to batches, with both documents joined on the way."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from transnets.corpus.histories import Histories, upload
from transnets.kernels.checks import runs_triton
from transnets.kernels.documents import Shelf, shared
from transnets.models.effects import Effects
from transnets.models.model import Batch

JOINED_TOKENS = 2**24  # of each kind of document at once on a GPU: 32 MiB, or 33 steps at the paper's sizes


def batches(
    tables: Iterable[pa.Table],
    size: int,
    histories: Histories,
    base: Effects | None,
    own_review: bool = False,
) -> Iterator[Batch]:
    """Cut tables from `Order.read`, each a whole number of batches, into batches of `size`.

    `base` is the part of each rating that the model need not predict.
    An example's documents leave its own review out, unless `own_review`.
    """
    # On a GPU, one launch joins the documents of many steps. On a CPU, one step's stay in the cache.
    steps = max(1, JOINED_TOKENS // (size * histories.limit)) if runs_triton(histories.home) else 1
    none = torch.full((steps * size,), -1, device=histories.home)
    for table in tables:
        row, user, item, rating, key = (
            shared(table[name].to_numpy()) for name in ("row", "user", "item", "rating", "key")
        )
        targets = (
            (rating - shared(base.left_out[row.numpy()]), rating - base.mean) if base else (rating, rating)
        )
        users, items, ratings, own_ratings = (
            upload(each, histories.device) for each in (user, item, *targets)
        )
        row, user, item, key = (upload(column, histories.home) for column in (row, user, item, key))
        reviews = Shelf(*(upload(part, histories.home) for part in _shelve(table["tokens"].combine_chunks())))
        for start in range(0, len(table), steps * size):
            part = slice(start, start + steps * size)
            own = reviews.members[part]
            without = none[: len(own)] if own_review else row[part]
            joined = Batch(
                users[part],
                items[part],
                ratings[part],
                own_ratings[part],
                histories.join(reviews, own, none[: len(own)], key[part]),
                histories.of_examples("user", user[part], row[part], without, key[part]),
                histories.of_examples("item", item[part], row[part], without, ~key[part]),
            )
            yield from _split(joined, size) if steps > 1 else [joined]


def _split(tree: Any, size: int) -> Iterable[Any]:
    """Cut every tensor of nested named tuples into runs of `size` rows. A part may be None."""
    if isinstance(tree, tuple):
        return map(type(tree), *(_split(branch, size) for branch in tree))
    return repeat(None) if tree is None else tree.split(size)


def _shelve(column: pa.LargeBinaryArray) -> Shelf:
    """A shelf on the column's own memory, where each review is its own owner."""
    _, offsets, content = column.buffers()
    ends = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset) // 2
    places = torch.arange(len(column) + 1)
    return Shelf(shared(np.frombuffer(content, np.uint16, ends[-1])), shared(ends), places, places[:-1].int())
