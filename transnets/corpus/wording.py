"""Reviews as their authors wrote them, by row."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from transnets import storage
from transnets.corpus.store import Corpus
from transnets.errors import UserError

OPEN_SHARDS = 256  # whose tables of contents stay in memory


class Wording:
    """Only the row groups that hold the rows are read, so a look-up costs the same in any size of corpus."""

    def __init__(self, corpus: Corpus) -> None:
        shards = corpus.manifest.shards["texts"]
        self._urls = [f"{corpus.url}/{shard['path']}" for shard in shards]
        self._starts = np.cumsum([0, *(shard["rows"] for shard in shards)])
        self._contents = lru_cache(OPEN_SHARDS)(self._read_contents)

    def __getitem__(self, rows: np.ndarray) -> pa.Array:
        distinct, places = np.unique(rows, return_inverse=True)
        shards = self._starts.searchsorted(distinct, "right") - 1
        parts = [pa.array([], pa.large_string())]
        for shard in np.unique(shards).tolist():
            try:
                parts += self._read(shard, distinct[shards == shard] - self._starts[shard])
            except pa.ArrowInvalid as error:
                raise UserError(f"{self._urls[shard]} is damaged: {error}") from error
        return pa.concat_arrays(parts).take(places)

    def _read(self, shard: int, rows: np.ndarray) -> list[pa.Array]:
        contents = self._contents(shard)
        groups, within = np.divmod(rows, contents.row_group(0).num_rows)
        with storage.reading(self._urls[shard], ahead=False) as stored:
            file = pq.ParquetFile(stored, metadata=contents, pre_buffer=False)
            return [
                file.read_row_group(group, ["text"], use_threads=False)[0]
                .chunk(0)
                .take(within[groups == group])
                for group in np.unique(groups).tolist()
            ]

    def _read_contents(self, shard: int) -> pq.FileMetaData:
        with storage.reading(self._urls[shard], ahead=False) as stored:
            return pq.read_metadata(stored)
