"""Which rows stay, and in which split. Every choice follows from the rows' content, never their order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from transnets.config import DataSettings
from transnets.corpus.hashing import hash_strings, hash_wording
from transnets.corpus.reviews import NO_TIME, Split
from transnets.corpus.spills import KeyRange, Spill, key_range, spill
from transnets.corpus.staging import MISRATED
from transnets.stored import Writer

SPLIT_AT = (0.8, 0.9)
PAIR = ["user_id", "item_id"]
DROPPED_GROUP_ROWS = 1 << 20


class Kind(IntEnum):
    """What a row holds. A corpus has its rows in this order, so the paper's protocol takes the first ones."""

    COMPLETE = 0
    RATING_ALONE = 1
    UNRATED = 2


@dataclass(frozen=True)
class Ratings:
    """All that is known of the kept rows but their text, in the corpus's order."""

    user_ids: pa.Array
    item_ids: pa.Array
    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray
    split: np.ndarray
    kind: np.ndarray
    text_bytes: np.ndarray

    def kind_bounds(self) -> list[int]:
        """Where the rows of each kind start, and where the last ones end."""
        return self.kind.searchsorted(np.arange(len(Kind) + 1, dtype=np.uint8)).tolist()


class Users(NamedTuple):
    """One task's range of users."""

    number: int
    rows: KeyRange
    core: np.ndarray | None = None  # a mask over the rows that the task selects without one


class Selected(NamedTuple):
    ratings: Ratings  # as if these users were all, with numbers of their own
    texts: Spill  # in the same order
    pairs: Spill  # of the dropped rows
    dropped: Counter[str]
    repeater: tuple[int, str]


class _Selection:
    """Rows on their way into a corpus, and the pairs and the counts of those that have been dropped."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.pairs = table, [table.select(["key", *PAIR]).schema.empty_table()]
        self.dropped: Counter[str] = Counter()
        self.repeater = 0, ""  # the most repeats of one user, and who that is

    def keep(self, rows: np.ndarray, reason: str | None) -> None:
        """`rows` are numbers or a mask. With no `reason`, the others have been counted already."""
        kept = np.zeros(len(self.table), bool)
        kept[rows] = True
        if kept.all():
            return
        if reason:
            self.dropped[reason] += int(np.count_nonzero(~kept))
        if reason != "repeat":
            self.pairs.append(self.table.select(["key", *PAIR]).filter(~kept))
        else:
            names, users = _number(self.table["user_id"].filter(~kept))
            counts = np.bincount(users)
            self.repeater = int(counts.max()), pc.max(names.filter(counts == counts.max())).as_py()
        self.table = self.table.filter(kept)


def select(data: DataSettings, folder: str, users: Users) -> Iterator[Selected]:
    """Filter, order, split and number the rows of a range of users."""
    rows = _distinct_rows(staged := users.rows.read())
    if data.split == "time":
        rows.keep(rows.table["time"].is_valid().to_numpy(), "no time")
    if (kind := rows.table["kind"].to_numpy()).any():
        rows.table = rows.table.take(kind.argsort(kind="stable"))
    if users.core is not None:
        rows.keep(users.core, "core")
    table = rows.table
    time = table["time"].fill_null(NO_TIME).to_numpy()
    (user_ids, user), (item_ids, item) = _number(table["user_id"]), _number(table["item_id"])
    if data.validation:
        split = table["origin"].to_numpy()
    else:
        split = split_rows(table["user_id"], table["item_id"], user, time, data.split, data.seed)
    columns = {name: table[name].to_numpy() for name in ("rating", "kind", "text_bytes")}
    pairs = pa.concat_tables(rows.pairs).sort_by([(name, "ascending") for name in ("key", *PAIR)])
    yield Selected(
        Ratings(user_ids, item_ids, user, item, time=time, split=split, **columns),
        spill(f"{folder}/texts/{users.number}.arrow", staged.select(["text"]).take(table["place"])),
        spill(f"{folder}/dropped/{users.number}.arrow", pairs.select(PAIR)),
        rows.dropped,
        rows.repeater,
    )


def _distinct_rows(table: pa.Table) -> _Selection:
    """The rows without repeats and copies, and with their `place` in `table` instead of their text.

    Of a user's rows about one item, and then of those with one text, the fullest stays, and of those the
    earliest. Hashes break ties. Between files of different splits, the earlier split's row stays.
    """
    text_bytes = pc.binary_length(table["text"]).to_numpy().astype(np.uint32)
    kind = np.where(table["rating"].is_null(), Kind.UNRATED, text_bytes == 0).astype(np.uint8)
    # Chained the other way round from the split's hash, or the winners of ties would all land in training.
    pairs = hash_strings(table["user_id"], hash_strings(table["item_id"]))
    wording = np.where(text_bytes > 0, hash_wording(table["text"]), pairs)  # no text is no copy
    for name, values in {"text_bytes": text_bytes, "kind": kind, "pair": pairs, "wording": wording}.items():
        table = table.append_column(name, pa.array(values))
    keys = "key user_id origin kind time pair item_id wording rating text".split()  # noqa: SIM905
    order = pc.sort_indices(table, [(key, "ascending") for key in keys])  # rows with no time come last
    rows = _Selection(table.drop_columns(["text", "pair"]).take(order).append_column("place", order))
    rows.keep(rows.table["origin"].to_numpy() != MISRATED, None)
    for reason, key in (("repeat", "item_id"), ("copy", "wording")):
        both = _number(rows.table["user_id"])[1].astype(np.int64) << 32 | _number(rows.table[key])[1]
        rows.keep(np.unique(both, return_index=True)[1], reason)
    return rows


def write_dropped(spills: list[Spill], writer: Writer) -> None:
    """In row groups of one size, so that the file does not show where one task's users ended."""
    held = spills[0].schema.empty_table().select(PAIR)
    with (
        writer.open("dropped.parquet") as file,
        pq.ParquetWriter(file, held.schema, compression="zstd", use_dictionary=False) as parquet,
    ):
        for each in spills:
            held = pa.concat_tables([held, key_range([each]).read().select(PAIR)])
            while len(held) >= DROPPED_GROUP_ROWS:
                parquet.write_table(held[:DROPPED_GROUP_ROWS].combine_chunks())
                held = held[DROPPED_GROUP_ROWS:]
        parquet.write_table(held.combine_chunks())


def split_rows(
    user_ids: Any, item_ids: Any, user: np.ndarray, time: np.ndarray, rule: str, seed: int
) -> np.ndarray:
    """Each row's Split, under a `rule` of `--data.split`."""
    if rule == "last":
        luck = hash_strings(item_ids, hash_strings(user_ids, hash_strings(item_ids)) + seed)
        return _last_out(user, time, luck).astype(np.uint8)
    if rule == "time":
        return split_by_time(time)
    return np.digitize(hash_strings(item_ids, hash_strings(user_ids, seed)) / 2.0**64, SPLIT_AT).astype(
        np.uint8
    )


def split_by_time(time: np.ndarray) -> np.ndarray:
    """The rows of one instant go where the middle one of them falls, so no split cuts between them."""
    split = np.zeros(len(time), np.uint8)
    for share in SPLIT_AT if len(time) else ():
        instant = np.partition(time, place := int(share * len(time)))[place]
        middle = np.count_nonzero(time < instant) + np.count_nonzero(time == instant) / 2
        split += time >= instant if middle / len(time) >= share else time > instant
    return split


def _last_out(user: np.ndarray, time: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """Each user's last row is for testing, and the one before for validation, but the first always trains."""
    order = np.lexsort((luck, time, user))
    counts, later = np.bincount(user), np.empty(len(user), np.int64)
    later[order] = np.cumsum(counts)[user[order]] - 1 - np.arange(len(user))
    held_out = (later < 2) & (later < counts[user] - 1) & (time != NO_TIME)
    return np.where(held_out, Split.TEST - later, Split.TRAIN)


def core_rows(user: np.ndarray, item: np.ndarray, least: int) -> np.ndarray:
    """A mask of the largest set of rows in which every user and every item has at least `least`."""
    rows = np.ones(len(user), bool)
    while True:
        keep = (np.bincount(user) >= least)[user] & (np.bincount(item) >= least)[item]
        if keep.all():
            return rows
        rows[rows.copy()], user, item = keep, user[keep], item[keep]


def _number(values: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in order of first appearance, and each row's int32 place among them."""
    encoded = values.combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()
