"""A prepared corpus on disk or in a bucket: its layout, and how to open it.

manifest.json                  written last; a corpus without it is unfinished
checksums.json                 of every other file
train/ validation/ test/       tokenised Parquet shards of the rows that have a rating and a text
ratings/                       the same for the training rows that have a rating alone
texts/                         Parquet shards of `row` and `text`, the original wording
arrays/                        the fields of `Reviews` and the word vectors, as .npy files to memory-map
users.parquet, items.parquet   column `id`, in the order of the users' and items' numbers
vocabulary.parquet             column `word`, in the order of the tokens; the first stands for UNKNOWN
dropped.parquet                `user_id` and `item_id` of dropped rows: those users have had those items
catalogue.parquet              if one was given: a row for each item; those with no review are numbered last
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from transnets import storage
from transnets.corpus.reviews import Reviews, Texts
from transnets.errors import UserError
from transnets.stored import Damaged, Reader, Writer, parsing, verified

FORMAT = 2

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
OPTIONAL = (
    "dropped.parquet",
    "catalogue.parquet",
    "arrays/catalogue_tokens.npy",
    "arrays/catalogue_offsets.npy",
)
OPEN_SHARDS = 256  # of texts, whose tables of contents stay in memory


class Shard(NamedTuple):
    url: str
    rows: int
    checksum: str | None = None

    def read(self) -> pa.Table:
        with parsing(self.url):
            content = verified(storage.read_bytes(self.url), self.checksum, self.url)
            return pq.ParquetFile(pa.py_buffer(content)).read(use_threads=False)


@dataclass
class Manifest:
    format: int
    digest: str  # of the content: equal corpora have equal digests, wherever they lie
    source: list[dict[str, Any]]  # the files read
    settings: dict[str, Any]  # the data settings that shape the content, by dotted name below `data`
    rows: int
    kept: int
    rated: int  # the first so many kept rows have a rating
    complete: int  # and the first so many a text too
    dropped: dict[str, int]
    users: int
    items: int
    mean_rating: float | None  # None if no row has one
    scale: list[float]  # the lowest and the highest rating
    tokens: int
    splits: dict[str, int]  # rows in train, validation and test
    shards: dict[str, list[dict[str, Any]]]  # for those, `ratings` and `texts`: each one's `path` and `rows`
    words: int = 0  # in the vocabulary, without UNKNOWN
    largest_users: list[dict[str, Any]] = field(default_factory=list)  # `id` and `rows`, most rows first
    untimed: int = 0  # rows whose time could not be read
    repeater: dict[str, Any] | None = None  # the user with the most repeats: `id`, and those `rows`
    catalogue: dict[str, int] | None = None  # its `rows`, and how many of those items are `reviewed`
    own_splits: bool = False  # whether files gave the splits, and not `settings["split"]`
    counted_vectors: bool = False  # whether its word vectors are from counts, and not skip-gram's or a file's


class Corpus:
    def __init__(self, url: str, files: Reader | None = None) -> None:
        """`files` are those of the model in which this corpus is a copy."""
        self.url = storage.absolute(url)
        self._prefix = f"{self.url}/".removeprefix(f"{files.url}/") if files else ""
        if not files and not storage.exists(f"{self.url}/manifest.json"):
            state = "is unfinished: it has no manifest.json" if storage.names(self.url) else "does not exist"
            raise UserError(f"the corpus {url} {state}; give --data.source to prepare it")
        try:
            self.files = files or Reader.of(self.url, "manifest.json", "the corpus", FORMAT)
            fields = self.files.json(f"{self._prefix}manifest.json")
            self.manifest = Manifest(**dict.fromkeys(("rated", "complete"), fields["kept"]) | fields)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{url}/manifest.json is not the manifest of a corpus") from error
        self._other_vectors: str | None = None
        self._text_index = lru_cache(OPEN_SHARDS)(lambda path: pq.read_metadata(self._open(path)))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._other_vectors:
            return Corpus.with_skip_gram, (_opened(self.url, self.files.version), self._other_vectors)
        return _opened, (self.url, self.files.version)

    def with_skip_gram(self, folder: str) -> Corpus:
        """This corpus with the paper's word vectors in place of counted ones. `folder` keeps them."""
        if not self.manifest.counted_vectors:
            return self
        view = object.__new__(Corpus)
        vars(view).update(vars(self))
        view.manifest, view._other_vectors = replace(self.manifest, counted_vectors=False), folder
        try:
            view.vectors = np.array(
                Reader.of(folder, "vectors.json", "the vectors", FORMAT).array("vectors.npy")
            )
        except Damaged:  # or not there yet
            view.vectors = self._skip_gram
            (writer := Writer(folder)).array("vectors.npy", view.vectors)
            writer.seal("vectors.json", {"format": FORMAT})
        return view

    @cached_property
    def _skip_gram(self) -> np.ndarray:
        """The runs of a comparison or a sweep share one fit."""
        from transnets.corpus.skip_gram import fit_skip_gram  # it needs what a bare GPU machine lacks

        settings = (self.manifest.settings[name] for name in ("dimensions", "vector_tokens", "seed"))
        vectors = fit_skip_gram(self.reviews, self.manifest.words, *settings)
        return np.pad(vectors, [(0, len(self.vectors) - len(vectors)), (0, 0)])

    @property
    def parent(self) -> dict[str, Any] | None:
        """If an update wrote this corpus: the `url` and the model's `stamp` of the run before it."""
        return self.manifest.source[0] if self.manifest.source[0].get("as") == "parent" else None

    @property
    def scale(self) -> tuple[float, float]:
        low, high = self.manifest.scale
        return low, high

    @cached_property
    def reviews(self) -> Reviews:
        user, item, rating, time, split, offsets = map(self._array, ARRAYS[:-2])
        texts = Texts(lambda: self._array("tokens"), offsets)
        return Reviews(
            user,
            item,
            rating,
            time,
            split,
            texts,
            self.manifest.users,
            self.manifest.items,
            self.manifest.complete,
        )

    @cached_property
    def complete_reviews(self) -> Reviews:
        """The rows that have both a rating and a text. Their users and items have the first numbers."""
        every, count = self.reviews, self.manifest.complete
        if count == self.manifest.kept:
            return every
        user, item, rating, time, split = (getattr(every, name)[:count] for name in ARRAYS[:5])
        texts = Texts(lambda: every.texts.tokens, every.texts.offsets[: count + 1])
        users, items = (int(ids.max(initial=-1)) + 1 for ids in (user, item))
        return Reviews(user, item, rating, time, split, texts, users, items, count)

    @cached_property
    def catalogue(self) -> Texts | None:
        """The tokens of each item's description."""
        if not self.manifest.catalogue:
            return None
        return Texts(lambda: self._array("catalogue_tokens"), self._array("catalogue_offsets"))

    @cached_property
    def vectors(self) -> np.ndarray:
        """float32 [tokens, d]. Each has unit length, but UNKNOWN and the catalogue's own words have zeros."""
        return np.array(self._array("vectors"))

    @cached_property
    def vocabulary(self) -> pa.Array:
        return self.names("vocabulary")

    def shards(self, *kinds: str) -> tuple[Shard, ...]:
        listed = [shard for kind in kinds for shard in self.manifest.shards.get(kind, [])]
        return tuple(
            Shard(f"{self.url}/{s['path']}", s["rows"], self.files.checksum(s["path"])) for s in listed
        )

    def names(self, table: str) -> pa.Array:
        """The strings in one of TABLES."""
        return self.files.table(f"{self._prefix}{table}.parquet").column(0).combine_chunks()

    def table(self, name: str) -> pa.Table | None:
        """`dropped` or `catalogue`, if the corpus has it."""
        path = f"{self._prefix}{name}.parquet"
        return self.files.table(path) if path in self.files.checksums else None

    def texts(self, rows: np.ndarray) -> pa.Array:
        """As their authors wrote them. Only the row groups that hold them are decoded."""
        distinct, places = np.unique(rows, return_inverse=True)
        shards = self._text_starts.searchsorted(distinct, "right") - 1
        parts = [pa.array([], pa.large_string())]
        for shard in np.unique(shards).tolist():
            with parsing(f"{self.url}/{(path := self.manifest.shards['texts'][shard]['path'])}"):
                index = self._text_index(path)
                file = pq.ParquetFile(self._open(path), metadata=index, pre_buffer=False)
                wanted = distinct[shards == shard] - self._text_starts[shard]
                groups, within = np.divmod(wanted, index.row_group(0).num_rows)
                for group in np.unique(groups).tolist():
                    texts = file.read_row_group(group, ["text"], use_threads=False)[0].chunk(0)
                    parts.append(texts.take(within[groups == group]))
        return pa.concat_arrays(parts).take(places)

    def copy_for_prediction(self, target: Writer, folder: str) -> None:
        """Copy all but the tokenised shards, which only training reads."""
        texts = self.manifest.shards["texts"]
        paths = [f"arrays/{name}.npy" for name in ARRAYS[:-1]] + [f"{name}.parquet" for name in TABLES]
        paths += [path for path in OPTIONAL if path in self.files.checksums]
        writer = Writer(f"{target.url}/{folder}")
        for path in paths + [shard["path"] for shard in texts]:
            writer.bytes(path, self.files.buffer(path))
        writer.array("arrays/vectors.npy", self.vectors)
        writer.seal("manifest.json", asdict(self.manifest) | {"shards": {"texts": texts}})
        target.checksums |= {f"{folder}/{path}": checksum for path, checksum in writer.checksums.items()}

    @cached_property
    def _text_starts(self) -> np.ndarray:
        return np.cumsum([0, *(shard["rows"] for shard in self.manifest.shards["texts"])])

    def _open(self, path: str) -> pa.BufferReader:
        return pa.BufferReader(self.files.buffer(self._prefix + path))

    def _array(self, name: str) -> np.ndarray:
        return self.files.array(f"{self._prefix}arrays/{name}.npy")


@lru_cache(2)
def _opened(url: str, version: str) -> Corpus:
    """The tasks of one process verify each file of a corpus once."""
    return Corpus(url)
