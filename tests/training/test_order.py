import tempfile
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toy import learner_of
from transnets.corpus.store import Shard
from transnets.training import order as orders
from transnets.training.order import Order, read_in_process
from transnets.training.process_group import ProcessGroup


def write_shards(folder, sizes):
    starts = np.cumsum([0, *sizes])
    for index, size in enumerate(sizes):
        pq.write_table(pa.table({"row": starts[index] + np.arange(size)}), f"{folder}/{index}")
    return tuple(Shard(f"{folder}/{index}", size) for index, size in enumerate(sizes))


def steps(order, start, stop, group):
    """[steps, this worker's examples, (row, key)]"""
    table = pa.concat_tables(read_in_process(order, start, stop, group.share(order.batch_size)))
    return np.stack([table["row"], table["key"]], axis=1).reshape(stop - start, -1, 2)


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(8, 40), min_size=1, max_size=5),
    batch=st.integers(3, 8),
    window=st.integers(1, 200),
    workers=st.integers(1, 3),
    resume=st.floats(0, 0.99),
)
def test_every_row_comes_each_epoch_whatever_the_workers_and_the_start(sizes, batch, window, workers, resume):
    with tempfile.TemporaryDirectory() as folder, patch.object(orders, "WINDOW_ROWS", window):
        order = Order(write_shards(folder, sizes), batch, seed=0)
        stop = 2 * order.epoch_steps
        start = int(resume * stop)
        alone = steps(order, 0, stop, ProcessGroup())
        shared = [steps(order, start, stop, ProcessGroup(rank, workers)) for rank in range(workers)]
    np.testing.assert_array_equal(np.concatenate(shared, axis=1), alone[start:])
    first, second = alone[:, :, 0].reshape(2, -1)
    assert set(first) == set(second) == set(range(sum(sizes)))
    assert len(first) - sum(sizes) < batch
    assert first.tolist() != second.tolist()


def test_batches_hold_training_reviews_whose_documents_lack_them(corpus):
    reviews = corpus.reviews
    learner = learner_of(corpus, {"recipe": "paper"})
    batch = next(learner.batches(0, 1))
    training = reviews.split == 0
    for index, (user, item) in enumerate(zip(batch.user.tolist(), batch.item.tolist(), strict=True)):
        (own,) = np.flatnonzero((reviews.user == user) & (reviews.item == item) & training)
        assert batch.rating[index] == reviews.rating[own]
        for documents, rows in [
            (batch.review, [own]),
            (batch.user_document, set(np.flatnonzero((reviews.user == user) & training)) - {own}),
            (batch.item_document, set(np.flatnonzero((reviews.item == item) & training)) - {own}),
        ]:
            tokens = documents.tokens[index, : documents.lengths[index]].tolist()
            assert sorted(tokens) == sorted(token for row in rows for token in reviews.texts[row])
