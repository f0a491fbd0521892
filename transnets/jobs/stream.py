"""Ray Data streams each worker its own lanes of every batch.

A worker has a dataset to itself. Splitting one dataset among workers would drop rows to even them out,
and could not start again at a given step.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from transnets.training.order import WINDOW_ROWS, Order

TASKS = 256  # in one dataset: planning takes time for each, and most runs stop early
PREFETCH_BYTES = 256 << 20  # for each reader

Windows = list[tuple[int, int]]


class Examples(ray.data.Datasource):
    def __init__(self, order: Order, tasks: list[Windows], lanes: slice) -> None:
        super().__init__()
        self._order, self._tasks, self._lanes = order, tasks, lanes

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(_read, self._order, task, self._lanes), unknown) for task in self._tasks
        ]


def _read(order: Order, windows: Windows, lanes: slice) -> Iterator[pa.Table]:
    return (order.read(*window, lanes) for window in windows)


def stream(
    order: Order, start: int, stop: int, lanes: slice, readers: int = 1
) -> Generator[pa.Table, None, None]:
    """One dataset runs through many epochs, and a task through several if they are short.

    `readers` tasks run at once.
    """
    windows = order.windows(start, stop)
    in_task = max(1, WINDOW_ROWS // 2 // (order.epoch_steps * order.batch_size))
    tasks = iter(lambda: list(islice(windows, in_task)), [])
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    while part := list(islice(tasks, TASKS)):
        # Reading is light, and reserves no CPU: with workers on every core it would otherwise never start.
        dataset = ray.data.read_datasource(
            Examples(order, part, lanes),
            override_num_blocks=len(part),
            num_cpus=0,
            compute=ray.data.TaskPoolStrategy(size=readers),
            ray_remote_args={"scheduling_strategy": here},
        )
        context = dataset.context
        context.target_max_block_size = None  # a block stays a whole number of batches
        context.execution_options.preserve_order = True
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=PREFETCH_BYTES * readers
        )
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
