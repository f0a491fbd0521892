"""The stages around training, on a cluster. One node leads, and hands the parts of its work to all."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from functools import partial
from itertools import islice
from typing import Any

import ray
import torch
from ray.exceptions import (
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    TaskUnschedulableError,
    WorkerCrashedError,
)
from ray.util.queue import Queue

from transnets.corpus.store import Corpus
from transnets.errors import UserError, explained
from transnets.jobs.session import usable_cores
from transnets.jobs.tasks import as_raised, with_model
from transnets.kernels.threads import in_parts, on_cluster
from transnets.lease import leased
from transnets.progress import add_seconds, say, stage_seconds

FEWEST_ROWS = 200_000  # a smaller corpus is done before another node has imported its libraries
MOST_PARTS = 256  # in one task
TRIES = 4
ROW_BYTES = 200  # about, at the peak


def off_driver[R](work: Callable[[], R], corpus: Corpus, model: str) -> R:
    """Do `work` on the node that `_leader` picks, and again on another if a node is lost."""
    if corpus.manifest.kept < FEWEST_ROWS:
        return work()
    seconds = stage_seconds()
    for _ in range(TRIES):
        if (node := _leader()) is None:
            add_seconds(seconds)
            return work()
        try:
            found, seconds = _on(node, with_model(model, leased(_lead)), work, model, seconds)
        except OutOfMemoryError as error:
            raise UserError(
                f"a node ran out of memory; {corpus.manifest.kept:,} rows need one with about "
                f"{corpus.manifest.kept * ROW_BYTES / 2**30 + 3:,.0f} GiB free"
            ) from error
        except NodeDiedError, WorkerCrashedError, ObjectLostError, TaskUnschedulableError:
            say("A node or one of its processes was lost, so this stage starts again")
        else:
            add_seconds(seconds)
            return found
    raise UserError(f"a stage lost a process {TRIES} times; give the same command again to go on")


def _leader() -> dict[str, Any] | None:
    """The node with the most memory, where the driver's counts for half. None if there is no other."""
    here = ray.get_runtime_context().get_node_id()
    if not ray.cluster_resources().get("CPU"):
        ray.get(ray.remote(num_cpus=1)(lambda: None).remote())  # an autoscaler starts a node for it
    nodes = [n for n in ray.nodes() if n["Alive"] and (n["Resources"].get("CPU") or n["NodeID"] == here)]
    if len(nodes) == 1:
        return None
    return max(nodes, key=lambda node: node["Resources"].get("memory", 0) / (1 + (node["NodeID"] == here)))


def _on[R](node: dict[str, Any], function: Callable[..., R], *arguments: Any) -> R:
    """Like a driver, the task reserves no core. Its process ends with it, which gives its memory back.

    Ray would retry for ever a task that has run out of memory.
    """
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    lines, there = (
        Queue(actor_options={"num_cpus": 0, "label_selector": here}),
        {"ray.io/node-id": node["NodeID"]},
    )
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(function).options(
        label_selector=there, name="lead"
    )
    result, done = task.remote(*arguments, lines), False
    try:
        while not done:
            done = bool(ray.wait([result], timeout=0.5)[0])
            for line in lines.get_nowait_batch(lines.size()):
                say(line)
            if not done and not any(n["Alive"] for n in ray.nodes() if n["NodeID"] == node["NodeID"]):
                raise NodeDiedError(node["NodeID"])  # before the task began, which would then wait for it
        with as_raised():
            return ray.get(result)
    finally:
        ray.cancel(result)  # it gets a moment to remove its partial files
        if not ray.wait([result], timeout=5)[0]:
            ray.cancel(result, force=True)
        lines.shutdown(force=True)


def _lead[R](work: Callable[[], R], model: str, seconds: dict, lines: Queue) -> tuple[R, dict]:
    """It asks only for the cores that are free, so that an autoscaler adds no node for it."""
    torch.set_num_threads(usable_cores())
    add_seconds(seconds)
    if cores := int(ray.available_resources().get("CPU", 0)):
        on_cluster.set(partial(_map, model, cores))
    with redirect_stderr(_Sent(lines)), explained():
        return work(), stage_seconds()


def _map[R](model: str, cores: int, function: Callable[[Any], R], parts: Sequence[Any]) -> Iterator[R]:
    """A task for each run of parts. A node's tasks share one copy of the arrays that `function` refers to."""
    task = ray.remote(with_model(model, _each))
    task = task.options(scheduling_strategy="SPREAD", max_retries=0, name=function.__name__)
    runs, shared = in_parts(parts, min(MOST_PARTS, -(-len(parts) // (2 * cores)))), ray.put(function)
    started = (task.remote(shared, run) for run in runs)
    running = deque(islice(started, cores))
    while running:
        with as_raised():
            results = ray.get(running.popleft())
        running.extend(islice(started, 1))
        yield from results


def _each[R](function: Callable[[Any], R], parts: Sequence[Any]) -> list[R]:
    torch.set_num_threads(1)
    return [*map(function, parts)]


class _Sent(io.TextIOBase):
    """Progress and warnings, on their way to the driver's terminal."""

    def __init__(self, lines: Queue) -> None:
        self._lines = lines

    def write(self, text: str) -> int:
        if text.strip():
            self._lines.put(text.rstrip())
        return len(text)
