"""A corpus from an older one and some new rows. Ids and words keep their numbers."""

import hashlib
from collections import Counter
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.corpus import catalogue
from transnets.corpus.build import counted
from transnets.corpus.hashing import hash_strings
from transnets.corpus.merging import COLUMNS
from transnets.corpus.reviews import NO_TIME, Split, Texts, interleaving
from transnets.corpus.selection import PAIR, Kind, Ratings, split_rows
from transnets.corpus.shards import Part, cut_parts, write_examples, write_texts
from transnets.corpus.store import ARRAYS, FORMAT, Corpus
from transnets.corpus.tokens import encode
from transnets.kernels.threads import in_threads
from transnets.progress import Progress
from transnets.stored import Writer

TOKEN_BYTES = 5  # about, of text


class Changes(NamedTuple):
    reviews: pa.Table  # in REVIEW_SCHEMA, one row for each pair. Each replaces any old row of its pair.
    dropped: Counter[str]  # of the new rows
    pairs: pa.Table  # of those
    catalogue: pa.Table | None  # the old and the new entries
    forgotten: pa.Array  # users' ids


def write_update(old: Corpus, changes: Changes, url: str, source: list[dict[str, Any]]) -> Corpus:
    writer, new = Writer(url), changes.reviews.filter(~_among(changes.reviews["user_id"], changes.forgotten))
    ratings, serial, texts, replaced = _merged(old, new, changes.forgotten)
    # A forgotten user keeps a number, and so does a word that only they wrote. Neither keeps a name.
    gone, item_ids = _among(ratings.user_ids, changes.forgotten), ratings.item_ids
    ratings = replace(ratings, user_ids=_blanked(ratings.user_ids, gone))
    vocabulary = _blanked(old.vocabulary, unused := _words_only_of(gone, old, texts))

    arrays = {name: getattr(ratings, name).astype(COLUMNS[name], copy=False) for name in ARRAYS[:5]}
    arrays |= {"offsets": texts.offsets, "tokens": texts.tokens, "vectors": old.vectors * ~unused[:, None]}
    lost = pa.concat_tables(
        [changes.pairs, *filter(None, [old.table("dropped")])], promote_options="permissive"
    )
    tables = {"users": pa.table({"id": ratings.user_ids}), "items": pa.table({"id": item_ids})}
    tables["dropped"] = lost.select(PAIR).filter(~_among(lost["user_id"], changes.forgotten))
    listed = None
    if changes.catalogue:
        vocabulary = catalogue.write(writer, catalogue.numbered(changes.catalogue, item_ids), vocabulary)
        arrays["vectors"] = np.pad(arrays["vectors"], [(0, len(vocabulary) - len(old.vocabulary)), (0, 0)])
        reviewed = _among(item_ids.take(np.unique(ratings.item)), changes.catalogue["item_id"])
        listed = {"rows": len(changes.catalogue), "reviewed": int(reviewed.sum())}
    tables["vocabulary"] = pa.table({"word": vocabulary})
    for name, values in arrays.items():
        writer.array(f"arrays/{name}.npy", values)
    for name, table in tables.items():
        writer.table(f"{name}.parquet", table)
    _write_shards(writer, parts := cut_parts(ratings), serial, texts, old, new["text"].combine_chunks())

    dropped = Counter(old.manifest.dropped) + changes.dropped + Counter(replaced=replaced)
    scale = old.manifest.scale
    if scale[0] == scale[1] and not np.isnan(ratings.rating).all():
        scale = [float(np.nanmin(ratings.rating)), float(np.nanmax(ratings.rating))]
    digest = hashlib.sha256(repr(sorted(writer.checksums.items())).encode()).hexdigest()
    manifest = replace(
        old.manifest,
        format=FORMAT,
        digest=digest,
        source=source,
        rows=len(texts) + dropped.total(),
        dropped=dict(sorted(dropped.items())),
        tokens=len(texts.tokens),
        catalogue=listed,
        repeater=None,
        scale=scale,
        **counted(ratings, parts),
    )
    writer.seal("manifest.json", asdict(manifest))
    return Corpus(url)


def _merged(old: Corpus, new: pa.Table, forgotten: pa.Array) -> tuple[Ratings, np.ndarray, Texts, int]:
    """The rows that stay and the new ones, their serials and tokens, and how many old rows are replaced.

    A row's serial is its place among all the old rows and then the new.
    """
    before = old.reviews
    entries = old.table("catalogue")
    user_ids = _extended(old.names("users"), new["user_id"])
    item_ids = _extended(
        entries["item_id"].combine_chunks() if entries else old.names("items"), new["item_id"]
    )
    user, item = (
        np.append(numbers, pc.index_in(new[name], ids).to_numpy()).astype(np.int32)
        for numbers, name, ids in ((before.user, "user_id", user_ids), (before.item, "item_id", item_ids))
    )
    count, pairs, gone = (
        len(before.user),
        user.astype(np.int64) << 32 | item,
        _among(user_ids, forgotten),
    )
    kept = ~gone[user]
    kept[:count] &= ~_among(pa.array(pairs[:count]), pa.array(pairs[count:]))

    given = new["time"].fill_null(NO_TIME).to_numpy().copy()
    if (latest := np.append(before.time, given).max()) != NO_TIME:  # an undated row is the newest
        given[given == NO_TIME] = latest + 1 + np.arange(np.count_nonzero(given == NO_TIME))
    wording, fresh = new["text"].combine_chunks(), encode(new["text"], old.vocabulary)
    rating = np.append(before.rating, new["rating"].to_numpy())
    worded = np.append(before.worded, pc.not_equal(wording, "").to_numpy(False))
    kind = np.where(np.isnan(rating), Kind.UNRATED, ~worded).astype(np.uint8)
    rows = np.flatnonzero(kept)[kind[kept].argsort(kind="stable")]
    texts = Texts.joined(before.texts, fresh).take(rows)
    user, item, time = user[rows], item[rows], np.append(before.time, given)[rows]

    settings = old.manifest.settings
    split = np.append(before.split, np.full(len(new), Split.TRAIN, np.uint8))[rows]
    if not old.manifest.own_splits:
        split = split_rows(
            user_ids.take(user), item_ids.take(item), user, time, settings["split"], settings["seed"]
        )
        learnt = _among(pa.array(pairs[rows]), pa.array(pairs[:count][before.split == Split.TRAIN]))
        split[learnt] = Split.TRAIN  # the weights know these pairs, so they can never be held out
    sizes = TOKEN_BYTES * np.diff(texts.offsets)
    ratings = Ratings(user_ids, item_ids, user, item, rating[rows], time, split, kind[rows], sizes)
    return ratings, rows, texts, int(np.count_nonzero(~kept & ~gone[pairs >> 32]))


def _words_only_of(users: np.ndarray, old: Corpus, kept: Texts) -> np.ndarray:
    """A mask of the words that the masked `users` wrote, and that no kept text or catalogue entry has."""
    unused = np.zeros(len(old.vocabulary), bool)
    unused[old.reviews.texts.take(np.flatnonzero(users[old.reviews.user])).tokens] = True
    if unused.any():
        unused[kept.tokens], unused[0] = False, False
        unused[old.catalogue.tokens if old.catalogue else []] = False
    return unused


def _write_shards(
    writer: Writer, parts: list[Part], serials: np.ndarray, texts: Texts, old: Corpus, wording: pa.Array
) -> None:
    count = len(old.reviews.user)

    def write(part: Part) -> range:
        is_new = (serial := serials[part.rows.start : part.rows.stop]) >= count
        both = pa.concat_arrays([old.texts(serial[~is_new]), wording.take(serial[is_new] - count)])
        write_texts(writer, part, both.take(interleaving(is_new)))
        write_examples(writer, part, texts.take(np.array(part.rows)))
        return part.rows

    with Progress("writing shards", len(texts), "rows") as progress:
        for rows in in_threads(write, parts):
            progress.advance(len(rows))


def _among(values: Any, others: Any) -> np.ndarray:
    return pc.is_in(values, others.cast(values.type)).to_numpy(zero_copy_only=False)


def _extended(ids: pa.Array, others: pa.ChunkedArray) -> pa.Array:
    unknown = pc.unique(others.filter(~_among(others, ids))).cast(ids.type)
    return pa.concat_arrays(
        [ids, unknown.take(hash_strings(unknown).argsort())]
    )  # the file's order tells nothing


def _blanked(names: pa.Array, mask: np.ndarray) -> pa.Array:
    """Each gets a stand-in that no id or word can be, as those never start with a space."""
    return pc.replace_with_mask(names, mask, pa.array([f" {n}" for n in np.flatnonzero(mask)], names.type))
