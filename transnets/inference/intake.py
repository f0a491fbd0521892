"""Which of the new reviews a model takes. The corpus's rules hold, and every other row is counted."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.corpus.hashing import hash_wording
from transnets.corpus.reviews import NO_TIME
from transnets.corpus.tokens import encode
from transnets.errors import UserError
from transnets.inference.knowledge import Knowledge
from transnets.reading.reviews import REVIEW_SCHEMA, frame_reviews, read_reviews
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files


def read_new(known: Knowledge, reviews: Any, reading: SourceSettings) -> tuple[pa.Table, Counter[str]]:
    """The usable rows of a table or a path, on the model's scale, and the reasons for the others."""
    trained = known.saved.trained
    low, high = trained.corpus.scale
    if reading.scale:
        raise UserError(
            f"new reviews take no --data.scale: convert their ratings to the model's, {low:g} to {high:g}"
        )
    anonymous = [*reading.anonymous, *trained.settings.data.anonymous]
    reading = replace(reading, scale=[low, high] if low < high else None, anonymous=anonymous)
    if isinstance(reviews, str | os.PathLike):
        files = list_files(os.fspath(reviews))
        batches = [batch for file in files for batch in read_reviews(file, reading, require_rating=False)]
    else:
        batches = list(frame_reviews(reviews, reading, require_rating=False))
    table = pa.concat_tables([REVIEW_SCHEMA.empty_table(), *(batch.table for batch in batches)])
    return table, sum((Counter(batch.dropped) for batch in batches), Counter())


def select(known: Knowledge, table: pa.Table) -> tuple[pa.Table, Counter[str]]:
    """The rows to add to the view `known`, and the reasons for the others.

    A row that replaces a known review gets that one's rating or text, if it lacks its own.
    """
    users, items = known.users.including(table["user_id"]), known.items.including(table["item_id"])
    user, item = users.numbers(table["user_id"]), items.numbers(table["item_id"])
    texts = encode(table["text"].combine_chunks(), known.saved.trained.vocabulary)
    telling = np.flatnonzero(texts.understood() | table["rating"].is_valid().to_numpy())

    times = table["time"].fill_null(NO_TIME).to_numpy()
    latest_first = telling[np.argsort(times[telling], kind="stable")[::-1]]
    last = np.sort(latest_first[_firsts(_joined(user, item)[latest_first])])
    replaced = known.scorer.histories.own_review(user[last], item[last])

    earlier = _alike(known, user[last], np.diff(texts.offsets)[last], replaced)
    authors = np.append(known.scorer.histories.reviews.user[earlier], user[last]).astype(np.uint64)
    wording = pa.chunked_array([known.texts(earlier), *table["text"].take(last).chunks])
    original = pc.equal(wording, "").to_numpy().copy()
    original[_firsts(hash_wording(wording, authors))] = True
    original = original[len(earlier) :]

    dropped = {
        "no rating and no known word": len(table) - len(telling),
        "repeat": len(telling) - len(last),
        "copy": int(np.count_nonzero(~original)),
    }
    return _completed(known, table.take(last[original]), replaced[original]), +Counter(dropped)


def _alike(known: Knowledge, users: np.ndarray, lengths: np.ndarray, replaced: np.ndarray) -> np.ndarray:
    """The known reviews that new ones may be copies of: by the same user, and with as many tokens."""
    histories, reviews = known.scorer.histories, known.scorer.histories.reviews
    members = (histories.members("user", user) for user in np.unique(users).tolist())
    rows = np.setdiff1d(np.concatenate([np.zeros(0, int), *members]), replaced)
    sizes = reviews.texts.offsets[rows + 1] - reviews.texts.offsets[rows]
    return rows[np.isin(_joined(reviews.user[rows], sizes), _joined(users, lengths))]


def _completed(known: Knowledge, table: pa.Table, replaced: np.ndarray) -> pa.Table:
    ratings, wording = table["rating"].combine_chunks(), table["text"].combine_chunks()
    unrated = (replaced >= 0) & ratings.is_null().to_numpy(zero_copy_only=False)
    textless = (replaced >= 0) & pc.equal(wording, "").to_numpy(zero_copy_only=False)
    ratings = pc.replace_with_mask(ratings, pa.array(unrated), pa.array(known.ratings(replaced[unrated])))
    wording = pc.replace_with_mask(wording, pa.array(textless), known.texts(replaced[textless]))
    return pa.table(
        [table["user_id"], table["item_id"], ratings, wording, table["time"]], schema=REVIEW_SCHEMA
    )


def _joined(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.int64) << 32 | low


def _firsts(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_index=True)[1]
