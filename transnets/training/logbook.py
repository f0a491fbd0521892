"""TensorBoard's curves, which can be watched while the run trains, in a bucket too."""

import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from transnets import storage

INTERVAL = 1.0  # seconds between updates of a local run; a bucket gets them five times less often
ROTATE_BYTES = 4 << 20  # a file is uploaded whole each time, so it must not grow without end


class Logbook:
    """Writes on this machine, while a thread copies to the run, so that training never waits."""

    def __init__(self, run: str, step: int, chart: list[str]) -> None:
        """`chart` names the curves to draw together: the validation metric, and its baselines."""
        self._run = run
        self._folder = tempfile.TemporaryDirectory(prefix="transnets-events-")
        self._copied: dict[str, int] = {}
        # After a restart, TensorBoard forgets the points past `step`, which are about to be logged again.
        self._writer = SummaryWriter(self._folder.name, purge_step=step + 1, max_queue=10_000)
        lines = [f"{tag}$" for tag in chart]
        self._writer.add_custom_scalars({"validation": {"against the baselines": ["Multiline", lines]}})
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._keep_publishing, daemon=True)
        self._thread.start()

    def log(self, step: int, scalars: dict[str, float]) -> None:
        with self._lock:
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, step)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._folder.cleanup()

    def _keep_publishing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(INTERVAL * (5 if storage.is_remote(self._run) else 1))
            # A failure is tried again next time. If it lasts, the next checkpoint meets it and reports it.
            with suppress(Exception):
                self._publish()
        self._writer.close()

    def _publish(self) -> None:
        with self._lock:
            self._writer.flush()
            files = sorted(Path(self._folder.name).iterdir())
            if files[-1].stat().st_size > ROTATE_BYTES:
                self._writer.close()
                self._writer = SummaryWriter(self._folder.name, max_queue=10_000)
        for file in files:
            done = self._copied.get(file.name, 0)
            if file.stat().st_size == done:
                continue
            content, url = file.read_bytes(), f"{self._run}/tensorboard/{file.name}"
            if storage.is_remote(url):
                storage.write_bytes(url, content)
            else:  # TensorBoard holds a local file open, and would not see one put in its place
                filesystem, path = storage.locate(url)
                with filesystem.open(path, "r+b" if done else "wb") as events:
                    events.seek(done)
                    events.write(content[done:])
            self._copied[file.name] = len(content)
