"""Settings that say where reviews are and how to read them."""

import math
from dataclasses import dataclass, field

from transnets.errors import UserError


@dataclass
class ColumnSettings:
    """The columns to read, for a layout that is not known.

    Args:
        user: The column of user ids.
        item: The column of item ids.
        rating: The column of ratings. An empty name reads no ratings.
        text: The column of review texts, or several, as in [headline,body]. An empty name reads no texts.
        time: The column of dates or Unix times. An empty name reads no times.
    """

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    text: list[str] | str | None = None
    time: str | None = None


@dataclass
class SourceSettings:
    """Where the reviews are.

    Args:
        source: A file, a folder or a glob of reviews, local or s3://.
        scale: The lowest and highest rating, as in [1,10]. If unset, the layout or the data decides.
        anonymous: User ids that stand for any anonymous author, as in [guest]. Their reviews are dropped.
        encoding: The encoding of text files, such as cp1252 or utf-16.
        separator: What parts the cells of a CSV file: one character, or tab. Found if unset.
        quoted: Whether double quotes enclose the cells of a CSV or TSV file. Found if unset.
        date_format: How dates are spelled, in strptime's codes. Needed only where they are ambiguous.
        skip_bad_lines: Count broken lines and carry on, instead of stopping at the first.
    """

    source: str | None = None
    columns: ColumnSettings = field(default_factory=ColumnSettings)
    scale: list[float] | None = None
    anonymous: list[str] = field(default_factory=list)
    encoding: str = "utf-8"
    separator: str | None = None
    quoted: bool | None = None
    date_format: str | None = None
    skip_bad_lines: bool = False

    def usual_columns(self) -> ColumnSettings:
        """Those to read where a file has them, and no flag says otherwise."""
        return ColumnSettings()


@dataclass
class LaterSettings(SourceSettings):
    """For what is given to a finished model, which may come from the same export as its reviews did."""

    trained_on: ColumnSettings = field(default_factory=ColumnSettings)

    def usual_columns(self) -> ColumnSettings:
        return self.trained_on


def check_settings(settings: SourceSettings) -> None:
    """Refuse values that no file could be read with."""
    scale = settings.scale
    if scale is not None and not (len(scale) == 2 and -math.inf < scale[0] < scale[1] < math.inf):
        raise UserError(f"--data.scale must be the lowest and the highest rating, as in [1,10], not {scale}")
    separator = settings.separator
    if separator not in (None, "tab") and (len(separator) != 1 or separator in '"\r\n '):
        raise UserError(
            f"--data.separator must be one character such as ; or the word tab, not {separator!r}"
        )
    try:
        "a".encode(settings.encoding)
    except LookupError, ValueError:
        raise UserError(f"--data.encoding {settings.encoding!r} is not a known text encoding") from None
