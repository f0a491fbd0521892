"""Plain functions as Ray Data tasks."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from transnets.errors import UserError

FEW_TASKS = 32


def on_ray(function: Callable[[Any], Iterator[Any]], items: Sequence[Any]) -> Iterator[Any]:
    """A task for each item. Their results arrive in order, each as soon as it is ready."""
    import ray.data

    def each(block: pa.Table) -> Iterator[Any]:
        for item in _unpack(block):
            yield from function(item)

    if not items:
        return
    dataset = ray.data.from_arrow([_pack(item) for item in items])
    dataset.context.target_max_block_size = 1  # or a task's reports would wait for its end
    # Ray Data's budget bounds the results that wait for us, but allows just one task in its first second.
    dataset.context.op_resource_reservation_enabled = len(items) > FEW_TASKS
    yield from map_blocks(each, dataset)


def map_blocks(function: Callable[[Any], Iterator[Any]], dataset: Any) -> Iterator[Any]:
    """All that `function` yields for the blocks of a Ray Dataset, each an Arrow table or a pandas frame."""

    def task(block: Any) -> Iterator[pa.Table]:
        try:
            yield from map(_pack, function(block))
        except (UserError, OSError) as error:  # sent as a result: Ray would wrap it and log its traceback
            yield _pack(error)

    # Block by block: Ray cannot join one whose ids are numbers to one whose ids are text.
    results = dataset.map_batches(task, batch_size=None, batch_format=None)
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
        for result in _unpack(batch):
            if isinstance(result, Exception):
                raise result
            yield result


def _pack(value: Any) -> pa.Table:
    """Ray Data carries tables. These cross the cluster, but are never stored."""
    return pa.table({"value": pa.array([pickle.dumps(value)], pa.large_binary())})


def _unpack(batch: pa.Table) -> Iterator[Any]:
    return (pickle.loads(value.as_buffer()) for value in batch["value"])
