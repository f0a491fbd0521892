"""Settings that say where reviews are and how to read them."""

from dataclasses import dataclass


@dataclass
class SourceSettings:
    """Where the reviews are.

    Args:
        source: A file, a folder or a glob of reviews, local or s3://.
    """

    source: str | None = None
