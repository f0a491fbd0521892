"""Ask a run to stop. It ends itself between two steps, so its workers are freed and its checkpoints whole."""

import time
from collections.abc import Iterator

import pyarrow as pa

from transnets import storage
from transnets.errors import UserError
from transnets.training.order import Examples, Stream

STEPS = 33  # between chances to stop; a GPU joins the documents of this many steps at once
INTERVAL = 0.5  # seconds between looks for a request; a bucket is asked four times less often


class Stopped(UserError):
    """The run did as it was asked."""


def request_stop(run: str) -> None:
    storage.write_bytes(f"{run}/.stop", b"")


def withdraw_stop(run: str) -> None:
    storage.remove(f"{run}/.stop")


def stoppable(stream: Stream, run: str) -> Stream:
    """The same examples, until a request comes. Only the first worker looks, as it writes the checkpoints."""
    interval = INTERVAL * (4 if storage.is_remote(run) else 1)

    def examples(order: Examples, start: int, stop: int, lanes: slice) -> Iterator[pa.Table]:
        rows, due = STEPS * (lanes.stop - lanes.start), 0.0
        for table in stream(order, start, stop, lanes):
            for first in range(0, len(table), rows):
                if lanes.start == 0 and time.monotonic() >= due:
                    if storage.exists(f"{run}/.stop"):
                        raise Stopped(f"the run {run} was asked to stop")
                    due = time.monotonic() + interval
                yield table.slice(first, rows)

    return examples
