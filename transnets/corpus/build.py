"""The stages of preparation, in order. Whoever calls decides where their tasks run."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets import storage
from transnets.config import DataSettings
from transnets.corpus import catalogue, folder
from transnets.corpus.hashing import hash_strings
from transnets.corpus.request import Request, plan, shaping
from transnets.corpus.reviews import UNKNOWN, Split
from transnets.corpus.selection import PAIR, Kind, Ratings, Selection, distinct_rows, select
from transnets.corpus.shards import (
    PART_BYTES,
    Part,
    cut_parts,
    encode_part,
    list_shards,
    tokenise_part,
)
from transnets.corpus.staging import Spill, Task, group_files, stage, user_range
from transnets.corpus.store import FORMAT, SPLITS, Corpus, Manifest
from transnets.corpus.vocabulary import WordCounts, fit_vectors, read_vectors, sample_rows
from transnets.errors import UserError
from transnets.lease import leased
from transnets.permissions import confine
from transnets.progress import Progress
from transnets.reading.catalogue import read_catalogue
from transnets.stored import Writer

# Calls a generator function on each item, and yields all that they yield, in order.
FlatMap = Callable[[Callable[[Any], Iterator[Any]], Sequence[Any]], Iterator[Any]]

LARGEST_USERS = 3


def in_process(function: Callable[[Any], Iterator[Any]], items: Sequence[Any]) -> Iterator[Any]:
    return chain.from_iterable(map(function, items))


def build_corpus(data: DataSettings, url: str, flat_map: FlatMap = in_process) -> Corpus:
    """The corpus of `data.source` at `url`, built unless it is there already."""
    request = plan(replace(data, corpus=url), cache=url)
    return request if isinstance(request, Corpus) else build(request, flat_map)


def build(request: Request, flat_map: FlatMap) -> Corpus:
    try:
        confine(request.url, request.urls)
        with folder.claim(request.url) as staging:
            if not request.finished():  # by a job that we have waited for
                manifest = _Builder(request, staging, lambda task, items: flat_map(leased(task), items)).run()
                folder.sweep(request.url, manifest)
    except OSError as error:
        raise UserError(f"cannot prepare {request.url}: {error}") from error
    return Corpus(request.url)


class _Builder:
    def __init__(self, request: Request, staging: str, flat_map: FlatMap) -> None:
        self.request, self.data, self.url = request, request.data, request.url
        self.staging, self.flat_map = staging, flat_map
        self.rows = self.untimed = 0
        self.repeater = 0, ""
        self.catalogue: dict[str, int] | None = None
        self.dropped: Counter[str] = Counter()
        self.digest, self.writer = hashlib.sha256(), Writer(self.url)

    def run(self) -> Manifest:
        spills = self.read()
        ratings = self.select(spills)
        for name in ("user", "item", "rating", "time", "split"):
            self.write_array(name, getattr(ratings, name))
        self.write_names("users", "id", ratings.user_ids)
        self.write_names("items", "id", ratings.item_ids)

        parts = cut_parts(ratings, spills)
        words, lengths = self.tokenise(parts)
        vocabulary, counts = words.commonest(self.data.vocabulary)
        if self.data.catalogue:
            vocabulary = self.describe_items(
                read_catalogue(self.data.catalogue, self.data, self.url), ratings, vocabulary
            )
        self.write_names("vocabulary", "word", vocabulary)
        self.write_array("offsets", np.concatenate([[0], np.cumsum(lengths)]))

        sampled = sample_rows(lengths, ratings.split == Split.TRAIN, self.data.vector_tokens)
        sample = self.encode(parts, vocabulary, int(lengths.sum()), sampled)
        storage.remove(self.staging)
        sample[sample > len(counts)] = UNKNOWN  # the catalogue's own words have no vectors
        if files := self.request.beside["vectors"]:
            vectors = read_vectors(files, vocabulary[: 1 + len(counts)].to_pylist())
        else:
            vectors = fit_vectors(sample, lengths[sampled], counts, self.data)
        self.write_array("vectors", np.pad(vectors, [(0, len(vocabulary) - len(vectors)), (0, 0)]))
        manifest = self.manifest(ratings, parts, int(lengths.sum()), len(counts))
        self.writer.seal("manifest.json", asdict(manifest))
        return manifest

    def read(self) -> list[Spill]:
        by_split = self.request.files, self.request.beside["validation"], self.request.beside["test"]
        groups = [(split, group) for split, files in enumerate(by_split) for group in group_files(files)]
        tasks, spills = [Task(number, *group) for number, group in enumerate(groups)], []
        with Progress("reading", sum(file.size for file in chain(*by_split)), "bytes") as progress:
            for report in self.flat_map(partial(stage, self.data, self.staging), tasks):
                self.rows += report.rows
                self.untimed += report.untimed
                self.dropped += report.dropped
                spills += report.spills
                progress.advance(report.progress)
        return spills

    def select(self, spills: list[Spill]) -> Ratings:
        count = max(1, math.ceil(sum(spill.size for spill in spills) / PART_BYTES))
        bounds = [(number << 64) // count for number in range(count + 1)]
        ranges = [user_range(spills, start, end - 1) for start, end in pairwise(bounds)]
        tables, pairs = [], []
        with Progress("finding repeats", sum(spill.rows for spill in spills), "rows") as progress:
            for rows in self.flat_map(distinct_rows, ranges):
                tables.append(rows.table)
                pairs += rows.pairs
                self.repeater = max(self.repeater, rows.repeater)
                self.dropped += rows.dropped
                progress.advance(len(rows.table) + rows.dropped.total())
        ratings = select(rows := Selection(pa.concat_tables(tables)), self.data)
        self.dropped += rows.dropped
        dropped = pa.concat_tables(pairs + rows.pairs).sort_by([(name, "ascending") for name in PAIR])
        self.writer.table("dropped.parquet", dropped.combine_chunks())
        return ratings

    def tokenise(self, parts: list[Part]) -> tuple[WordCounts, np.ndarray]:
        words, lengths = WordCounts(), [np.zeros(0, np.int64)]
        with Progress("tokenising", sum(len(part.rows) for part in parts), "rows") as progress:
            for part in self.flat_map(partial(tokenise_part, self.url, self.staging), parts):
                words.add(part.counts)
                lengths.append(part.lengths)
                self.digest.update(part.digest)
                self.writer.checksums |= part.checksums
                progress.advance(len(part.lengths))
        return words, np.concatenate(lengths)

    def describe_items(self, table: pa.Table, ratings: Ratings, vocabulary: pa.Array) -> pa.Array:
        """Store the catalogue. Returns the vocabulary with its words."""
        rows = catalogue.numbered(table, ratings.item_ids)
        if not (reviewed := pc.sum(pc.is_in(ratings.item_ids, table["item_id"]), min_count=0).as_py()):
            raise UserError(
                f"none of the reviews' items is in the catalogue {self.data.catalogue}, "
                f"whose ids look like {table['item_id'][0].as_py()!r}"
            )
        described = list(catalogue.descriptions(rows))
        texts = catalogue.encoded(described, vocabulary := catalogue.with_words(vocabulary, described))
        self.write_array("catalogue_tokens", texts.tokens)
        self.write_array("catalogue_offsets", texts.offsets)
        self.digest.update(hash_strings(rows["item_id"]).tobytes())
        self.writer.table("catalogue.parquet", rows)
        self.catalogue = {"rows": len(table), "reviewed": reviewed}
        return vocabulary

    def encode(self, parts: list[Part], vocabulary: pa.Array, tokens: int, sampled: np.ndarray) -> np.ndarray:
        """Write the shards, and stream every token into one array. Returns the `sampled` rows' tokens."""
        sample = [np.zeros(0, np.uint16)]
        results = self.flat_map(partial(encode_part, self.url, self.staging, vocabulary), parts)
        with (
            Progress("writing shards", len(sampled), "rows") as progress,
            self.writer.open("arrays/tokens.npy") as file,
        ):
            header = {"descr": "<u2", "fortran_order": False, "shape": (tokens,)}
            np.lib.format.write_array_header_1_0(file, header)
            for part, (texts, checksums) in zip(parts, results, strict=True):
                self.writer.checksums |= checksums
                file.write(texts.tokens.tobytes())
                self.digest.update(texts.tokens.data)
                chosen = sampled[part.rows.start : part.rows.stop]
                sample.append(texts.tokens[np.repeat(chosen, np.diff(texts.offsets))])
                progress.advance(len(texts))
        return np.concatenate(sample)

    def write_array(self, name: str, values: np.ndarray) -> None:
        self.digest.update(values.tobytes())
        self.writer.array(f"arrays/{name}.npy", values)

    def write_names(self, table: str, column: str, names: pa.Array) -> None:
        self.digest.update(hash_strings(names).tobytes())
        self.writer.table(f"{table}.parquet", pa.table({column: names}))

    def manifest(self, ratings: Ratings, parts: list[Part], tokens: int, words: int) -> Manifest:
        rated = ratings.rating[ratings.kind != Kind.UNRATED]
        seen = (rated.min(), rated.max()) if len(rated) else (0, 0)
        return Manifest(
            format=FORMAT,
            digest=self.digest.hexdigest(),
            source=self.request.source,
            settings=shaping(self.data),
            rows=self.rows,
            dropped=dict(sorted(self.dropped.items())),
            scale=[float(end) for end in self.request.scale or seen],
            tokens=tokens,
            words=words,
            catalogue=self.catalogue,
            untimed=self.untimed,
            repeater={"id": self.repeater[1], "rows": self.repeater[0]} if self.repeater[0] else None,
            own_splits=self.data.validation is not None,
            **counted(ratings, parts),
        )


def counted(ratings: Ratings, parts: list[Part]) -> dict[str, Any]:
    """The fields of a manifest that follow from the kept rows."""
    rated, sizes = ratings.rating[ratings.kind != Kind.UNRATED], np.bincount(ratings.user)
    return {
        "kept": len(ratings.kind),
        "rated": len(rated),
        "complete": int(np.count_nonzero(ratings.kind == Kind.COMPLETE)),
        "users": len(ratings.user_ids),
        "items": len(ratings.item_ids),
        "mean_rating": float(rated.mean(dtype=np.float64)) if len(rated) else None,
        "splits": dict(zip(SPLITS, np.bincount(ratings.split, minlength=len(SPLITS)).tolist(), strict=True)),
        "shards": list_shards(parts),
        "largest_users": [
            {"id": ratings.user_ids[user].as_py(), "rows": int(sizes[user])}
            for user in np.argsort(-sizes, kind="stable")[:LARGEST_USERS]
        ],
    }
