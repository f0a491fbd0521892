import threading
import time

import pyarrow as pa

from tests.toy import settings_with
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
