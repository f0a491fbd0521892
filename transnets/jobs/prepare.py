"""Prepare a corpus, with the tasks of each stage on Ray Data."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from transnets import storage
from transnets.config import DataSettings
from transnets.corpus.request import Request, plan, plan_files
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.jobs.session import require_shared, start_ray
from transnets.progress import Progress
from transnets.reading.layouts import REVIEW
from transnets.reading.tables import column_labels, frame_layout

FEW_TASKS = 32


def prepare(data: DataSettings, cache: str) -> Corpus:
    """The corpus that `data` describes: at `data.corpus`, or else in a folder under `cache`.

    One that is there already is opened without Ray.
    """
    found = plan(data, cache)
    return found if isinstance(found, Corpus) else build_on_ray(found)


def prepare_frame(frame: Any, data: DataSettings, cache: str) -> Corpus:
    """The same for the reviews in a data frame or a Ray Dataset. A Dataset's blocks stay on the workers."""
    from transnets.corpus import frames  # imports Numba

    parent = storage.absolute(data.corpus or cache)
    is_dataset = isinstance(frame, getattr(sys.modules.get("ray.data"), "Dataset", ()))
    if is_dataset:
        start_ray()
        require_shared(parent, "--data.corpus")
    layout = frame_layout((frame.columns() or []) if is_dataset else column_labels(frame), data, REVIEW)
    with frames.scratch(parent) as folder:
        store, parts = partial(frames.store, layout, folder), []
        with Progress("reading the data frame", None, "bytes") as progress:
            for part in _map_blocks(store, frame) if is_dataset else store(frame):
                parts.append(part)
                progress.advance(part.size)
        found = plan_files(frames.as_files(layout, parts), data, cache)
        return found if isinstance(found, Corpus) else build_on_ray(found)


def build_on_ray(request: Request) -> Corpus:
    from transnets.corpus.build import build  # imports Numba, which opening a corpus does not need

    start_ray()
    if request.data.source is not None:
        require_shared(request.files[0].url, "--data.source")
    require_shared(request.url, "--data.corpus")
    return build(request, on_ray)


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
    yield from _map_blocks(each, dataset)


def _map_blocks(function: Callable[[Any], Iterator[Any]], dataset: Any) -> Iterator[Any]:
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
