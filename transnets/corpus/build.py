"""The stages of preparation, in order. Whoever calls decides where their tasks run."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets import storage
from transnets.config import DataSettings
from transnets.corpus import catalogue, folder
from transnets.corpus.hashing import hash_strings
from transnets.corpus.merging import Merged
from transnets.corpus.request import Request, plan, shaping
from transnets.corpus.selection import Ratings, Users, select, split_by_time, write_dropped
from transnets.corpus.shards import (
    Encoding,
    Part,
    Tokenising,
    cut_parts,
    encode_part,
    join_tokens,
    list_shards,
    tokenise_part,
)
from transnets.corpus.spills import KeyRange, Spill, hash_ranges
from transnets.corpus.staging import Task, group_files, large_files, stage, unpack
from transnets.corpus.store import FORMAT, SPLITS, Corpus, Manifest
from transnets.corpus.tokens import UNKNOWN_WORD
from transnets.corpus.vectors import fit_vectors, read_vectors
from transnets.corpus.vocabulary import commonest, commonest_in
from transnets.errors import UserError
from transnets.lease import leased
from transnets.permissions import confine
from transnets.progress import Progress
from transnets.reading.catalogue import read_catalogue
from transnets.reading.sources import SourceFile
from transnets.reading.stretches import LateColumn, Stretch
from transnets.stored import Writer

# Calls a generator function on each item, and yields all that they yield, in order.
type FlatMap = Callable[[Callable[[Any], Iterator[Any]], Sequence[Any]], Iterator[Any]]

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
        self.catalogue: dict[str, int] | None = None
        self.dropped: Counter[str] = Counter()
        self.digest, self.writer = hashlib.sha256(), Writer(self.url)

    def run(self) -> Manifest:
        merged = self.select(self.read())
        storage.remove(f"{self.staging}/rows")
        parts, item_ids, figures = self.number(merged)
        tokenised = self.tokenise(parts, merged.texts([part.rows for part in parts]))
        storage.remove(f"{self.staging}/texts")
        vocabulary = self.vocabulary([each.counts for each in tokenised])
        words, tokens = len(vocabulary) - 1, sum(each.tokens for each in tokenised)
        if self.data.catalogue:
            entries = read_catalogue(self.data.catalogue, self.data, self.url)
            vocabulary = self.describe_items(entries, item_ids, vocabulary)
        self.write_names("vocabulary", "word", vocabulary)

        pairs = self.encode(parts, tokenised, vocabulary, words)
        merges = [partial(join_tokens, self.staging, parts, tokens), partial(write_dropped, merged.pairs)]
        if files := self.request.beside["vectors"]:
            vectors = read_vectors(files, vocabulary[: 1 + words].to_pylist())
            _write_vectors(lambda: vectors, len(vocabulary), self.writer)
        else:
            fit = partial(fit_vectors, pairs, words, self.data)
            merges.insert(0, partial(_write_vectors, fit, len(vocabulary)))
        with Progress("merging", len(merges), "tasks") as progress:
            for checksums in self.flat_map(partial(_merge, self.url), merges):
                self.writer.checksums |= checksums
                progress.advance(1)
        storage.remove(self.staging)

        arrays = {path: checksum for path, checksum in self.writer.checksums.items() if path.endswith(".npy")}
        if not files:  # another processor may round them differently, so their settings stand for them
            arrays["arrays/vectors.npy"] = repr(
                (self.data.dimensions, self.data.vector_tokens, self.data.seed)
            )
        self.digest.update(repr(sorted(arrays.items())).encode())
        manifest = Manifest(
            format=FORMAT,
            digest=self.digest.hexdigest(),
            source=self.request.source,
            settings=shaping(self.data),
            rows=self.rows,
            dropped=dict(sorted((self.dropped + merged.dropped).items())),
            tokens=tokens,
            words=words,
            catalogue=self.catalogue,
            untimed=self.untimed,
            repeater={"id": merged.repeater[1], "rows": merged.repeater[0]} if merged.repeater[0] else None,
            own_splits=self.data.validation is not None,
            counted_vectors=not files,
            **figures,
        )
        self.writer.seal("manifest.json", asdict(manifest))
        return manifest

    def read(self) -> list[Spill]:
        by_split = self.request.files, self.request.beside["validation"], self.request.beside["test"]
        if large := large_files([*chain(*by_split)]):
            with suppress(LateColumn):
                return self.stage(by_split, self.unpack(large), f"{self.staging}/rows/cut")
        return self.stage(by_split, {}, f"{self.staging}/rows")

    def stage(
        self, by_split: Sequence[Sequence[SourceFile]], cut: dict[str, list[SourceFile]], url: str
    ) -> list[Spill]:
        self.rows, self.untimed, self.dropped = 0, 0, Counter()
        groups = [
            (split, group)
            for split, files in enumerate(by_split)
            for group in group_files([stretch for file in files for stretch in cut.get(file.url, [file])])
        ]
        tasks, spills = [Task(number, *group) for number, group in enumerate(groups)], []
        with Progress("reading", sum(file.size for file in chain(*by_split)), "bytes") as progress:
            for report in self.flat_map(partial(stage, self.data, url), tasks):
                self.rows += report.rows
                self.untimed += report.untimed
                self.dropped += report.dropped
                spills += report.spills
                progress.advance(report.progress)
        return spills

    def unpack(self, files: list[SourceFile]) -> dict[str, list[SourceFile]]:
        """What is read in place of each file."""
        cut: list[list[SourceFile]] = [[] for _ in files]
        with Progress("unpacking", sum(file.size for file in files), "bytes") as progress:
            for number, part in self.flat_map(
                partial(unpack, self.data, f"{self.staging}/rows"), [*enumerate(files)]
            ):
                cut[number] = [*cut[number], part] if isinstance(part, Stretch) else [part]
                progress.reach(sum(each.size for each in chain(*cut)))
        return {file.url: parts for file, parts in zip(files, cut, strict=True)}

    def select(self, spills: list[Spill]) -> Merged:
        def selected(label: str, tasks: list[Users]) -> Merged:
            merged = Merged(staged := sum(spill.rows for spill in spills))
            with Progress(label, staged, "rows") as progress:
                for each in self.flat_map(partial(select, self.data, self.staging), tasks):
                    merged.add(each)
                    progress.advance(each.texts.rows + each.dropped.total())
            return merged

        tasks = [Users(*each) for each in enumerate(hash_ranges(spills))]
        merged = selected("finding repeats", tasks)
        if self.data.core == 1:
            return merged
        masks = zip(tasks, merged.core(self.data.core), strict=True)
        return selected("taking the core", [task._replace(core=mask) for task, mask in masks])

    def number(self, merged: Merged) -> tuple[list[Part], pa.Array, dict[str, Any]]:
        """Write all but the rows' texts. Returns the parts, the items' ids and a manifest's figures."""
        ratings = merged.ratings()
        if self.data.split == "time":  # each task knew only its own users' times
            ratings.split[:] = split_by_time(ratings.time)
        for name in ("user", "item", "rating", "time", "split"):
            self.writer.array(f"arrays/{name}.npy", getattr(ratings, name))
        self.write_names("users", "id", ratings.user_ids)
        self.write_names("items", "id", ratings.item_ids)
        figures = counted(ratings, parts := cut_parts(ratings))
        rated = ratings.rating[: figures["rated"]]
        scale = self.request.scale or ((rated.min(), rated.max()) if len(rated) else (0, 0))
        return parts, ratings.item_ids, figures | {"scale": [float(end) for end in scale]}

    def tokenise(self, parts: list[Part], texts: list[list[KeyRange]]) -> list[Tokenising]:
        tasks, results = list(zip(parts, texts, strict=True)), list[Tokenising]()
        with Progress("tokenising", sum(len(part.rows) for part in parts), "rows") as progress:
            for result in self.flat_map(partial(tokenise_part, self.url, self.staging), tasks):
                self.digest.update(result.digest)
                self.writer.checksums |= result.checksums
                progress.advance(len(parts[len(results)].rows))
                results.append(result)
        return results

    def vocabulary(self, counts: list[Spill]) -> pa.Array:
        """UNKNOWN's stand-in, and then the commonest words."""
        top = commonest([], size := self.data.vocabulary)
        for candidates in self.flat_map(partial(commonest_in, size), hash_ranges(counts)):
            top = commonest([top, candidates], size)
        return pa.concat_arrays([pa.array([UNKNOWN_WORD], pa.large_string()), *top["word"].chunks])

    def describe_items(self, table: pa.Table, item_ids: pa.Array, vocabulary: pa.Array) -> pa.Array:
        """Store the catalogue. Returns the vocabulary with its words."""
        rows = catalogue.numbered(table, item_ids)
        if not (reviewed := pc.sum(pc.is_in(item_ids, table["item_id"]), min_count=0).as_py()):
            raise UserError(
                f"none of the reviews' items is in the catalogue {self.data.catalogue}, "
                f"whose ids look like {table['item_id'][0].as_py()!r}"
            )
        self.digest.update(hash_strings(rows["item_id"]).tobytes())
        self.catalogue = {"rows": len(table), "reviewed": reviewed}
        return catalogue.write(self.writer, rows, vocabulary)

    def encode(
        self, parts: list[Part], tokenised: list[Tokenising], vocabulary: pa.Array, words: int
    ) -> list[str]:
        """Write the shards. Returns the files of word pairs.

        The first parts count those, and are a fair sample, since users are in the order of their hashes.
        """
        tasks, start, budget = [], 0, 0 if self.data.vectors else self.data.vector_tokens
        for part, each in zip(parts, tokenised, strict=True):
            tasks.append(Encoding(part, start, sample := min(budget, each.training_tokens)))
            start, budget = start + each.tokens, budget - sample
        results = self.flat_map(partial(encode_part, self.url, self.staging, vocabulary, words), tasks)
        with Progress("writing shards", sum(len(part.rows) for part in parts), "rows") as progress:
            for part, checksums in zip(parts, results, strict=True):
                self.writer.checksums |= checksums
                progress.advance(len(part.rows))
        return [f"{self.staging}/pairs/{task.part.number}.npz" for task in tasks if task.sample]

    def write_names(self, table: str, column: str, names: pa.Array) -> None:
        self.digest.update(hash_strings(names).tobytes())
        self.writer.table(f"{table}.parquet", pa.table({column: names}))


def _merge(url: str, write: Callable[[Writer], None]) -> Iterator[dict[str, str]]:
    write(writer := Writer(url))
    yield writer.checksums


def _write_vectors(find: Callable[[], np.ndarray], tokens: int, writer: Writer) -> None:
    """The catalogue's own words, which come last, get zeros."""
    vectors = find()
    writer.array("arrays/vectors.npy", np.pad(vectors, [(0, tokens - len(vectors)), (0, 0)]))


def counted(ratings: Ratings, parts: list[Part]) -> dict[str, Any]:
    """The fields of a manifest that follow from the kept rows."""
    _, complete, unrated, _ = ratings.kind_bounds()
    rated, sizes = ratings.rating[:unrated], np.bincount(ratings.user)
    return {
        "kept": len(ratings.kind),
        "rated": len(rated),
        "complete": complete,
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
