import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tests.toy import reviews_of, settings_with
from transnets.corpus.store import Corpus
from transnets.ranking.network import Design
from transnets.ranking.timeline import Timeline
from transnets.stored import Damaged
from transnets.training.order import read_in_process, training_order
from transnets.training.ranking import Windows


def test_ray_data_streams_the_planned_examples_and_is_idle_while_training_is_busy(ray_cluster, corpus):
    from transnets.jobs.stream import stream

    order, lanes = training_order(settings_with(), corpus), slice(3, 20)
    for readers in (1, 2):
        streamed = pa.concat_tables(stream(order, 5, 1100, lanes, readers))
        assert streamed.equals(pa.concat_tables(read_in_process(order, 5, 1100, lanes)))

    others = set(threading.enumerate())
    endless = stream(order, 0, 10**9, lanes)
    next(endless)
    deadline = time.monotonic() + 120
    while any(thread.name.startswith("StreamingExecutor") for thread in set(threading.enumerate()) - others):
        assert time.monotonic() < deadline, "an executor that waits for its consumer spins"
        time.sleep(0.2)
    endless.close()


def test_a_damaged_shard_is_named_in_one_line(ray_cluster, corpus, tmp_path):
    from transnets.jobs.stream import stream

    order = training_order(settings_with(), Corpus(str(shutil.copytree(corpus.url, tmp_path / "copy"))))
    (shard := tmp_path / "copy/train/part-00000.parquet").write_bytes(b"")
    with pytest.raises(Damaged) as caught:
        next(stream(order, 0, 1, slice(0, 1)))
    assert str(caught.value).startswith(f"{shard} is damaged")


@pytest.mark.filterwarnings("error:The serialized size")
def test_the_rankers_order_streams_with_a_million_users(ray_cluster):
    from transnets.jobs.stream import stream

    users = np.arange(2 * 10**6) // 2
    words = SimpleNamespace(half=np.zeros(10**6, np.int8))
    timeline = Timeline(reviews_of(users, users % 9), np.arange(len(users)), np.arange(0, len(users) + 1, 2))
    order = Windows(timeline, words, Design(), 0)
    assert next(stream(order, 0, 2, slice(0, 3))).equals(order.read(0, 2, slice(0, 3)))
