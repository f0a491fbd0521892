"""User and item vectors for a vector database. Their inner product comes near to `recommend`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from transnets import storage
from transnets.errors import UserError
from transnets.permissions import confine
from transnets.serving.output import write_tables
from transnets.serving.recommender import Recommender

FILES = ("items.parquet", "users.parquet")
USERS = 16_384  # at once


def export(model: Recommender, folder: str, overwrite: bool = False) -> tuple[int, int]:
    """Returns the numbers of items and of users."""
    ranker, files, names = model.predictor.ranker, model.predictor.files, storage.names(folder)
    assert files
    if storage.within(folder, files.url) or {name for name in names if name[0] != "."} - {*FILES}:
        raise UserError(f"--output {folder} holds files that this command did not write; give a new folder")
    if {*names} & {*FILES} and not overwrite:
        raise UserError(f"--output {folder} holds vectors already; give a new folder, or add --overwrite")
    confine(folder, [files.url])

    present = np.flatnonzero(model.predictor.known.index.sizes("user"))

    def users() -> Iterator[pa.Table]:
        for start in range(0, len(present), USERS):
            ids = model.users.names.take(present[start : start + USERS])
            yield _with_vectors(
                pa.table({"user_id": ids}), ranker.user_vectors(model.lists.histories(ids, None))
            )

    known = np.flatnonzero(ranker.known)
    items = _with_vectors(
        pa.table(model.items.columns(model.items.ids.names.take(known), known)), ranker.item_vectors()[known]
    )
    count, _ = write_tables(users(), f"{folder}/users.parquet")
    return write_tables([items], f"{folder}/items.parquet")[0], count


def _with_vectors(table: pa.Table, vectors: np.ndarray) -> pa.Table:
    values = vectors.astype(np.float32).ravel()
    return table.append_column("vector", pa.FixedSizeListArray.from_arrays(values, vectors.shape[1]))
