"""Show in the terminal what a run's workers write to its status file."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from transnets import storage
from transnets.errors import UserError
from transnets.progress import Progress, say


@contextmanager
def watching(run: str) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=_watch, args=(run, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _watch(run: str, done: threading.Event) -> None:
    progress, shown, best, ending = None, 0, float("inf"), False
    with ExitStack() as stack:
        while not ending:
            ending = done.wait(2 if storage.is_remote(run) else 0.5)
            with suppress(OSError, UserError):  # there is no status yet, or the store is away
                status = storage.read_json(f"{run}/status.json")
                progress = progress or stack.enter_context(
                    Progress("Training", status["last_step"], "steps", status["step"])
                )
                progress.reach(status["step"])
                news = [validation for validation in status["validations"] if validation["step"] > shown]
                if news:  # short epochs bring many at once; the latest stands for them
                    shown, mse = news[-1]["step"], news[-1]["mse"]
                    best = min(best, *(validation["mse"] for validation in news))
                    say(f"Step {shown:,}: validation MSE {mse:.4f} (best {best:.4f})")
