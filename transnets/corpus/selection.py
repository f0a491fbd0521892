"""Which rows stay, and in which split. Every choice follows from the rows' content, never their order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.config import DataSettings
from transnets.corpus.hashing import hash_strings, hash_wording
from transnets.corpus.reviews import NO_TIME, Split
from transnets.corpus.staging import MISRATED, UserRange

SPLIT_AT = (0.8, 0.9)
PAIR = ["user_id", "item_id"]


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
    user_hash: np.ndarray  # with `serial`, where the row is staged
    serial: np.ndarray
    text_bytes: np.ndarray


class Selection:
    """Rows on their way into a corpus, and the pairs and the counts of those that have been dropped."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.pairs = table, [table.select(PAIR).schema.empty_table()]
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
            self.pairs.append(self.table.select(PAIR).filter(~kept))
        else:
            names, users = _number(self.table["user_id"].filter(~kept))
            counts = np.bincount(users)
            self.repeater = int(counts.max()), pc.max(names.filter(counts == counts.max())).as_py()
        self.table = self.table.filter(kept)


def distinct_rows(users: UserRange) -> Iterator[Selection]:
    """The rows of a range without repeats and copies, and without their text.

    Of a user's rows about one item, and then of those with one text, the fullest stays, and of those the
    earliest. Hashes break ties. Between files of different splits, the earlier split's row stays.
    """
    table = users.read()
    text_bytes = pc.binary_length(table["text"]).to_numpy()
    kind = np.where(table["rating"].is_null(), Kind.UNRATED, text_bytes == 0).astype(np.uint8)
    # Chained the other way round from the split's hash, or the winners of ties would all land in training.
    pairs = hash_strings(table["user_id"], hash_strings(table["item_id"]))
    wording = np.where(text_bytes > 0, hash_wording(table["text"]), pairs)  # no text is no copy
    for name, values in {"text_bytes": text_bytes, "kind": kind, "pair": pairs, "wording": wording}.items():
        table = table.append_column(name, pa.array(values))
    keys = "user_hash user_id origin kind time pair item_id wording rating text".split()  # noqa: SIM905
    order = pc.sort_indices(table, [(key, "ascending") for key in keys])  # rows with no time come last
    rows = Selection(table.drop_columns("text").take(order))
    rows.keep(rows.table["origin"].to_numpy() != MISRATED, None)
    for reason, key in (("repeat", "item_id"), ("copy", "wording")):
        both = _number(rows.table["user_id"])[1].astype(np.int64) << 32 | _number(rows.table[key])[1]
        rows.keep(np.unique(both, return_index=True)[1], reason)
    rows.table = rows.table.drop_columns("wording")
    yield rows


def select(rows: Selection, data: DataSettings) -> Ratings:
    """Filter, split and number the joined results of `distinct_rows`."""
    if data.split == "time":
        rows.keep(rows.table["time"].is_valid().to_numpy(), "no time")
    if data.core > 1:
        user, item = (_number(rows.table[name])[1] for name in PAIR)
        rows.keep(core_rows(user, item, data.core), "core")
    table = rows.table
    if (kind := table["kind"].to_numpy()).any():
        table = table.take(kind.argsort(kind="stable"))
    time = table["time"].fill_null(NO_TIME).to_numpy()
    (user_ids, user), (item_ids, item) = _number(table["user_id"]), _number(table["item_id"])
    if data.validation:
        split = table["origin"].to_numpy()
    else:
        split = split_rows(table["user_id"], table["item_id"], user, time, data.split, data.seed)
    names = ("rating", "kind", "user_hash", "serial", "text_bytes")
    columns = {name: table[name].to_numpy() for name in names}
    return Ratings(user_ids, item_ids, user, item, time=time, split=split.astype(np.uint8), **columns)


def split_rows(
    user_ids: Any, item_ids: Any, user: np.ndarray, time: np.ndarray, rule: str, seed: int
) -> np.ndarray:
    """Each row's Split, under a `rule` of `--data.split`."""
    if rule == "last":
        luck = hash_strings(item_ids, hash_strings(user_ids, hash_strings(item_ids)) + seed)
        return _last_out(user, time, luck).astype(np.uint8)
    if rule == "time":
        # Rows of one instant share a place, the middle of theirs, so no split cuts between them.
        _, instant, counts = np.unique(time, return_inverse=True, return_counts=True)
        place = (np.cumsum(counts) - counts / 2)[instant] / len(time)
    else:
        place = hash_strings(item_ids, hash_strings(user_ids, seed)) / 2.0**64
    return np.digitize(place, SPLIT_AT).astype(np.uint8)


def _last_out(user: np.ndarray, time: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """Each user's last row is for testing, and the one before for validation, but the first always trains."""
    order = np.lexsort((luck, time, user))
    counts, later = np.bincount(user), np.empty(len(user), np.int64)
    later[order] = np.cumsum(counts)[user[order]] - 1 - np.arange(len(user))
    held_out = (later < 2) & (later < counts[user] - 1) & (time != NO_TIME)
    return np.where(held_out, Split.TEST - later, Split.TRAIN)


def core_rows(user: np.ndarray, item: np.ndarray, least: int) -> np.ndarray:
    """The largest set of rows in which every user and every item has at least `least`."""
    rows = np.arange(len(user))
    while True:
        keep = (np.bincount(user)[user] >= least) & (np.bincount(item)[item] >= least)
        if keep.all():
            return rows
        rows, user, item = rows[keep], user[keep], item[keep]


def _number(values: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in order of first appearance, and each row's int32 place among them."""
    encoded = values.combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()
