"""The command line as a user runs it, and ways to look at what it leaves."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray  # noqa: F401 (it brings psutil)

# isort: split
import psutil

from transnets import storage

CHECKOUT = Path(__file__).resolve().parents[1]
TRAIN = (sys.executable, CHECKOUT / "rayjobs/train.py")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result.stdout


def wait_for(condition, seconds=300):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)
    return value


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def snapshot(folder):
    """Each file under a local folder or in a bucket, with its content and its time of writing."""
    filesystem, path = storage.locate(str(folder))
    files = filesystem.find(path, detail=True)
    return {
        name: (filesystem.cat_file(name), info.get("mtime") or info["LastModified"])
        for name, info in files.items()
    }


def titled(processes, title):
    """Those with `title` in their command, such as RayTrainWorker or rayjobs/train.py."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if title in " ".join(process.cmdline()):
                found.append(process)
    return found


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def listening(processes):
    """The addresses on which they accept connections, with IPv6's loopback written as IPv4's."""
    pids = {process.pid for process in processes}
    sockets = [s for s in psutil.net_connections("tcp") if s.status == "LISTEN" and s.pid in pids]
    return {"127.0.0.1" if s.laddr.ip == "::1" else s.laddr.ip.removeprefix("::ffff:") for s in sockets}


class Command:
    """A program in the background, which inherits nothing from a Ray that the tests have started.

    Leaving its `with` block ends it, and every process of its that has been seen.
    """

    def __init__(self, *command, cwd=None, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAY_") or k == "RAY_TMPDIR"}
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = psutil.Popen(command, cwd=cwd, env=inherited | variables, stdout=out, stderr=err)
        self._family = {self.process}

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._family.update(self.process.children(recursive=True))
        return alive(self._family)

    def running(self):
        self.family()
        return self.process.poll() is None

    def until(self, condition):
        wait_for(lambda: condition() or not self.running())
        assert self.running(), self.err

    def wait(self):
        wait_for(lambda: not self.running(), seconds=600)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        print(self.out, self.err)  # pytest shows it if the test fails
        self._folder.cleanup()
