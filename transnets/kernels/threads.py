"""How many threads the CPU kernels take, and work in parts for those threads or for a cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numba
import torch

from transnets.errors import UserError

type Map = Callable[[Callable, Sequence], Iterator]

on_cluster: ContextVar[Map | None] = ContextVar("on_cluster", default=None)  # a job's, if it has other nodes
FEWEST_PARTS = 24  # that are worth sending there

_own_threads: int | None = None
_lost_in_fork = False


def train_with(threads: int) -> None:
    """Give the kernels this many threads, and torch one.

    The kernels' sums have one order whatever the number, but torch's do not, and its operations are too small
    to gain much. So a run that resumes on other cores still ends with the same weights.
    """
    global _own_threads
    _own_threads = threads
    torch.set_num_threads(1)


def use_threads() -> int:
    """Call before a parallel kernel. It gets those given to `train_with`, or else as many as torch has."""
    if _lost_in_fork:
        raise UserError(
            "this process was forked from one that had used a model, and its threads did not come along: "
            "fork straight after transnets.load, or start processes by spawn"
        )
    torchs = torch.get_num_threads()
    numba.set_num_threads(min(_own_threads or torchs, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != torchs:  # Numba's first call resets the OpenMP runtime that both use
        torch.set_num_threads(torchs)
    return numba.get_num_threads()


def in_threads[T, R](function: Callable[[T], R], parts: Sequence[T]) -> Iterator[R]:
    """`map`, with a thread for each core. `function` must call no parallel kernel.

    Whole parts side by side beat torch's own threads, which meet after every small operation, and so
    all stall when one of them loses its core.
    """
    torchs = torch.get_num_threads()
    if (threads := min(_own_threads or torchs, len(parts))) < 2:
        yield from map(function, parts)
        return
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield from pool.map(function, parts)
    finally:
        torch.set_num_threads(torchs)


def in_parallel[T, R](function: Callable[[T], R], parts: Sequence[T], here: Map = in_threads) -> Iterator[R]:
    """`map` on the cluster, or else `here`. `function` must change nothing, as a copy of it may be sent."""
    return ((len(parts) >= FEWEST_PARTS and on_cluster.get()) or here)(function, parts)


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def in_parts(rows: Any, size: int) -> list[Any]:
    return [rows[part] for part in slices(len(rows), size)]


def _after_fork() -> None:
    """OpenMP's threads stay in the parent. torch would wait for them for ever, and Numba would abort."""
    global _lost_in_fork
    torch.set_num_threads(1)
    with suppress(ValueError):  # Numba has started none
        _lost_in_fork = numba.threading_layer() == "omp"


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_after_fork)
