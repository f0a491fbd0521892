"""Which columns hold the user, the item, the rating, the text and the time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import pyarrow as pa

from transnets.errors import UserError
from transnets.reading.settings import SourceSettings

ROLES = ("user", "item", "rating", "text", "time")
REVIEW = ("user", "item", "rating", "text")
NEW_REVIEW = ("user", "item", "text")
PAIR = ("user", "item")

STARS = (1.0, 5.0)
TIME_NAMES = ("time", "timestamp", "date")


@dataclass(frozen=True)
class Layout:
    columns: dict[str, str]  # role -> the column's name
    scale: tuple[float, float] | None = None
    anonymous: tuple[str, ...] = ()  # user ids that many authors share
    month_first: bool = False  # its dates are known to be spelled as in the United States
    unquoted: bool = False  # as published, its cells are never enclosed in quotes
    mark: str = ""  # a further column that it has, where other files may well use the same names


@dataclass(frozen=True)
class Records:
    """A stretch of a file as it was read: nothing is converted or dropped yet."""

    layout: Layout
    table: pa.Table  # a column for each role in the layout
    bad_lines: int = 0
    position: int = 0  # stored bytes of the file consumed so far


def _roles(*names: str) -> dict[str, str]:
    return dict(zip(ROLES, names, strict=False))


AMAZON_ANONYMOUS = ("unknown",)
PLAIN = Layout(_roles("user_id", "item_id", "rating", "text"))
KNOWN = (
    PLAIN,
    # Amazon 2014 and 2018
    Layout(_roles("reviewerID", "asin", "overall", "reviewText", "unixReviewTime"), STARS, AMAZON_ANONYMOUS),
    # Amazon 2023
    Layout(_roles("user_id", "parent_asin", "rating", "text"), STARS, AMAZON_ANONYMOUS),
    # Amazon's customer review TSV
    Layout(
        _roles("customer_id", "product_id", "star_rating", "review_body", "review_date"),
        STARS,
        AMAZON_ANONYMOUS,
        month_first=True,
        unquoted=True,
    ),
    # Amazon's Fine Food reviews on Kaggle
    Layout(_roles("UserId", "ProductId", "Score", "Text"), STARS, AMAZON_ANONYMOUS, mark="ProfileName"),
    # Yelp 2017 and 2022
    Layout(_roles("user_id", "business_id", "stars", "text"), STARS),
)


class UnknownLayout(UserError):
    """The columns fit no known layout, and the flags do not make up for it."""


def find_layout(name: str, header: Sequence[str], settings: SourceSettings, needs: Sequence[str]) -> Layout:
    """The closest known layout that, with the column flags laid over it, has every role in `needs`.

    The result spells its columns as `header` does. `name` is the file's, for messages.
    """
    wanted = ROLES if "text" in needs else needs
    by_plain = defaultdict(list)
    for column in header:
        by_plain[_plain(column)].append(column)

    def matches(column: str) -> list[str]:
        alike = by_plain[_plain(column)] if column else []
        return [other for other in alike if other == column] or alike

    flags = {role: flag for role, flag in asdict(settings.columns).items() if flag is not None}
    for role in wanted:
        if flags.get(role) and not matches(flags[role]):
            raise UnknownLayout(
                f"{name} has no column {flags[role]!r} (--data.columns.{role}); it has {_listed(header)}"
            )

    flags = {
        role: usual for role, usual in asdict(settings.usual_columns()).items() if matches(usual or "")
    } | flags

    def present(layout: Layout) -> dict[str, list[str]]:
        time = next((time for time in TIME_NAMES if matches(time)), "")
        columns = {"time": time} | layout.columns | flags
        return {role: found for role in wanted if (found := matches(columns[role]))}

    def fit(layout: Layout) -> tuple[int, int]:
        own = sum(bool(matches(layout.columns[role])) for role in needs)
        return len(present(layout).keys() & needs), own

    known = max(KNOWN, key=fit)
    found = present(known)
    unrated = needs == NEW_REVIEW and "rating" not in found.keys() | flags.keys()
    optional = ", and --data.columns.rating if it has ratings" * unrated
    if missing := [f"--data.columns.{role}" for role in needs if role not in found]:
        headed = f"head the file with {PLAIN.columns[needs[0]]}, or " if len(needs) == 1 else ""
        raise UnknownLayout(
            f"{name} is in no known layout; its columns are {_listed(header)}: "
            f"{headed}name the right ones with {', '.join(missing)}{optional}"
        )
    if unrated:  # ratings under another name must not pass for no ratings
        for column in (column for layout in KNOWN for column in matches(layout.columns["rating"])):
            raise UserError(
                f"{name} may have its ratings in {column!r}: say so with --data.columns.rating, "
                "or rename the column; an empty name reads no ratings"
            )
    for role, columns in found.items():
        if len(columns) > 1:
            raise UserError(
                f"{name} has more than one {role} column, {_listed(columns)}: rename or remove one"
            )
    own_ratings = "rating" in found and _plain(found["rating"][0]) == _plain(known.columns["rating"])
    named = {role: columns[0] for role, columns in found.items()}
    if known.mark and not matches(known.mark):
        return Layout(named)
    return replace(known, columns=named, scale=known.scale if own_ratings else None)


def _plain(column: str) -> str:
    """A column's name without its letter case, spaces and underscores: `User ID` is `user_id`."""
    return re.sub(r"[\s_\-\ufeff]", "", column.casefold())


def _listed(header: Sequence[str]) -> str:
    """Names for a message: few, short, and with control characters escaped."""
    return ", ".join([repr(name[:40]) for name in header[:40]] + ["..."] * (len(header) > 40)) or "none"
