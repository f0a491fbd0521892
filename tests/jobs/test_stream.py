import shutil
import threading
import time

import pyarrow as pa
import pytest

from tests.toy import settings_with
from transnets.corpus.store import Corpus
from transnets.stored import Damaged
from transnets.training.order import read_in_process, training_order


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
