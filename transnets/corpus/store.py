"""A prepared corpus on disk or in a bucket: its layout, and how to open it.

manifest.json                  written last; a corpus without it is unfinished
train/ validation/ test/       tokenised Parquet shards, with SHARD_SCHEMA
texts/                         Parquet shards of `row` and `text`, the original wording
arrays/                        the fields of `Reviews` and the word vectors, as .npy files to memory-map
users.parquet, items.parquet   column `id`, in the order of the users' and items' numbers
vocabulary.parquet             column `word`, in the order of the tokens; the first stands for UNKNOWN
"""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from transnets import storage
from transnets.corpus.reviews import Reviews, Texts
from transnets.errors import UserError

FORMAT = 1

# Tokens are little-endian uint16, as bytes: Parquet decodes those far faster than a list of numbers.
SHARD_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "user": pa.int32(),
        "item": pa.int32(),
        "rating": pa.float32(),
        "tokens": pa.large_binary(),
    }
)
SPLITS = ("train", "validation", "test")  # in the order of Split
ARRAYS = ("user", "item", "rating", "time", "split", "offsets", "tokens", "vectors")
TABLES = ("users", "items", "vocabulary")


@dataclass
class Manifest:
    format: int
    digest: str  # of the content: equal corpora have equal digests, wherever they lie
    source: list[dict[str, Any]]  # the files read
    settings: dict[str, Any]  # the data settings that shape the content, by dotted name below `data`
    rows: int
    kept: int
    dropped: dict[str, int]
    users: int
    items: int
    mean_rating: float | None  # None if nothing was kept
    scale: list[float]  # the lowest and the highest rating
    tokens: int
    splits: dict[str, int]  # rows in train, validation and test
    shards: dict[str, list[dict[str, Any]]]  # for each of those and `texts`: every shard's `path` and `rows`
    words: int = 0  # in the vocabulary, without UNKNOWN
    largest_users: list[dict[str, Any]] = field(default_factory=list)  # `id` and `rows`, most rows first


class Corpus:
    def __init__(self, url: str) -> None:
        self.url = storage.absolute(url)
        if not storage.exists(f"{self.url}/manifest.json"):
            state = "is unfinished: it has no manifest.json" if storage.names(self.url) else "does not exist"
            raise UserError(f"the corpus {url} {state}; give --data.source to prepare it")
        try:
            fields = storage.read_json(f"{self.url}/manifest.json")
            if fields["format"] > FORMAT:
                raise UserError(
                    f"the corpus {url} has format {fields['format']}; upgrade transnets to read it"
                )
            self.manifest = Manifest(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{url}/manifest.json is not the manifest of a corpus") from error

    @property
    def scale(self) -> tuple[float, float]:
        low, high = self.manifest.scale
        return low, high

    @cached_property
    def reviews(self) -> Reviews:
        user, item, rating, time, split, offsets, tokens = map(self._array, ARRAYS[:-1])
        texts = Texts(tokens, offsets)
        return Reviews(user, item, rating, time, split, texts, self.manifest.users, self.manifest.items)

    @cached_property
    def vectors(self) -> np.ndarray:
        """float32 [tokens, d]. Each has unit length, but for UNKNOWN's."""
        return np.array(self._array("vectors"))

    def names(self, table: str) -> pa.Array:
        """The strings in one of TABLES."""
        with storage.reading(f"{self.url}/{table}.parquet") as file:
            try:
                return pq.ParquetFile(file).read().column(0).combine_chunks()
            except pa.ArrowInvalid as error:
                raise UserError(f"{self.url}/{table}.parquet is damaged: {error}") from error

    def copy_for_prediction(self, target: str) -> None:
        """Copy all but the tokenised shards, which only training reads."""
        texts = self.manifest.shards["texts"]
        paths = [f"arrays/{name}.npy" for name in ARRAYS] + [f"{name}.parquet" for name in TABLES]
        for path in paths + [shard["path"] for shard in texts]:
            storage.copy(f"{self.url}/{path}", f"{target}/{path}")
        storage.write_json(f"{target}/manifest.json", asdict(self.manifest) | {"shards": {"texts": texts}})

    def _array(self, name: str) -> np.ndarray:
        return load_array(f"{self.url}/arrays/{name}.npy", self.manifest.digest)


def save_array(url: str, values: np.ndarray) -> None:
    with storage.writing(url) as file:
        np.save(file, values, allow_pickle=False)


def load_array(url: str, version: str) -> np.ndarray:
    """Memory-mapped. See `storage.local_file` for `version`."""
    path = storage.local_file(url, version)
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
