"""The one exception that users are meant to read."""


class UserError(Exception):
    """A fault that the user can mend. The command line prints its message as one line, with no traceback."""
