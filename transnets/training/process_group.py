"""The workers of one run, as one of them sees it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        return (
            cls(distributed.get_rank(), distributed.get_world_size())
            if distributed.is_initialized()
            else cls()
        )

    def share(self, count: int) -> slice:
        """This worker's part of `count` things. The parts differ in size by one at most."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, values: Tensor) -> Tensor:
        """Replace `values` with their sum over all workers."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, part: Tensor, count: int) -> Tensor:
        """All `count` rows, given each worker's share of them."""
        if self.size == 1:
            return part
        whole = torch.zeros(count, *part.shape[1:], dtype=part.dtype, device=part.device)
        whole[self.share(count)] = part
        return self.sum(whole)

    def gather_objects(self, own: Any) -> list[Any]:
        """Every worker's `own`, by rank."""
        everyones = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyones, own)
        return everyones


def let_senders_finish() -> None:
    """Stop gloo's network threads from interrupting this process's others when a message arrives.

    With a worker on every core, they would spin on a lock that the interrupted thread holds. That more
    than doubles the time of an all-reduce.
    """
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # a thread has ended, or a sandbox forbids the call
            if name.read_text().startswith("gloo_tcp_loop"):
                os.sched_setscheduler(int(name.parent.name), os.SCHED_BATCH, os.sched_param(0))
