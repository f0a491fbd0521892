"""Which columns hold the user, the item, the rating, the text and the time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile
from urllib.parse import unquote

import pyarrow as pa

from transnets.errors import UserError
from transnets.reading.settings import ColumnSettings, SourceSettings

ROLES = ("user", "item", "rating", "text", "time")
# What a reader may need of a file.
REVIEW = ROLES  # of which all but the user and the item may be absent
NEW_REVIEW = ("user", "item", "text")
PAIR = ("user", "item")
CATALOGUE = ("item_id",)  # and every other column, under its own name

STARS = (1.0, 5.0)
TIME_NAMES = ("time", "timestamp", "date")
ITEM_NAMES = [
    "item_id",
    "parent_asin",
    "asin",
    "product_id",
    "business_id",
    "book_id",
    "movie_id",
    "app_id",
    "sku",
    "item",
    "id",
]
# Amazon's links. Those to other items come from purchases, held-out ones included.
LINKS = re.compile("images|imurl|imageurl(highres)?|videos|related|also(buy|view)|boughttogether|similaritem")
# Columns that may well hold a role under another name. They match names as `_words` spells them.
LOOK_ALIKES = {
    "rating": re.compile(
        r"(?!.*\b(id|count|num|number|avg|average|mean|date|time|helpful\w*)\b).*\b(ratings?|rated?|stars?|"
        r"scores?|overall|grade|recommend(ed)?|liked|thumbs?|voted up|bewertung|sterne|nota|voto)\b.*"
    ),
    "text": re.compile(
        r"(.* )?(\w*text|reviews?|comments?|body|content|feedback|opinion|message|summary|headline|kommentar|"
        r"commentaire|comentario|avis)"
    ),
}
TIME_LIKE = re.compile(
    r".*(date|time(stamp)?|datum|fecha)\b.*|(ts|dt|day|when)|.* (at|on)"
    r"|(created|posted|published|submitted).*"
)


@dataclass(frozen=True)
class Layout:
    columns: dict[str, str]  # role -> the column's name; further texts are `text 1` and so on
    scale: tuple[float, float] | None = None
    anonymous: tuple[str, ...] = ()  # user ids that many authors share
    month_first: bool = False  # its dates are known to be spelled as in the United States
    unquoted: bool = False  # as published, its cells are never enclosed in quotes
    mark: str = ""  # a further column that it has, where other files may well use the same names
    # A frame's stamp holds the fields above.
    zero_unrated: bool = field(default=False, repr=False)
    given: dict[str, str] = field(default_factory=dict, repr=False)  # role -> the value in its folder's name
    notes: tuple[str, ...] = field(default=(), repr=False)  # on columns that were left unread

    @property
    def stored(self) -> dict[str, str]:
        """The columns that are in the file itself."""
        return {role: column for role, column in self.columns.items() if role not in self.given}


@dataclass(frozen=True)
class Records:
    """A stretch of a file as it was read: nothing is converted or dropped yet."""

    layout: Layout
    table: pa.Table  # a column for each role in the layout, or from a parser, for each stored one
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
    # Goodreads
    Layout(
        _roles("user_id", "book_id", "rating", "review_text", "date_added"),
        STARS,
        mark="date_added",
        zero_unrated=True,
    ),
    # MovieLens
    Layout(_roles("userId", "movieId", "rating", "text")),
    # Yelp 2017 and 2022
    Layout(_roles("user_id", "business_id", "stars", "text"), STARS),
)


class UnknownLayout(UserError):
    """The columns fit no known layout, and the flags do not make up for it."""


def find_layout(name: str, header: Sequence[str], settings: SourceSettings, needs: Sequence[str]) -> Layout:
    """The closest known layout that, with the column flags laid over it, has every role in `needs`.

    The result spells its columns as `header` does. `name` is the file's.
    """
    partitions = {key: value for key, value in _partitions(name).items() if key not in header}
    header = [*header, *partitions]
    by_plain = defaultdict(list)
    for column in header:
        by_plain[plain(column)].append(column)

    def matches(column: str | None) -> list[str]:
        alike = by_plain[plain(column)] if column else []
        return [other for other in alike if other == column] or alike

    if needs == CATALOGUE:
        ids = [*matches(settings.columns.item), *chain(*map(matches, ITEM_NAMES))]
        return _partitioned(_catalogue(name, header, ids), partitions)
    wanted = ROLES if "text" in needs else needs
    required = PAIR if needs == REVIEW else needs
    flags = _flags(settings.columns, wanted)
    for role, flag in flags.items():
        if flag and not matches(flag):
            raise UnknownLayout(
                f"{name} has no column {flag!r} (--data.columns.{role.split()[0]}); it has {_listed(header)}"
            )
    usual = _flags(settings.usual_columns(), [role for role in wanted if role not in flags])
    texts = [flag for role, flag in usual.items() if role.startswith("text") and matches(flag)]
    flags |= {role: flag for role, flag in usual.items() if matches(flag) and not role.startswith("text")}
    flags |= _flags(ColumnSettings(text=texts or None), ["text"])

    def present(layout: Layout) -> dict[str, list[str]]:
        time = next((time for time in (layout.columns.get("time"), *TIME_NAMES) if matches(time)), "")
        columns = layout.columns | {"time": time} | flags
        if time == "time" and "time" not in flags:  # it may be only the time of day
            columns["time 1"] = "date"
        return {
            role: found for role in columns if role.split()[0] in wanted and (found := matches(columns[role]))
        }

    def fit(layout: Layout) -> tuple[int, ...]:
        roles = present(layout).keys() & {*needs} - {"time"}
        own = sum(bool(matches(layout.columns[role])) for role in roles)
        return len(roles & {*required}), len(roles), own

    known = max(KNOWN, key=fit)
    found = present(known)
    others = [column for column in header if column.strip() and column not in chain(*found.values())]
    absent = [
        role for role in wanted if role not in found | flags and usual.get(role) != "" and len(needs) > 1
    ]
    doubts = {  # ratings or texts under another name must not pass for none
        role: alike
        for role, pattern in LOOK_ALIKES.items()
        if role in absent and (alike := [column for column in others if pattern.fullmatch(_words(column))])
    }
    if missing := [role for role in required if role not in found]:
        headed = f"head the file with {PLAIN.columns[needs[0]]}, or " if len(needs) == 1 else ""
        raise UnknownLayout(
            f"{name} is in no known layout; its columns are {_listed(header)}: {headed}name the right ones "
            f"with {', '.join(f'--data.columns.{role}' for role in [*missing, *doubts])}"
        )
    if doubts:
        raise UserError(
            f"{name} may have {' and '.join(f'its {role}s in {_listed(doubts[role])}' for role in doubts)}: "
            f"name the column with {' and '.join(f'--data.columns.{role}' for role in doubts)}, "
            "or read none with the name ''"
        )
    for role, columns in found.items():
        if len(columns) > 1:
            raise UserError(
                f"{name} has more than one {role.split()[0]} column, {_listed(columns)}: rename or remove one"
            )
    own_ratings = "rating" in found and plain(found["rating"][0]) == plain(known.columns["rating"])
    named = {role: columns[0] for role, columns in found.items()}
    telling = {known.columns["user"], known.columns["item"]} - {*PLAIN.columns.values(), None, ""}
    if (telling and not any(map(matches, telling))) or (known.mark and not matches(known.mark)):
        known = PLAIN  # a column called `stars` or `overall` does not make a file Yelp's or Amazon's
    if not own_ratings:
        known = replace(known, scale=None, zero_unrated=False)
    return _partitioned(replace(known, columns=named, notes=_notes(absent, others)), partitions)


def _notes(absent: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    times = [column for column in others if TIME_LIKE.fullmatch(_words(column))]
    rest = [column for column in others if column not in times]
    return tuple(
        f"has no {role}s that are read: if they are in {_listed(columns)}, say so with --data.columns.{role}"
        for role in absent
        if (columns := times if role == "time" else rest)
    )


def _partitions(name: str) -> dict[str, str]:
    """The columns that Hive and Spark keep in the names of the folders just above a file."""
    folders = takewhile(lambda folder: "=" in folder, reversed(name.split("/")[:-1]))
    pairs = (folder.replace("__HIVE_DEFAULT_PARTITION__", "").split("=", 1) for folder in folders)
    return {unquote(key): unquote(value) for key, value in pairs}


def _partitioned(layout: Layout, partitions: dict[str, str]) -> Layout:
    given = {role: partitions[column] for role, column in layout.columns.items() if column in partitions}
    return replace(layout, given=given)


def _flags(columns: ColumnSettings, roles: Sequence[str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for role in roles:
        if (flag := getattr(columns, role)) is not None:
            first, *more = (flag or [""]) if isinstance(flag, list | tuple) else [flag]
            flags |= {role: first} | {f"{role} {number}": name for number, name in enumerate(more, 1)}
    return flags


def _catalogue(name: str, header: Sequence[str], ids: Sequence[str]) -> Layout:
    if not ids:
        raise UnknownLayout(
            f"{name} has no column item_id, which a catalogue needs; it has {_listed(header)}"
        )
    others = (column for column in header if column.strip() and column not in (ids[0], "item_id"))
    return Layout({"item_id": ids[0]} | {column.strip(): column for column in others})


def _words(column: str) -> str:
    """`starRating` and `Star_Rating` are `star rating`."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column[:200]))).casefold()


def plain(column: str) -> str:
    """A column's name without its letter case, spaces and underscores: `User ID` is `user_id`."""
    return re.sub(r"[\s_\-\ufeff]", "", column.casefold())


def _listed(header: Sequence[str]) -> str:
    """Names for a message: few, short, and with control characters escaped."""
    return ", ".join([repr(name[:40]) for name in header[:40]] + ["..."] * (len(header) > 40)) or "none"
