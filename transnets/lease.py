"""Keep two jobs out of one folder, without letting a dead job keep anyone out for long.

On a disk, the lease is a file lock. Elsewhere it is a claim: a file that its job writes once, and holds
if a listing then shows no other. A second file, the heartbeat, keeps changing. A job that sees no change
for long enough removes the claim, and `storage` refuses every later write by that claim's job.
"""

import inspect
import random
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import wraps
from typing import Any

from filelock import FileLock, Timeout

from transnets import storage
from transnets.errors import UserError
from transnets.progress import say

LOCK = ".lock"
LEASE_FILE = re.compile(r"\.lock(-\w{32}(-heartbeat)?)?")
HEARTBEAT = 2.0  # seconds between a job's signs of life
PATIENCE = 40.0  # seconds of silence after which it is taken for dead; longer than a short outage


def lease(folder: str, wait: bool = False) -> AbstractContextManager[None]:
    """Hold `folder`. If a live job has it, `wait` for that job to end, or else refuse."""
    return (_claim if storage.is_remote(folder) else _file_lock)(storage.absolute(folder), wait)


def leased(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` for another process to run, whose writes then depend on this one's leases."""
    claims = list(storage.claims)

    def call(*arguments: Any, **options: Any) -> Any:
        with _holding(claims):
            return function(*arguments, **options)

    def generate(*arguments: Any, **options: Any) -> Iterator[Any]:
        with _holding(claims):
            yield from function(*arguments, **options)

    return wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


@contextmanager
def _holding(claims: list[str]) -> Iterator[None]:
    storage.claims.extend(claims)
    try:
        yield
    finally:
        for claim in claims:
            storage.claims.remove(claim)


def _meet_holder(folder: str, wait: bool) -> None:
    if not wait:
        raise UserError(f"another job is still running in {folder}; wait for it, or stop it") from None
    say(f"Another job is working in {folder}; waiting for it to end")


@contextmanager
def _file_lock(folder: str, wait: bool) -> Iterator[None]:
    """The operating system frees this lock when its holder dies."""
    lock = FileLock(f"{folder}/{LOCK}")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        _meet_holder(folder, wait)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def _claim(folder: str, wait: bool) -> Iterator[None]:
    name = f"{LOCK}-{uuid.uuid4().hex}"
    claim, done = f"{folder}/{name}", threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT):
            with suppress(Exception):  # the work's own next write reports an outage or a lost lease
                storage.write_bytes(f"{claim}-heartbeat", uuid.uuid4().bytes)

    while True:
        _outlast_holder(folder, wait)
        storage.write_bytes(claim, b"")
        if list(_lease_files(folder)) == [name]:
            break
        storage.remove(claim)  # two came at once
        time.sleep(random.SystemRandom().uniform(0, HEARTBEAT))
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        with _holding([claim]):
            yield
    finally:
        done.set()
        heart.join()
        storage.remove(f"{claim}-heartbeat")
        storage.remove(claim)


def _outlast_holder(folder: str, wait: bool) -> None:
    """Watching for a change needs no common clock. Time in which we cannot look is not counted."""
    seen, silence, met = _lease_files(folder), 0.0, False
    if seen:
        say(f"Another job has held this folder; waiting up to {PATIENCE:.0f} s to see whether it is alive")
    while seen and silence < PATIENCE:
        time.sleep(HEARTBEAT / 2)
        before, seen = seen, _lease_files(folder)
        silence = 0.0 if seen.items() - before.items() else silence + HEARTBEAT / 2
        if not silence and not met:
            _meet_holder(folder, wait)
            met = True
    for name in seen:
        storage.remove(f"{folder}/{name}")


def _lease_files(folder: str) -> dict[str, bytes]:
    files = {}
    for name in filter(LEASE_FILE.fullmatch, storage.names(folder)):
        with suppress(FileNotFoundError):
            files[name] = storage.read_bytes(f"{folder}/{name}")
    return files
