"""Ray Data streams each worker its own lanes of every batch.

A worker has its datasets to itself. Splitting one dataset among workers would drop rows to even them out,
and could not start again at a given step.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from transnets.jobs.tasks import as_raised
from transnets.training.order import WINDOW_ROWS, Examples

type Windows = tuple[tuple[int, int], ...]


class _Reads(ray.data.Datasource):
    def __init__(self, order: ray.ObjectRef, tasks: tuple[Windows, ...], lanes: slice) -> None:
        super().__init__()
        self._order, self._tasks, self._lanes = order, tasks, lanes

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(_read, self._order, task, self._lanes), unknown) for task in self._tasks
        ]


def _read(order: ray.ObjectRef, windows: Windows, lanes: slice) -> Iterator[pa.Table]:
    examples: Examples = ray.get(order)
    return (examples.read(*window, lanes) for window in windows)


def stream(order: Examples, start: int, stop: int, lanes: slice, readers: int = 1) -> Generator[pa.Table]:
    """A dataset of `readers` tasks is read while the one before it is trained on.

    One long dataset would have to wait for training, and Ray Data's executor waits by spinning, in this
    process. That took two thirds of the speed.
    """
    windows = order.windows(start, stop)
    shared = ray.put(order)  # it may grow with the users, and Ray Data wants a task under a megabyte
    in_task = max(1, WINDOW_ROWS // (order.epoch_steps * order.batch_size))  # short epochs go together
    tasks = batched(windows, in_task, strict=False)
    with ThreadPoolExecutor(1) as background:
        reading = (
            background.submit(_fetch, _Reads(shared, part, lanes), len(part))
            for part in batched(tasks, readers, strict=False)
        )
        ahead = next(reading, None)
        while ahead:
            tables, ahead = ahead.result(), next(reading, None)
            yield from tables


def _fetch(examples: _Reads, tasks: int) -> list[pa.Table]:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    anywhere: dict[str, Any] = {"label_selector": {}}
    # Reading is light, and reserves no CPU: with workers on every core it would otherwise never start.
    dataset = ray.data.read_datasource(
        examples, override_num_blocks=tasks, num_cpus=0, label_selector=here, fallback_strategy=[anywhere]
    )
    dataset.context.target_max_block_size = None  # a block stays a whole number of batches
    dataset.context.execution_options.preserve_order = True
    with as_raised():
        return list(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
