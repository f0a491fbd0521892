"""A run's `model/` folder, which holds all that prediction needs and nothing that executes.

weights.safetensors   the best checkpoint's weights
corpus/               ids, word vectors, ratings and tokens: the corpus without its shards
model.json            the weight and the centre of the network's term; written last
"""

import numpy as np
import torch

from transnets import storage
from transnets.corpus.histories import Histories
from transnets.corpus.store import Corpus
from transnets.evaluation.scorer import Scorer
from transnets.kernels.pool import Pool
from transnets.models.biases import Biases, Shrinkage
from transnets.models.catalogue import build_model
from transnets.runs.folder import RunFolder
from transnets.tensors import load_tensors


def open_scorer(run: RunFolder, corpus: Corpus, weights: str, rows: np.ndarray) -> tuple[Scorer, Biases]:
    """A float32 scorer on the CPU that knows the reviews `rows`, and the biases fitted to them."""
    settings, reviews = run.settings(), corpus.reviews
    model = build_model(settings, Pool(torch.from_numpy(corpus.vectors), exact=True), reviews)
    model.load_state_dict(load_tensors(weights), assign=True)
    histories = Histories(reviews, rows, settings.model.document_tokens, torch.device("cpu"))
    biases = Biases(reviews, rows, Shrinkage(*run.record()["shrinkage"]))
    return Scorer(
        model, histories, biases if settings.model.biases else None, corpus.scale, settings.seed
    ), biases


def save_model(run: RunFolder, corpus: Corpus, weights: str, scorer: Scorer) -> None:
    storage.copy(weights, f"{run.url}/model/weights.safetensors")
    corpus.copy_for_prediction(f"{run.url}/model/corpus")
    storage.write_json(f"{run.url}/model/model.json", {"trust": scorer.trust, "centre": scorer.centre})
