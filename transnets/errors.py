"""The one exception that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


def printable(text: str) -> str:
    """With control characters escaped: a file's name or content must not steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class UserError(Exception):
    """A fault that the user can mend. The command line prints its message as one line, with no traceback."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


@contextmanager
def explained() -> Iterator[None]:
    """A full disk, a missing file or a refused access is for the user to mend too."""
    try:
        yield
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise UserError(f"{error.strerror or error}{place}") from error
