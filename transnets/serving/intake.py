"""What a model takes in after training. The corpus's rules hold, and every other row is counted."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.corpus.hashing import hash_wording
from transnets.corpus.reviews import NO_TIME, Split
from transnets.corpus.tokens import encode
from transnets.errors import UserError
from transnets.predictor.known import Known
from transnets.predictor.predictor import Predictor, View
from transnets.reading.catalogue import frame_catalogue, read_catalogue
from transnets.reading.reviews import REVIEW_SCHEMA, frame_reviews, read_reviews
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files
from transnets.reading.tables import column_labels, column_of
from transnets.serving.frames import strings
from transnets.serving.ids import Ids, Listed

PAIR = ["user_id", "item_id"]
NO_PAIRS = REVIEW_SCHEMA.empty_table().select(PAIR)


class News(NamedTuple):
    """All that a loaded model has been given."""

    reviews: pa.Table
    dropped: pa.Table  # the pairs of the reviews that it has not taken
    catalogue: pa.Table | None


NO_NEWS = News(REVIEW_SCHEMA.empty_table(), NO_PAIRS, None)


class Intake(NamedTuple):
    reviews: pa.Table  # in REVIEW_SCHEMA
    dropped: Counter[str]
    pairs: pa.Table  # of the dropped rows: those users have still had those items


def read_new(predictor: Predictor, reviews: Any, reading: SourceSettings) -> Intake:
    """The usable rows of a table or a path, on the model's scale."""
    low, high = predictor.corpus.scale
    if reading.scale:
        raise UserError(
            f"new reviews take no --data.scale: convert their ratings to the model's, {low:g} to {high:g}"
        )
    anonymous = [*reading.anonymous, *predictor.settings.data.anonymous]
    reading = replace(reading, scale=[low, high] if low < high else None, anonymous=anonymous)
    if isinstance(reviews, str | os.PathLike):
        files = list_files(os.fspath(reviews))
        batches = [batch for file in files for batch in read_reviews(file, reading)]
    else:
        batches = list(frame_reviews(reviews, reading))
    return Intake(
        pa.concat_tables([REVIEW_SCHEMA.empty_table(), *(batch.table for batch in batches)]),
        sum((Counter(batch.dropped) for batch in batches), Counter()),
        pa.concat_tables([NO_PAIRS, *(batch.misrated.select(PAIR) for batch in batches)]),
    )


def read_history(predictor: Predictor, history: Any, reading: SourceSettings) -> pa.Table:
    """One visitor's rows in REVIEW_SCHEMA, from item ids or from a table."""
    if not hasattr(history, "columns"):
        item_ids = strings(history, "item", reading)
        blank, nulls = pa.repeat("", len(item_ids)), pa.nulls(len(item_ids))
        return pa.table([blank, item_ids, nulls, blank, nulls], REVIEW_SCHEMA.names).cast(REVIEW_SCHEMA)
    columns = {str(name): column_of(history[name], str(name)) for name in column_labels(history)}
    visitor = pa.repeat("visitor 1", len(history))
    reviews, dropped, _ = read_new(predictor, pa.table(columns | {"user_id": visitor}), reading)
    if dropped:
        raise UserError(f"history has rows that cannot be used: {', '.join(dropped)}")
    return reviews


def read_entries(catalogue: Any, reading: SourceSettings, known: pa.Table | None) -> pa.Table:
    """The rows of a table or a path. The columns that they lack are filled from the `known` catalogue."""
    if isinstance(catalogue, str | os.PathLike):
        entries = read_catalogue(os.fspath(catalogue), reading, may_be_empty=True)
    else:
        entries = frame_catalogue(catalogue, reading)
    old = known.take(pc.index_in(entries["item_id"], known["item_id"])) if known else entries
    return pa.table({name: rows[name].fill_null("") for rows in (old, entries) for name in rows.column_names})


def had_too(predictor: Predictor, view: View, dropped: pa.Table) -> Listed:
    """Each user's items whose rows were dropped, or lie outside the predictor's protocol."""
    corpus, tables = predictor.corpus, [dropped, predictor.corpus.table("dropped") or NO_PAIRS]
    rows = np.arange(len(predictor.known.reviews.user), corpus.manifest.kept)
    if len(rows := rows if view == "all" else rows[corpus.reviews.split[rows] == Split.TRAIN]):
        users, items = corpus.reviews.user[rows], corpus.reviews.item[rows]
        tables.append(pa.table([corpus.names("users").take(users), corpus.names("items").take(items)], PAIR))
    return Listed(*pa.concat_tables(tables, promote_options="permissive").columns)


def select(known: Known, users: Ids, items: Ids, read: Intake) -> Intake:
    """One row for each pair, with its latest rating and text. No copies, and none that is known already."""
    table = merged(read.reviews.sort_by("time"))  # an undated row comes last, as if written now
    user, item = users.including(table["user_id"]).numbers(table["user_id"]), items.numbers(table["item_id"])
    replaced = known.index.own_review(user, item)
    rows, again = replaced[replaced >= 0], table.filter(replaced >= 0)
    old = pa.array(known.ratings(rows), from_pandas=True), known.texts(rows), again["time"]
    before = pa.table([*again.select(PAIR).columns, *old], schema=REVIEW_SCHEMA)
    after, news = merged(before, again), replaced < 0
    # With no date, the same rating or text is the same row, but a bare purchase is one more.
    dated = pc.or_(again["time"].is_valid(), pc.and_(again["rating"].is_null(), pc.equal(again["text"], "")))
    news[replaced >= 0] = (
        (after["rating"].fill_null(np.inf).to_numpy() != before["rating"].fill_null(np.inf).to_numpy())
        | pc.not_equal(after["text"], before["text"]).to_numpy()
        | (after["time"].fill_null(NO_TIME).to_numpy() != known.reviews.time[rows]) & dated.to_numpy()
    )
    table = merged(before, table).filter(news)
    user, replaced = user[news], replaced[news]

    lengths = np.diff(encode(table["text"].combine_chunks(), known.corpus.vocabulary).offsets)
    earlier = _alike(known, user, lengths, replaced)
    authors = np.append(known.reviews.user[earlier], user).astype(np.uint64)
    wording = pa.chunked_array([known.texts(earlier), *table["text"].chunks])
    original = pc.equal(wording, "").to_numpy().copy()
    original[np.unique(hash_wording(wording, authors), return_index=True)[1]] = True
    original = original[len(earlier) :]

    dropped = Counter(repeat=len(read.reviews) - len(table), copy=int(np.count_nonzero(~original)))
    pairs = pa.concat_tables([read.pairs, table.filter(~original).select(PAIR)])
    return Intake(table.filter(original), read.dropped + dropped, pairs)


def merged(*tables: pa.Table) -> pa.Table:
    """One row for each pair, where its last row stood, with that row's time and the last rating and text."""
    table = pa.concat_tables(tables)
    texts = pc.if_else(pc.equal(table["text"], ""), None, table["text"])
    table = (
        table.drop_columns("text")
        .append_column("text", texts)
        .append_column("place", [np.arange(len(table))])
    )
    last = (
        table.group_by(PAIR, use_threads=False)
        .aggregate([(name, "last") for name in ("rating", "text", "place")])
        .sort_by("place_last")
    )
    columns = [
        *last.select(PAIR).columns,
        last["rating_last"],
        last["text_last"].fill_null(""),
        table["time"].take(last["place_last"]),
    ]
    return pa.table(columns, schema=REVIEW_SCHEMA)


def _alike(known: Known, users: np.ndarray, lengths: np.ndarray, replaced: np.ndarray) -> np.ndarray:
    """The known reviews that new ones may be copies of: by the same user, and with as many tokens."""
    members = (known.worded.members("user", user) for user in np.unique(users).tolist())
    rows = np.setdiff1d(np.concatenate([np.zeros(0, int), *members]), replaced[lengths > 0])
    sizes = known.reviews.texts.offsets[rows + 1] - known.reviews.texts.offsets[rows]
    return rows[np.isin(_joined(known.reviews.user[rows], sizes), _joined(users, lengths))]


def _joined(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.int64) << 32 | low
