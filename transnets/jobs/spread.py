"""The stages around training, on a cluster. One node leads, and hands the parts of its work to all."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import ray
import torch
from ray.util.queue import Queue

from transnets.corpus.store import Corpus
from transnets.errors import explained
from transnets.jobs.placement import on_node
from transnets.jobs.tasks import as_raised, with_model
from transnets.kernels.threads import on_cluster
from transnets.lease import leased
from transnets.progress import add_seconds, say, stage_seconds

R = TypeVar("R")

FEWEST_ROWS = 200_000  # a smaller corpus is done before another node has imported its libraries
MOST_PARTS = 256  # in one task


def off_driver(work: Callable[[], R], corpus: Corpus, model: str) -> R:
    """Do `work` on the node that has the most memory, apart from this one. With no such node, do it here."""
    here = ray.get_runtime_context().get_node_id()
    if not (others := _others(here)) or corpus.manifest.kept < FEWEST_ROWS:
        return work()
    node = max(others, key=lambda node: node["Resources"].get("memory", 0))
    lines = Queue(actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": here}})
    # Like a driver, it reserves no core. Its process ends with it, which gives its memory back.
    task = on_node(with_model(model, leased(_lead)), node["NodeID"], max_calls=1, name="lead")
    result, done = task.remote(work, model, int(node["Resources"]["CPU"]), stage_seconds(), lines), False
    try:
        while not done:
            done = bool(ray.wait([result], timeout=0.5)[0])
            for line in lines.get_nowait_batch(lines.size()):
                say(line)
        with as_raised():
            found, seconds = ray.get(result)
    finally:
        ray.cancel(result, force=True)
        lines.shutdown(force=True)
    add_seconds(seconds)
    return found


def _others(here: str) -> list[dict[str, Any]]:
    return [n for n in ray.nodes() if n["Alive"] and n["NodeID"] != here and n["Resources"].get("CPU")]


def _lead(work: Callable[[], R], model: str, cores: int, seconds: dict, lines: Queue) -> tuple[R, dict]:
    torch.set_num_threads(max(1, cores))
    add_seconds(seconds)
    on_cluster.set(partial(_map, model))
    with redirect_stderr(_Sent(lines)), explained():
        return work(), stage_seconds()


def _map(model: str, function: Callable[[Any], R], parts: Sequence[Any]) -> Iterator[R]:
    """A task for each run of parts. A node's tasks share one copy of the arrays that `function` refers to."""
    cores = max(1, int(ray.cluster_resources().get("CPU", 1)))
    size, shared = min(MOST_PARTS, -(-len(parts) // (2 * cores))), ray.put(function)
    task = ray.remote(with_model(model, _each)).options(scheduling_strategy="SPREAD", name=function.__name__)
    started = (task.remote(shared, parts[start : start + size]) for start in range(0, len(parts), size))
    running = deque(islice(started, 2 * cores))
    while running:
        with as_raised():
            results = ray.get(running.popleft())
        running.extend(islice(started, 1))
        yield from results


def _each(function: Callable[[Any], R], parts: Sequence[Any]) -> list[R]:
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
