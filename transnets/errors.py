"""The one exception that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A fault that the user can mend. The command line prints its message as one line, with no traceback."""

    def __str__(self) -> str:
        """With control characters escaped: a file's name or content must not steer the terminal."""
        return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in super().__str__())


@contextmanager
def explained() -> Iterator[None]:
    """A full disk, a missing file or a refused access is for the user to mend too."""
    try:
        yield
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise UserError(f"{error.strerror or error}{place}") from error
