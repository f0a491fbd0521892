"""The trained model as users call it: with their own ids, and without Ray."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets import storage
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.inference.saved import open_scorer
from transnets.reading.pairs import frame_pairs
from transnets.runs.folder import RunFolder

View = Literal["all", "train"]
VIEWS = {"all": tuple(Split), "train": (Split.TRAIN,)}


class Recommender:
    """A finished run. The view `all` knows all its reviews; `train` is what the report measured."""

    def __init__(self, run: str, view: View = "all") -> None:
        folder = RunFolder(run)
        model = f"{folder.url}/model"
        if view not in VIEWS:
            raise UserError(f"the view must be all or train, not {view!r}")
        if not storage.exists(f"{model}/model.json"):
            if folder.started():
                raise UserError(f"the run {run} is unfinished; give its train command again to finish it")
            raise UserError(f"there is no run at {run}")
        corpus = Corpus(f"{model}/corpus")
        rows = corpus.reviews.rows(*VIEWS[view])
        self._scorer, _ = open_scorer(folder, corpus, f"{model}/weights.safetensors", rows)
        blend = storage.read_json(f"{model}/model.json")
        self._scorer.trust, self._scorer.centre = blend["trust"], blend["centre"]
        self._users, self._items = corpus.names("users"), corpus.names("items")

    def predict(self, pairs: Any) -> pa.Table:
        """Ratings for a pandas, Polars or Arrow table of `user_id` and `item_id`, in its order.

        `cold` marks the pairs whose user or item has no review in the view.
        """
        table = frame_pairs(pairs)
        users, items = _numbers(table["user_id"], self._users), _numbers(table["item_id"], self._items)
        counts = self._scorer.histories.counts
        cold = (counts("user", users) == 0) | (counts("item", items) == 0)
        predictions = self._scorer.predict(users, items).astype(np.float32)
        return table.append_column("prediction", pa.array(predictions)).append_column("cold", pa.array(cold))


def _numbers(ids: pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Each id's number, or -1. The hash table is built on the ids asked for, which are usually the fewer."""
    asked = ids.combine_chunks().dictionary_encode()
    places = pc.index_in(known, value_set=asked.dictionary.cast(known.type)).fill_null(-1).to_numpy()
    numbers = np.full(len(asked.dictionary) + 1, -1, np.int32)
    numbers[places] = np.arange(len(known))
    return numbers[asked.indices.to_numpy()]
