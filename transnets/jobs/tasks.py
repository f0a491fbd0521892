"""Plain functions for other processes to run: as Ray Data tasks, and with a user's own model."""

import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import pyarrow as pa

from transnets.errors import UserError

FEW_TASKS = 32
INSTALLED = ("site-packages", "dist-packages")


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


@contextmanager
def as_raised() -> Iterator[None]:
    """A task's error without Ray's wrapping, so that a damaged file makes one line."""
    import ray

    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


def with_model(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the model `name` if that is a user's own class, whose file may be on this node only.

    The modules that lie beside its package travel too, by value. Installed ones must be on every node.
    """
    from ray import cloudpickle

    from transnets.models.registry import MODELS, RECEIVED, find_model

    if name in MODELS:
        return function
    model, own = find_model(name), []
    if name not in RECEIVED:
        file = Path(inspect.getfile(model))
        root = file.parents[model.__module__.count(".") + (file.stem == "__init__")]
        for path, module in list(sys.modules.items()) if root.name not in INSTALLED else []:
            stem = root.joinpath(*path.split("."))
            mine = getattr(module, "__file__", None) in (f"{stem}.py", str(stem / "__init__.py"))
            own += [module] * (mine and path.partition(".")[0] != "transnets")
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        content = cloudpickle.dumps(model)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"cannot send the model {name} to the workers: {error}; install its package"
        ) from error
    except NameError as error:  # pickling evaluates the annotations
        raise UserError(
            f"cannot send the model {name} to the workers: {error}; quote the annotations that use it"
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        from transnets.models import registry

        registry.RECEIVED[name] = pickle.loads(content)
        return function(*arguments, **options)

    return call


def _pack(value: Any) -> pa.Table:
    """Ray Data carries tables. These cross the cluster, but are never stored."""
    return pa.table({"value": pa.array([pickle.dumps(value)], pa.large_binary())})


def _unpack(batch: pa.Table) -> Iterator[Any]:
    return (pickle.loads(value.as_buffer()) for value in batch["value"])
