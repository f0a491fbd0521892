"""A sign of life that other jobs can watch, wherever they run: a file that keeps changing."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from transnets import storage


@contextmanager
def beating(url: str, seconds: float) -> Iterator[None]:
    """Rewrite `url` every so many `seconds`. Watching for a change needs no common clock."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(seconds):
            with suppress(Exception):  # the work itself reports a store that stays away
                storage.write_bytes(url, uuid.uuid4().bytes)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
