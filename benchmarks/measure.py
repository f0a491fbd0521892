"""Run a command, stamp its output with the time, and report the peak memory of all its processes.

benchmarks/offline python -m benchmarks.measure transnets train ...
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

SAMPLE_SECONDS = 2.0  # reading a process's memory map takes CPU time from the command


def memory(process: psutil.Process) -> int:
    """Proportional set size: pages that processes share, such as mapped files, count once in all."""
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def main() -> int:
    began, peak, done = time.monotonic(), 0, threading.Event()
    process = psutil.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def sample() -> None:
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, memory(process))

    threading.Thread(target=sample, daemon=True).start()
    for line in process.stdout:
        print(f"{time.monotonic() - began:6.1f}  {line}", end="", flush=True)
    status = process.wait()
    done.set()
    print(f"{time.monotonic() - began:.1f} s, {peak / 2**30:.2f} GiB at the peak")
    return status


if __name__ == "__main__":
    sys.exit(main())
