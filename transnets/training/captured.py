"""Replay the training step from a CUDA graph: its kernels are many and small, and each launch has a cost.

The first steps are ordinary ones, so warming up leaves nothing to undo. The next is recorded, and then made
twice from the same state, without the graph and with it. The graph is kept only if the two agree.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor

from transnets.kernels.checks import Agree, passes, require_close
from transnets.training.packed import leaves, mapped

Batch = Any  # nested named tuples of tensors

GRAPH_DEVICES = ("cuda",)
WARM_UP_STEPS = 11  # DDP times its first ten steps, and waits for the GPU to read the clock in the next
TOLERANCE = 1e-4  # NCCL may sum in another order within a graph


class Step(Protocol):
    def draw(self, step: int) -> None:
        """The part of a step that depends on its number. It is never recorded."""

    def run(self, batch: Batch) -> dict[str, Tensor]:
        """The rest: the same kernels on the same memory each time, and no waiting for the device."""

    def tensors(self) -> dict[str, Tensor]:
        """All that a step changes."""

    def connect(self) -> None:
        """Start the exchange of gradients anew."""


class Recorder:
    """One CUDA stream for all steps, since autograd runs a node on the stream that first made it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    @contextmanager
    def stream(self) -> Iterator[None]:
        """The work inside follows what the caller has queued, and precedes what it queues next."""
        outer = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(outer)
        with torch.cuda.stream(self._stream):
            yield
        outer.wait_stream(self._stream)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """A function that launches the kernels of `work` again. None of them runs now."""
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on calling CUDA.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            work()
        return graph.replay


class Graph:
    """A recorded step, and the memory that it reads its batch from and writes its losses to."""

    def __init__(self, recorder: Recorder, step: Step, batch: Batch) -> None:
        self._batch = batch

        def work() -> None:
            losses = step.run(self._batch)
            self._names, self._losses = list(losses), torch.stack(list(losses.values()))

        self._replay = recorder.record(work)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        for target, source in zip(leaves(self._batch), leaves(batch), strict=True):
            target.copy_(source)
        self._replay()
        return dict(zip(self._names, self._losses.clone().unbind(), strict=True))  # callers keep them


class Capture:
    """Makes steps on batches of one shape, from a graph once it has one. All workers must call it alike."""

    def __init__(self, device: torch.device, agree: Agree) -> None:
        self.recorder, self._agree = Recorder(device), agree
        self.reset()
        # torch objects to the warm-up, although fused Adam is the same either way.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

    @classmethod
    def on(cls, device: torch.device, agree: Agree) -> Capture | None:
        return cls(device, agree) if device.type in GRAPH_DEVICES else None

    def reset(self) -> None:
        """Drop the graph, and warm up again."""
        self.graph: Graph | None = None
        self._calls = 0

    def __call__(self, step: Step, batch: Batch, number: int) -> dict[str, Tensor]:
        if self.graph:
            step.draw(number)
            return self.graph(batch)
        self._calls += 1
        with self.recorder.stream():
            step.draw(number)
            return (
                self._try_graph(step, batch, number) if self._calls == WARM_UP_STEPS + 1 else step.run(batch)
            )

    def _try_graph(self, step: Step, batch: Batch, number: int) -> dict[str, Tensor]:
        """Make one step. Whatever becomes of the graph, the result is that of the step without it."""
        state = step.tensors()
        before: dict[str, Tensor] = {}
        after: dict[str, Tensor] = {}

        inputs: list[Batch] = []

        def allocate() -> None:
            before.update({name: tensor.clone() for name, tensor in state.items()})
            after.update({name: torch.empty_like(tensor) for name, tensor in state.items()})
            inputs.append(mapped(torch.zeros_like, batch))

        def record() -> None:
            self.graph = Graph(self.recorder, step, *inputs)

        # While recording, NCCL may register buffers with the other workers. So all record, or none does.
        if passes(allocate, "cuda_graph", self._agree) and not passes(record, "cuda_graph", self._agree):
            self.graph = None
            step.connect()  # DDP may have been left halfway through a step
        step.draw(number)
        losses = step.run(batch)
        if not (graph := self.graph):
            return losses

        def compare() -> None:
            replayed = graph(batch)
            for name, loss in losses.items():
                require_close(replayed[name], loss, TOLERANCE, f"the {name} loss")
            for name, tensor in state.items():
                require_close(tensor, after[name], TOLERANCE, name)

        _copy(state, after)
        _copy(before, state)
        before.clear()
        step.draw(number)
        if not passes(compare, "cuda_graph", self._agree):
            self.graph = None
        _copy(after, state)
        return losses


def _copy(sources: dict[str, Tensor], targets: dict[str, Tensor]) -> None:
    for name, source in sources.items():
        targets[name].copy_(source)
