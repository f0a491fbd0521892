"""All that a run has learnt, apart from the reviews that it knows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from transnets.config import Settings
from transnets.corpus.histories import Histories
from transnets.corpus.reviews import Reviews, Split
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.evaluation.scorer import Scorer
from transnets.evaluation.trust import Trust
from transnets.kernels.pool import Pool
from transnets.models.biases import Biases, Shrinkage
from transnets.models.effects import Effects
from transnets.models.model import Model
from transnets.models.phrases import PhraseLayer
from transnets.models.reader import Reader
from transnets.models.registry import build_model
from transnets.models.transnet import TransNet
from transnets.models.words import WordLayer
from transnets.tensors import load_tensors


@dataclass
class Trained:
    """It predicts in float32 on the CPU."""

    settings: Settings
    corpus: Corpus
    weights: str  # the URL of the network's
    shrinkage: Shrinkage
    network_trust: Trust = field(default_factory=Trust)
    words_trust: Trust = field(default_factory=lambda: Trust(0.0))
    blend: tuple[float, ...] = (0.0, 1.0, 0.0)  # the reader's
    words: WordLayer | None = None
    phrases: PhraseLayer | None = None

    @cached_property
    def model(self) -> Model:
        pool = Pool(torch.from_numpy(self.corpus.vectors), exact=True)
        model = build_model(self.settings, pool, self.corpus.reviews)
        model.load_state_dict(load_tensors(self.weights), assign=True)
        return model.requires_grad_(False)

    @cached_property
    def vocabulary(self) -> pa.Array:
        return self.corpus.names("vocabulary")

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the training ratings."""
        return float(self.corpus.reviews.rating.std(where=self.corpus.reviews.split == Split.TRAIN))

    def reader(self, purpose: str) -> Reader:
        if not isinstance(self.model, TransNet):
            raise UserError(
                f"{self.settings.model.name} has no target network, so it cannot {purpose}; "
                "train transnet or transnet-ext"
            )
        return Reader(self.model, self.phrases, self.blend, self.corpus.scale)

    def histories(self, reviews: Reviews, rows: np.ndarray) -> Histories:
        return Histories(reviews, rows, self.settings.model.document_tokens, torch.device("cpu"))

    def base(self, biases: Biases, said: np.ndarray | None) -> Effects | None:
        """The biases and the word layer's term. `said` is that layer's outputs for every review."""
        if not self.settings.model.biases:
            return None
        if self.words is None or said is None or not self.words_trust.weight:
            return biases.effects()
        return biases.effects().plus(self.words.effects(said, biases), *self.words_trust)

    def scorer(self, histories: Histories, base: Effects | None) -> Scorer:
        return Scorer(self.model, histories, base, self.corpus.scale, self.settings.seed, self.network_trust)
