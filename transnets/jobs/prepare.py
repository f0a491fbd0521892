"""Prepare a corpus, with the tasks of each stage on Ray Data."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from transnets.config import DataSettings
from transnets.corpus.request import plan
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.jobs.session import require_shared, start_ray

FEW_TASKS = 32


def prepare(data: DataSettings, cache: str) -> Corpus:
    """The corpus that `data` describes: at `data.corpus`, or else in a folder under `cache`.

    One that is there already is opened without Ray.
    """
    request = plan(data, cache)
    if isinstance(request, Corpus):
        return request
    from transnets.corpus.build import build  # imports Numba, which opening a corpus does not need

    start_ray()
    require_shared(request.files[0].url, "--data.source")
    require_shared(request.url, "--data.corpus")
    return build(request, on_ray)


def on_ray(function: Callable[[Any], Iterator[Any]], items: Sequence[Any]) -> Iterator[Any]:
    """A task for each item. Their results arrive in order, each as soon as it is ready."""
    import ray.data

    def pack(value: Any) -> pa.Table:  # Ray Data carries tables; these cross the cluster but are never stored
        return pa.table({"value": pa.array([pickle.dumps(value)], pa.large_binary())})

    def unpack(batch: pa.Table) -> Iterator[Any]:
        return (pickle.loads(value.as_buffer()) for value in batch["value"])

    def task(batch: pa.Table) -> Iterator[pa.Table]:
        for item in unpack(batch):
            try:
                yield from map(pack, function(item))
            except (UserError, OSError) as error:  # sent as a result: Ray would wrap it and log its traceback
                yield pack(error)

    if not items:
        return
    dataset = ray.data.from_arrow([pack(item) for item in items])
    dataset.context.target_max_block_size = 1  # or a task's reports would wait for its end
    # Ray Data's budget bounds the results that wait for us, but allows just one task in its first second.
    dataset.context.op_resource_reservation_enabled = len(items) > FEW_TASKS
    results = dataset.map_batches(task, batch_size=None, batch_format="pyarrow")
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
        for result in unpack(batch):
            if isinstance(result, Exception):
                raise result
            yield result
