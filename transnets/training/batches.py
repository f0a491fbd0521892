"""From streamed examples to batches, with both documents joined on the way."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch

from transnets.corpus.histories import Histories, upload
from transnets.kernels.checks import runs_triton
from transnets.kernels.documents import Shelf, shared
from transnets.models.model import CONTEXT, Batch, Model
from transnets.predictor.biases import Effects
from transnets.training.packed import Packed, pack, split

JOINED_TOKENS = 2**24  # of each kind of document at once on a GPU: 32 MiB, or 33 steps at the paper's sizes


def batches(
    tables: Iterable[pa.Table],
    size: int,
    device: torch.device,
    histories: Histories | None,
    base: Effects | None,
    model: type[Model] = Model,
    context: np.ndarray | None = None,
    packed: bool = False,
) -> Iterator[Batch | Packed]:
    """Cut tables from `Order.read`, each a whole number of batches, into batches of `size` for `model`.

    `base` is the part of each rating that the model need not predict, and `context` has each review's.
    A model that reads no text needs no `histories`.
    """
    for table in tables:
        row, user, item, rating = (
            shared(table[name].to_numpy()) for name in ("row", "user", "item", "rating")
        )
        targets = (
            (rating - shared(base.left_out[row.numpy()]), rating - base.mean) if base else (rating, rating)
        )
        given = torch.zeros(len(row), CONTEXT) if context is None else shared(context[row.numpy()])
        columns: list[Any] = [upload(each, device) for each in (user, item, *targets, given)]
        blocks = _texts(table, size, histories, model) if histories else [(slice(None), [None] * 3)]
        for part, texts in blocks:
            yield from (pack if packed else split)(Batch(*(each[part] for each in columns), *texts), size)


def _texts(
    table: pa.Table, size: int, histories: Histories, model: type[Model]
) -> Iterable[tuple[slice, Any]]:
    """Runs of whole batches, with their reviews, user documents and item documents if `model` reads them."""
    # For a GPU, many steps' documents are joined at once. On a CPU, one step's stay in the cache.
    steps = max(1, JOINED_TOKENS // (size * histories.limit)) if runs_triton(histories.device) else 1
    none = torch.full((steps * size,), -1, device=histories.home)
    row, user, item, key = (
        upload(shared(table[name].to_numpy()), histories.home) for name in ("row", "user", "item", "key")
    )
    if "review" in model.reads:
        reviews = Shelf(*(upload(part, histories.home) for part in _shelve(table["tokens"].combine_chunks())))
    for start in range(0, len(table), steps * size):
        part, joined = slice(start, start + steps * size), cast(list[Any], [None] * 3)
        nothing = none[: len(row[part])]
        if "review" in model.reads:
            joined[0] = histories.join(reviews, reviews.members[part], nothing, key[part])
        if model.reads & {"documents", "histories"}:
            without = nothing if model.trains_on_own_review else row[part]
            joined[1] = histories.of_examples("user", user[part], row[part], without, key[part])
            joined[2] = histories.of_examples("item", item[part], row[part], without, ~key[part])
        yield part, joined


def _shelve(column: pa.LargeBinaryArray) -> Shelf:
    """A shelf on the column's own memory, where each review is its own owner."""
    _, offsets, content = column.buffers()
    ends = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset) // 2
    places = torch.arange(len(column) + 1)
    return Shelf(shared(np.frombuffer(content, np.uint16, ends[-1])), shared(ends), places, places[:-1].int())
