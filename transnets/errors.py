"""How a call ends early: with the one exception that users are meant to read, or by a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

TERMINATED = 128 + signal.SIGTERM  # the exit status, as a shell gives it


def printable(text: str) -> str:
    """With control characters escaped: a file's name or content must not steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class UserError(Exception):
    """A fault that the user can mend. The command line prints its message as one line, with no traceback."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class Diverged(UserError):
    """These settings would fail again, however often they were tried."""


@contextmanager
def explained() -> Iterator[None]:
    """A full disk, a missing file or a refused access is for the user to mend too."""
    try:
        yield
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise UserError(f"{error.strerror or error}{place}") from error


@contextmanager
def keeping_handlers() -> Iterator[dict[signal.Signals, Any]]:
    """Put the handlers of Ctrl-C and SIGTERM back afterwards. Only the main thread has any."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not None}
    try:
        yield before
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that nothing partial is left. A caller's own handlers stay."""
    stops: list[BaseException] = []

    def stop(number: int, _: Any) -> None:
        stops.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(TERMINATED))
        raise stops[-1]

    with keeping_handlers() as handlers:
        for number, handler in handlers.items():
            if handler in (signal.SIG_DFL, signal.default_int_handler):
                signal.signal(number, stop)
        try:
            yield
        except BaseException:
            if stops:  # Numba and Ray answer a signal with an error of their own
                raise stops[0] from None
            raise
