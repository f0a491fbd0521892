"""The two passes over the kept text: into words while the vocabulary is still open, then into shards."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from transnets import storage
from transnets.corpus.reviews import Split, Texts
from transnets.corpus.selection import Kind, Ratings
from transnets.corpus.staging import Spill, UserRange, user_range
from transnets.corpus.store import SHARD_SCHEMA, SPLITS
from transnets.corpus.tokens import Tokenised, tokenise
from transnets.stored import Writer

SHARD_ROWS = 32_000  # the most training rows in a part
PART_BYTES = 64 << 20  # about the most text; tokenising takes some ten times as much memory
TEXT_GROUP_ROWS = 128  # what a look-up of one review's wording has to read


@dataclass(frozen=True)
class Part:
    """Consecutive rows of the corpus: one task's work, and at most one shard of each kind."""

    number: int
    rows: range
    kind: Kind
    users: UserRange
    serial: np.ndarray
    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray
    split: np.ndarray

    def path(self, kind: str) -> str:
        return f"{kind}/part-{self.number:05d}.parquet"

    def examples(self) -> dict[str, np.ndarray]:
        """A mask of the rows in each tokenised shard of this part. No shard is empty."""
        names = {Kind.COMPLETE: SPLITS, Kind.RATING_ALONE: ("ratings",), Kind.UNRATED: ()}[self.kind]
        return {name: self.split == split for split, name in enumerate(names) if split in self.split}


class Tokenising(NamedTuple):
    counts: pa.Table  # `word` and `count`, of the training rows alone
    lengths: np.ndarray  # tokens in each row
    digest: bytes  # of the original texts
    checksums: dict[str, str]


def cut_parts(ratings: Ratings, spills: Sequence[Spill]) -> list[Part]:
    """Parts with equal numbers of training rows, or with equal amounts of text if reviews are very long."""
    cuts = {len(ratings.kind)}
    for first, last in pairwise(sorted({0, *ratings.kind.searchsorted(list(Kind), "right").tolist()})):
        by_rows = np.cumsum(ratings.split[first:last] == Split.TRAIN) / SHARD_ROWS
        load = max(by_rows, np.cumsum(ratings.text_bytes[first:last]) / PART_BYTES, key=lambda each: each[-1])
        shares = np.linspace(0, load[-1], math.ceil(load[-1]) + 1)[1:-1]
        cuts |= {first, *(first + load.searchsorted(shares, "right")).tolist()}
    parts = []
    for number, (start, end) in enumerate(pairwise(sorted(cuts))):
        users = user_range(spills, int(ratings.user_hash[start]), int(ratings.user_hash[end - 1]))
        columns = (ratings.serial, ratings.user, ratings.item, ratings.rating, ratings.split)
        kind = Kind(ratings.kind[start])
        parts.append(Part(number, range(start, end), kind, users, *(each[start:end] for each in columns)))
    return parts


def list_shards(parts: Sequence[Part]) -> dict[str, list[dict[str, Any]]]:
    shards: dict[str, list[dict[str, Any]]] = {kind: [] for kind in (*SPLITS, "ratings", "texts")}
    for part in parts:
        sizes = {kind: int(mask.sum()) for kind, mask in part.examples().items()}
        for kind, rows in (sizes | {"texts": len(part.rows)}).items():
            shards[kind].append({"path": part.path(kind), "rows": rows})
    return shards


def tokenise_part(url: str, staging: str, part: Part) -> Iterator[Tokenising]:
    """Store the part's original texts in the corpus, and stage its tokens."""
    texts = part.users.read(part.serial)["text"].combine_chunks()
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
        storage.writing(f"{staging}/tokens-{part.number}.arrow") as file,
        pa.ipc.new_stream(file, staged.schema, options=options) as stream,
    ):
        stream.write_batch(staged)

    lengths = np.diff(result.offsets)
    training = result.tokens[np.repeat(part.split == Split.TRAIN, lengths)]
    counts = np.bincount(training, minlength=len(result.words))
    words = pa.table({"word": result.words, "count": counts}).filter(counts > 0)
    yield Tokenising(words, lengths, digest.digest(), writer.checksums)


def encode_part(
    url: str, staging: str, vocabulary: pa.Array, part: Part
) -> Iterator[tuple[Texts, dict[str, str]]]:
    """Write the part's shards, and hand its tokens on for the corpus's one array of them."""
    staged = pa.ipc.open_stream(storage.read_bytes(f"{staging}/tokens-{part.number}.arrow")).read_next_batch()
    words, tokens, offsets = (column.values for column in staged.columns)
    texts = Tokenised(words, tokens.to_numpy(), offsets.to_numpy()).encode(vocabulary)
    write_examples(writer := Writer(url), part, texts)
    yield texts, writer.checksums


def write_texts(writer: Writer, part: Part, texts: pa.Array) -> None:
    table = pa.table({"row": np.arange(part.rows.start, part.rows.stop), "text": texts})
    writer.table(part.path("texts"), table, row_group_size=TEXT_GROUP_ROWS, write_statistics=["row"])


def write_examples(writer: Writer, part: Part, texts: Texts) -> None:
    buffers = [None, pa.py_buffer(2 * texts.offsets), pa.py_buffer(texts.tokens)]
    packed = pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
    rows = np.arange(part.rows.start, part.rows.stop)
    table = pa.table([rows, part.user, part.item, part.rating, packed], schema=SHARD_SCHEMA)
    for kind, mask in part.examples().items():  # every epoch reads these, and tokens hardly compress
        writer.table(part.path(kind), table.filter(mask), compression="none")
