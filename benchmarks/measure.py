"""Run a command, stamp its output with the time and the peak memory so far. Linux only.

benchmarks/offline python -m benchmarks.measure transnets train ...
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.1
MAP_SECONDS = 2.0  # reading a process's memory map takes CPU time from the command


@dataclass
class Usage:
    """Peaks are in bytes. A process's own memory is the anonymous part, which the system cannot drop."""

    seconds: float = 0
    cpu_seconds: float = 0  # of all its processes, as last sampled
    driver: int = 0  # the command's own memory
    together: int = 0  # and that of all the processes that it has started too
    store: int = 0  # the most shared memory that one of them maps, which is Ray's object store
    proportional: int = 0  # all pages, with mapped files; those that processes share count once

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, and {self.cpu_seconds:,.0f} of CPU time; "
            f"own memory {self.driver / 2**20:,.0f} MiB in the driver and "
            f"{self.together / 2**30:.2f} GiB in all processes; {self.store / 2**30:.2f} GiB shared; "
            f"{self.proportional / 2**30:.2f} GiB in all, with mapped files"
        )


def _sizes(members: list[psutil.Process], file: str, field: str) -> list[int]:
    sizes = [0] * len(members)
    for place, member in enumerate(members):
        with suppress(OSError, IndexError):  # it has ended
            text = Path(f"/proc/{member.pid}/{file}").read_text()
            sizes[place] = 1024 * int(re.findall(rf"{field}:\s*(\d+)", text)[0])
    return sizes


@contextmanager
def watching(command: list[str]) -> Iterator[tuple[psutil.Popen, Usage]]:
    """The started command, whose output the caller must read, and what it has used by the end."""
    began, usage = time.monotonic(), Usage()

    def sample() -> None:
        mapped, spent = began, {}
        with suppress(psutil.NoSuchProcess):
            while process.poll() is None:
                members = [process, *process.children(recursive=True)]
                own = _sizes(members, "status", "RssAnon")
                usage.driver, usage.together = max(usage.driver, own[0]), max(usage.together, sum(own))
                if time.monotonic() > mapped + MAP_SECONDS:
                    usage.store = max(usage.store, *_sizes(members, "status", "RssShmem"))
                    usage.proportional = max(usage.proportional, sum(_sizes(members, "smaps_rollup", "Pss")))
                    for member in members:
                        with suppress(psutil.NoSuchProcess):
                            spent[member] = sum(member.cpu_times()[:2])
                    mapped, usage.cpu_seconds = time.monotonic(), sum(spent.values())
                time.sleep(SAMPLE_SECONDS)

    with (
        ThreadPoolExecutor() as pool,
        psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
    ):
        sampling = pool.submit(sample)
        yield process, usage
    sampling.result()
    usage.seconds = time.monotonic() - began


def measure(command: list[str]) -> Usage:
    """Exits if the command fails."""
    began = time.monotonic()
    with watching(command) as (process, usage):
        for line in process.stdout:
            stamp = f"{time.monotonic() - began:6.1f} s {usage.together / 2**30:4.1f} GiB"
            print(stamp, line, sep="  ", end="", flush=True)
    print(usage, flush=True)
    if process.returncode:
        sys.exit(process.returncode)
    return usage


if __name__ == "__main__":
    measure(sys.argv[1:])
