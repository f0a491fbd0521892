"""Which rows stay, and in which split. Every choice follows from the rows' content, never their order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.config import DataSettings
from transnets.corpus.hashing import hash_strings, hash_wording
from transnets.corpus.reviews import NO_TIME
from transnets.corpus.staging import UserRange

SPLIT_AT = (0.8, 0.9)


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
    user_hash: np.ndarray  # with `serial`, where the row is staged
    serial: np.ndarray
    text_bytes: np.ndarray


def distinct_rows(users: UserRange) -> Iterator[tuple[pa.Table, Counter[str]]]:
    """The rows of a range without repeats and copies, and without their text; and how many went.

    Of a user's rows about one item, and then of those with one text, the earliest stays. Hashes break ties.
    """
    table = users.read()
    table = table.append_column("text_hash", pa.array(hash_wording(table["text"])))
    # Chained the other way round from the split's hash, or the winners of ties would all land in training.
    pairs = hash_strings(table["user_id"], hash_strings(table["item_id"]))
    table = table.append_column("pair_hash", pa.array(pairs))
    keys = ["user_hash", "user_id", "time", "pair_hash", "item_id", "text_hash", "rating", "text"]
    order = pc.sort_indices(table, [(key, "ascending") for key in keys])  # rows with no time come last
    table = (
        table.append_column("text_bytes", pc.binary_length(table["text"])).drop_columns("text").take(order)
    )

    dropped: Counter[str] = Counter()
    for reason, key in (("repeat", "item_id"), ("copy", "text_hash")):
        both = _number(table["user_id"])[1].astype(np.int64) << 32 | _number(table[key])[1]
        first = np.sort(np.unique(both, return_index=True)[1])
        dropped[reason] = len(table) - len(first)
        table = table.take(first)
    yield table.drop_columns("text_hash"), dropped


def select(table: pa.Table, data: DataSettings) -> tuple[Ratings, Counter[str]]:
    """Filter, split and number the joined results of `distinct_rows`."""
    dropped: Counter[str] = Counter()
    if data.split == "time":
        dropped["no time"] = table["time"].null_count
        table = table.filter(table["time"].is_valid())
    if data.core > 1:
        rows = core_rows(_number(table["user_id"])[1], _number(table["item_id"])[1], data.core)
        dropped["core"] = len(table) - len(rows)
        table = table.take(rows)

    time = table["time"].fill_null(NO_TIME).to_numpy()
    if data.split == "time":
        # Rows of one instant share a place, the middle of theirs, so no split cuts between them.
        _, instant, counts = np.unique(time, return_inverse=True, return_counts=True)
        place = (np.cumsum(counts) - counts / 2)[instant] / len(time)
    else:
        place = hash_strings(table["item_id"], hash_strings(table["user_id"], data.seed)) / 2.0**64
    (user_ids, user), (item_ids, item) = _number(table["user_id"]), _number(table["item_id"])
    split = np.digitize(place, SPLIT_AT).astype(np.uint8)
    columns = {name: table[name].to_numpy() for name in ("rating", "user_hash", "serial", "text_bytes")}
    return Ratings(user_ids, item_ids, user, item, time=time, split=split, **columns), dropped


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
