"""Progress on standard error: one line redrawn on a terminal, plain lines in a job's log."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from tqdm import tqdm

LOG_INTERVAL = 10.0  # seconds between plain lines


_seconds: dict[str, float] = {}
_timed = ContextVar("timed", default=True)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time a stage of a job, for its report."""
    began = time.monotonic()
    try:
        yield
    except BaseException:
        _seconds.clear()  # or they would count for the next job
        raise
    add_seconds({name: time.monotonic() - began})


def add_seconds(seconds: dict[str, float]) -> None:
    for name, taken in seconds.items():
        _seconds[name] = _seconds.get(name, 0) + taken


@contextmanager
def untimed() -> Iterator[None]:
    """For a job of several runs. Their stages are shared or interleaved, so their reports get no times."""
    before = _timed.set(False)
    try:
        yield
    finally:
        _timed.reset(before)
        _seconds.clear()


def stage_seconds() -> dict[str, float]:
    """Those since the last call."""
    return {name: round(_seconds.pop(name), 1) for name in list(_seconds) if _timed.get()}


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class Progress:
    """How far one long stage has come, with its rate and, if `total` is known, the time left."""

    def __init__(self, label: str, total: int | None, unit: str, start: int = 0) -> None:
        self._terminal = sys.stderr.isatty()
        self._label, self._total, self._unit = label, total, f" {unit}"
        self._start, self._done = start, start
        self._began = self._shown = time.monotonic()
        self._bar = tqdm(
            desc=label,
            total=total,
            unit=self._unit,
            initial=start,
            unit_scale=True,
            disable=not self._terminal,
        )

    def advance(self, amount: int) -> None:
        self.reach(self._done + amount)

    def counting[S: Sized](self, parts: Iterable[S]) -> Iterator[S]:
        """Advances by the length of each part."""
        for part in parts:
            yield part
            self.advance(len(part))

    def reach(self, done: int) -> None:
        self._bar.update(done - self._done)
        self._done = done
        if time.monotonic() - self._shown >= LOG_INTERVAL:
            self._log()

    def _log(self) -> None:
        if self._terminal:
            return
        self._shown = time.monotonic()
        amount = (
            "{n_fmt}/{total_fmt}{unit} [{elapsed}, {remaining} left"
            if self._total
            else "{n_fmt}{unit} [{elapsed}"
        )
        say(
            tqdm.format_meter(
                self._done,
                self._total,
                self._shown - self._began,
                prefix=self._label,
                unit=self._unit,
                unit_scale=True,
                initial=self._start,
                bar_format="{desc}: " + amount + ", {rate_noinv_fmt}]",
            )
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self._log()
        self._bar.close()
