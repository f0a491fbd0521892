"""Keep two jobs out of one folder, without letting a dead job keep anyone out for long."""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from transnets import storage
from transnets.errors import UserError
from transnets.heartbeat import beating
from transnets.progress import say

HEARTBEAT = 2.0  # seconds between a job's signs of life in a bucket
PATIENCE = 40.0  # seconds of silence after which it is taken for dead; longer than a short outage


def lease(folder: str) -> AbstractContextManager[None]:
    return (_heartbeat if storage.is_remote(folder) else _file_lock)(f"{folder}/.lock")


def _taken(url: str) -> UserError:
    return UserError(f"another job is still running in {url.removesuffix('/.lock')}; wait for it, or stop it")


@contextmanager
def _file_lock(path: str) -> Iterator[None]:
    """The operating system frees this lock when its holder dies."""
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise _taken(path) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _heartbeat(url: str) -> Iterator[None]:
    _outlast_holder(url)
    filesystem, path = storage.locate(url)
    try:
        filesystem.pipe_file(path, uuid.uuid4().bytes, mode="create")
    except FileExistsError:
        raise _taken(url) from None
    try:
        with beating(url, HEARTBEAT):
            yield
    finally:
        storage.remove(url)


def _outlast_holder(url: str) -> None:
    with suppress(FileNotFoundError):
        first = storage.read_bytes(url)
        say(f"Another job has held this folder; waiting up to {PATIENCE:.0f} s to see whether it is alive")
        for _ in range(int(PATIENCE)):
            time.sleep(1)
            if storage.read_bytes(url) != first:
                raise _taken(url)
        storage.remove(url)
