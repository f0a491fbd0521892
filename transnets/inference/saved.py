"""A run's `model/` folder, which holds all that prediction needs and nothing that executes.

weights.safetensors   the best checkpoint's weights
corpus/               ids, word vectors, ratings, tokens and wording: the corpus without its training shards
arrays/               the linear layers; and, so that loading computes nothing, what follows from the reviews
model.json            the terms' trust and the reader's blend; written last
"""

import uuid
from functools import cached_property
from typing import Any

import numpy as np

from transnets import storage
from transnets.corpus.histories import SIDES
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus, load_array, save_array
from transnets.errors import UserError
from transnets.evaluation.scorer import Encoded
from transnets.evaluation.trust import Trust
from transnets.inference.trained import Trained
from transnets.models.biases import Biases, Shrinkage
from transnets.models.effects import Effects
from transnets.models.phrases import PhraseLayer
from transnets.models.transnet import TransNet
from transnets.models.words import WordLayer
from transnets.progress import Progress
from transnets.runs.folder import RunFolder

EFFECTS = ("user", "item", "left_out")
LAYERS: dict[str, Any] = {"words": WordLayer, "phrases": PhraseLayer}  # by their fields in Trained


def save_model(run: RunFolder, trained: Trained, said: np.ndarray | None) -> None:
    url, reviews = f"{run.url}/model", trained.corpus.reviews
    storage.copy(trained.weights, f"{url}/weights.safetensors")
    trained.corpus.copy_for_prediction(f"{url}/corpus")

    def save(name: str, values: np.ndarray) -> None:
        save_array(f"{url}/arrays/{name}.npy", values)

    if said is not None:
        save("said", said)
    layers = {name: layer for name in LAYERS if (layer := getattr(trained, name))}
    for name, layer in layers.items():
        for part, values in layer._asdict().items():
            save(f"{name}_{part}", values)
    rows = reviews.rows(*Split)
    if base := trained.base(Biases(reviews, rows, trained.shrinkage), said):
        for name in EFFECTS:
            save(f"base_{name}", getattr(base, name))
    scorer = trained.scorer(trained.histories(reviews, rows), base)
    explained = len(reviews.texts) if isinstance(trained.model, TransNet) else 0
    with Progress("encoding", reviews.users + reviews.items + explained, "texts") as progress:
        for side in SIDES:
            save(f"{side}_codes", codes := scorer.encode_all(side).codes)
            progress.advance(len(codes) - 1)
        if explained:
            save("review_codes", trained.reader("explain").codes(reviews.texts, progress.advance))
    record = {
        "version": uuid.uuid4().hex,  # names this model's files in a node's cache
        "layers": list(layers),
        "base_mean": base and base.mean,
        "network_trust": trained.network_trust._asdict(),
        "words_trust": trained.words_trust._asdict(),
        "blend": trained.blend,
    }
    storage.write_json(f"{url}/model.json", record)


class SavedModel:
    """Arrays are memory-mapped when first asked for. One in a bucket is fetched once a machine."""

    def __init__(self, run: str) -> None:
        folder = RunFolder(run)
        folder.require_model()
        self.run = folder.url
        self._url = url = f"{folder.url}/model"
        try:
            record = storage.read_json(f"{url}/model.json")
            self._version, self._mean = record["version"], record["base_mean"]
            trusts = Trust(**record["network_trust"]), Trust(**record["words_trust"])
            kinds, blend = {name: LAYERS[name] for name in record["layers"]}, tuple(record["blend"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{url}/model.json is not the record of a model") from error
        layers = {
            name: kind(*(self.array(f"{name}_{part}") for part in kind._fields))
            for name, kind in kinds.items()
        }
        weights, shrinkage = f"{url}/weights.safetensors", Shrinkage(*folder.record()["shrinkage"])
        corpus = Corpus(f"{url}/corpus")
        self.trained = Trained(folder.settings(), corpus, weights, shrinkage, *trusts, blend, **layers)

    def array(self, name: str) -> np.ndarray:
        return load_array(f"{self._url}/arrays/{name}.npy", self._version)

    @cached_property
    def review_codes(self) -> np.ndarray:
        return self.array("review_codes")

    def said(self) -> np.ndarray | None:
        return self.array("said") if self.trained.words else None

    def base(self) -> Effects | None:
        if self._mean is None:
            return None
        return Effects(self._mean, *(self.array(f"base_{name}") for name in EFFECTS))

    def encoded(self, side: str) -> Encoded:
        return Encoded(self.array(f"{side}_codes"))
