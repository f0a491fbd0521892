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

from transnets import storage
from transnets.config import DataSettings
from transnets.corpus import folder
from transnets.corpus.hashing import hash_strings
from transnets.corpus.request import Request, identify, plan, shaping
from transnets.corpus.reviews import Split
from transnets.corpus.selection import Ratings, distinct_rows, select
from transnets.corpus.shards import (
    PART_BYTES,
    Part,
    cut_parts,
    encode_part,
    list_shards,
    tokenise_part,
    write_table,
)
from transnets.corpus.staging import Spill, group_files, stage, user_range
from transnets.corpus.store import FORMAT, SPLITS, Corpus, Manifest, save_array
from transnets.corpus.vocabulary import WordCounts, fit_vectors, sample_rows
from transnets.errors import UserError
from transnets.lease import leased
from transnets.progress import Progress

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
        with folder.claim(request.url) as staging:
            if not request.finished():  # by a job that we have waited for
                manifest = _Builder(request, staging, lambda task, items: flat_map(leased(task), items)).run()
                storage.write_json(f"{request.url}/manifest.json", asdict(manifest))
                folder.sweep(request.url, manifest)
    except OSError as error:
        raise UserError(f"cannot prepare {request.url}: {error}") from error
    return Corpus(request.url)


class _Builder:
    def __init__(self, request: Request, staging: str, flat_map: FlatMap) -> None:
        self.request, self.data, self.url = request, request.data, request.url
        self.staging, self.flat_map = staging, flat_map
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self.digest = hashlib.sha256()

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
        self.write_names("vocabulary", "word", vocabulary)
        self.write_array("offsets", np.concatenate([[0], np.cumsum(lengths)]))

        sampled = sample_rows(lengths, ratings.split == Split.TRAIN, self.data.vector_tokens)
        sample = self.encode(parts, vocabulary, int(lengths.sum()), sampled)
        storage.remove(self.staging)
        self.write_array("vectors", fit_vectors(sample, lengths[sampled], counts, self.data))
        return self.manifest(ratings, parts, int(lengths.sum()), len(counts))

    def read(self) -> list[Spill]:
        files, spills = self.request.files, []
        tasks = list(enumerate(group_files(files)))
        with Progress("reading", sum(file.size for file in files), "bytes") as progress:
            for report in self.flat_map(partial(stage, self.data, self.staging), tasks):
                self.rows += report.rows
                self.dropped += report.dropped
                spills += report.spills
                progress.advance(report.progress)
        return spills

    def select(self, spills: list[Spill]) -> Ratings:
        count = max(1, math.ceil(sum(spill.size for spill in spills) / PART_BYTES))
        bounds = [(number << 64) // count for number in range(count + 1)]
        ranges = [user_range(spills, start, end - 1) for start, end in pairwise(bounds)]
        tables = []
        with Progress("finding repeats", sum(spill.rows for spill in spills), "rows") as progress:
            for table, dropped in self.flat_map(distinct_rows, ranges):
                tables.append(table)
                self.dropped += dropped
                progress.advance(len(table) + dropped.total())
        ratings, dropped = select(pa.concat_tables(tables), self.data)
        self.dropped += dropped
        return ratings

    def tokenise(self, parts: list[Part]) -> tuple[WordCounts, np.ndarray]:
        words, lengths = WordCounts(), [np.zeros(0, np.int64)]
        with Progress("tokenising", sum(len(part.rows) for part in parts), "rows") as progress:
            for wording in self.flat_map(partial(tokenise_part, self.url, self.staging), parts):
                words.add(wording.counts)
                lengths.append(wording.lengths)
                self.digest.update(wording.digest)
                progress.advance(len(wording.lengths))
        return words, np.concatenate(lengths)

    def encode(self, parts: list[Part], vocabulary: pa.Array, tokens: int, sampled: np.ndarray) -> np.ndarray:
        """Write the shards, and stream every token into one array. Returns the `sampled` rows' tokens."""
        sample = [np.zeros(0, np.uint16)]
        results = self.flat_map(partial(encode_part, self.url, self.staging, vocabulary), parts)
        with (
            Progress("writing shards", len(sampled), "rows") as progress,
            storage.writing(f"{self.url}/arrays/tokens.npy") as file,
        ):
            header = {"descr": "<u2", "fortran_order": False, "shape": (tokens,)}
            np.lib.format.write_array_header_1_0(file, header)
            for part, texts in zip(parts, results, strict=True):
                file.write(texts.tokens.tobytes())
                self.digest.update(texts.tokens.data)
                chosen = sampled[part.rows.start : part.rows.stop]
                sample.append(texts.tokens[np.repeat(chosen, np.diff(texts.offsets))])
                progress.advance(len(texts))
        return np.concatenate(sample)

    def write_array(self, name: str, values: np.ndarray) -> None:
        self.digest.update(values.tobytes())
        save_array(f"{self.url}/arrays/{name}.npy", values)

    def write_names(self, table: str, column: str, names: pa.Array) -> None:
        self.digest.update(hash_strings(names).tobytes())
        write_table(f"{self.url}/{table}.parquet", pa.table({column: names}))

    def manifest(self, ratings: Ratings, parts: list[Part], tokens: int, words: int) -> Manifest:
        kept, shards = len(ratings.rating), list_shards(parts)
        seen = (ratings.rating.min(), ratings.rating.max()) if kept else (0, 0)
        sizes = np.bincount(ratings.user)
        return Manifest(
            format=FORMAT,
            digest=self.digest.hexdigest(),
            source=identify(self.request.files),
            settings=shaping(self.data),
            rows=self.rows,
            kept=kept,
            dropped=dict(sorted(self.dropped.items())),
            users=len(ratings.user_ids),
            items=len(ratings.item_ids),
            mean_rating=float(ratings.rating.mean(dtype=np.float64)) if kept else None,
            scale=[float(end) for end in self.request.scale or seen],
            tokens=tokens,
            splits={split: sum(shard["rows"] for shard in shards[split]) for split in SPLITS},
            shards=shards,
            words=words,
            largest_users=[
                {"id": ratings.user_ids[user].as_py(), "rows": int(sizes[user])}
                for user in np.argsort(-sizes, kind="stable")[:LARGEST_USERS]
            ],
        )
