"""The two passes over the kept text: into words while the vocabulary is still open, then into shards."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from transnets import storage
from transnets.corpus.hashing import hash_strings
from transnets.corpus.merging import COLUMNS
from transnets.corpus.reviews import Split, Texts
from transnets.corpus.selection import Kind, Ratings
from transnets.corpus.spills import KeyRange, Spill, spill
from transnets.corpus.store import SHARD_SCHEMA, SPLITS
from transnets.corpus.tokens import Tokenised, tokenise
from transnets.corpus.vectors import stage_pairs
from transnets.stored import Writer

SHARD_ROWS = 32_000  # the most training rows in a part
PART_BYTES = 64 << 20  # about the most text; tokenising takes some ten times as much memory
SUMMED_ROWS = 1 << 18  # at a time, to cut the parts
NPY_HEADER = 128  # bytes, before an array of one dimension
TEXT_GROUP_ROWS = 128  # what a look-up of one review's wording has to read


@dataclass(frozen=True)
class Part:
    """Consecutive rows of the corpus: one task's work, and at most one shard of each kind."""

    number: int
    rows: range
    examples: dict[str, int]  # the rows in each of its tokenised shards, in the order of Split

    def path(self, kind: str) -> str:
        return f"{kind}/part-{self.number:05d}.parquet"

    def column(self, url: str, name: str) -> np.ndarray:
        """Its share of one of the arrays of the corpus at `url`."""
        (filesystem, path), kind = storage.locate(f"{url}/arrays/{name}.npy"), np.dtype(COLUMNS[name])
        start, end = (NPY_HEADER + kind.itemsize * row for row in (self.rows.start, self.rows.stop))
        return np.frombuffer(filesystem.cat_file(path, start=start, end=end), kind)


class Tokenising(NamedTuple):
    counts: Spill  # `word` and `count`, of the training rows alone, by the words' hashes
    tokens: int
    training_tokens: int
    digest: bytes  # of the original texts
    checksums: dict[str, str]


class Encoding(NamedTuple):
    part: Part
    start: int  # of its tokens, among the corpus's
    sample: int  # how many of its training tokens are read for the word vectors


def cut_parts(ratings: Ratings) -> list[Part]:
    """Parts with equal numbers of training rows, or with equal amounts of text if reviews are very long."""
    parts: list[Part] = []
    shards = {Kind.COMPLETE: SPLITS, Kind.RATING_ALONE: ("ratings",), Kind.UNRATED: ()}
    for names, (first, last) in zip(shards.values(), pairwise(ratings.kind_bounds()), strict=True):
        by_rows = ratings.split[first:last] == np.uint8(Split.TRAIN), SHARD_ROWS
        by_text = ratings.text_bytes[first:last], PART_BYTES
        cuts = _even_cuts(*max(by_rows, by_text, key=lambda load: load[0].sum() / load[1]))
        for start, end in pairwise(sorted({first, last, *(first + cut for cut in cuts)})):
            sizes = np.bincount(ratings.split[start:end], minlength=len(SPLITS)).tolist()
            parts.append(Part(len(parts), range(start, end), dict(zip(names, sizes, strict=False))))
    return parts


def _even_cuts(loads: np.ndarray, most: int) -> Iterator[int]:
    """The places that cut rows with these `loads` into the fewest equal shares of at `most` so much."""
    total, before = loads.sum() / most, 0
    shares = np.linspace(0, total, math.ceil(total) + 1)[1:-1]
    for start in range(0, len(loads), SUMMED_ROWS):
        sums = before + np.cumsum(loads[start : start + SUMMED_ROWS], dtype=np.int64)
        within = shares[(before / most <= shares) & (shares < sums[-1] / most)]
        yield from (start + (sums / most).searchsorted(within, "right")).tolist()
        before = sums[-1]


def list_shards(parts: Sequence[Part]) -> dict[str, list[dict[str, Any]]]:
    shards: dict[str, list[dict[str, Any]]] = {kind: [] for kind in (*SPLITS, "ratings", "texts")}
    for part in parts:
        for kind, rows in (part.examples | {"texts": len(part.rows)}).items():
            shards[kind] += [{"path": part.path(kind), "rows": rows}] if rows else []
    return shards


def tokenise_part(url: str, staging: str, task: tuple[Part, list[KeyRange]]) -> Iterator[Tokenising]:
    """Store the part's original texts in the corpus, and stage its tokens and its words' counts."""
    part, ranges = task
    texts = pa.concat_arrays([chunk for each in ranges for chunk in each.read()["text"].chunks])
    write_texts(writer := Writer(url), part, texts)
    _, starts, content = texts.buffers()
    starts = np.frombuffer(starts, np.int64, len(texts) + 1)
    digest = hashlib.sha256(starts.data)
    digest.update((content or b"")[: starts[-1]])

    result = tokenise(texts)
    staged = pa.record_batch(
        {
            name: pa.LargeListArray.from_arrays([0, len(values)], values)
            for name, values in vars(result).items()
        }
    )
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        storage.writing(f"{staging}/words/{part.number}.arrow") as file,
        pa.ipc.new_stream(file, staged.schema, options=options) as stream,
    ):
        stream.write_batch(staged)

    training = result.tokens[np.repeat(part.column(url, "split") == Split.TRAIN, np.diff(result.offsets))]
    counts = np.bincount(training, minlength=len(result.words))
    words = pa.table({"word": result.words, "count": counts}).filter(counts > 0)
    counted = spill(f"{staging}/words/counts-{part.number}.arrow", words, hash_strings(words["word"]))
    yield Tokenising(counted, len(result.tokens), len(training), digest.digest(), writer.checksums)


def encode_part(
    url: str, staging: str, vocabulary: pa.Array, words: int, task: Encoding
) -> Iterator[dict[str, str]]:
    """Write the part's shards, and stage its share of the arrays of tokens and offsets, and of word pairs.

    Only the vocabulary's first so many `words` after UNKNOWN get vectors. Yields the checksums.
    """
    part = task.part
    staged = pa.ipc.open_stream(storage.read_bytes(f"{staging}/words/{part.number}.arrow")).read_next_batch()
    own, tokens, offsets = (column.values for column in staged.columns)
    texts = Tokenised(own, tokens.to_numpy(), offsets.to_numpy()).encode(vocabulary)
    write_examples(writer := Writer(url), part, texts)
    storage.write_bytes(f"{staging}/tokens/{part.number}", texts.tokens.tobytes())
    storage.write_bytes(f"{staging}/offsets/{part.number}", (task.start + texts.offsets[1:]).tobytes())
    if task.sample:
        training = texts.take(np.flatnonzero(part.column(url, "split") == Split.TRAIN))
        stage_pairs(f"{staging}/pairs/{part.number}.npz", training, task.sample, words)
    yield writer.checksums


def join_tokens(staging: str, parts: Sequence[Part], tokens: int, writer: Writer) -> None:
    """Write the arrays of tokens and offsets from what `encode_part` has staged."""
    rows = sum(len(part.rows) for part in parts)
    for name, kind, length, first in ("tokens", np.uint16, tokens, []), ("offsets", np.int64, rows + 1, [0]):
        staged = (np.frombuffer(storage.read_bytes(f"{staging}/{name}/{p.number}"), kind) for p in parts)
        writer.rows(f"arrays/{name}.npy", length, chain([np.array(first, kind)], staged))


def write_texts(writer: Writer, part: Part, texts: pa.Array) -> None:
    table = pa.table({"row": np.arange(part.rows.start, part.rows.stop), "text": texts})
    writer.table(part.path("texts"), table, row_group_size=TEXT_GROUP_ROWS, write_statistics=["row"])


def write_examples(writer: Writer, part: Part, texts: Texts) -> None:
    """The corpus's arrays of users, items, ratings and splits must have been written."""
    buffers = [None, pa.py_buffer(2 * texts.offsets), pa.py_buffer(texts.tokens)]
    packed = pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
    *columns, split = (part.column(writer.url, name) for name in ("user", "item", "rating", "split"))
    table = pa.table([np.arange(part.rows.start, part.rows.stop), *columns, packed], schema=SHARD_SCHEMA)
    for number, (kind, rows) in enumerate(part.examples.items()):
        if rows:  # every epoch reads these, and tokens hardly compress
            writer.table(part.path(kind), table.filter(split == number), compression="none")
