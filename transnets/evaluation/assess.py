"""A predictor's errors on held-out reviews, beside the baselines' and the control's.

The control for "the text helped" is the same predictor, reading other reviews' words. A network can beat the
biases without understanding a word, by noticing how long a history is, or through its id embeddings. Whatever
it gains that way, it keeps under the control.
"""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from transnets.corpus.histories import Histories, Side
from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import errors, paired
from transnets.kernels.documents import Documents
from transnets.predictor.predictor import Predictor

SAMPLE_REVIEWS = 10_000


def assess(predictor: Predictor, split: Split, predictions: np.ndarray) -> dict[str, Any]:
    """The report's figures for the predictions of one split."""
    ratings, others = baselines(predictor, split)
    figures = {name: against(predictions, other, ratings) for name, other in others.items()}
    if split == Split.TEST and predictor.reads_text and figures["biases"]["interval"][1] < 0:
        figures["other_words"] = against(predictions, control(predictor).predict_split(split), ratings)
    return {"rows": len(ratings), **errors(predictions, ratings), "baselines": figures}


def baselines(predictor: Predictor, split: Split) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The split's ratings, and their predictions by the mean and by the biases."""
    reviews, biases = predictor.known.reviews, predictor.biases
    rows = reviews.rated(reviews.rows(split))
    biased = biases.predict(*predictor.known.pairs(rows)).clip(*predictor.corpus.scale)
    return reviews.rating[rows], {"mean": np.full(len(rows), biases.mean), "biases": biased}


def against(predictions: np.ndarray, baseline: np.ndarray, ratings: np.ndarray) -> dict[str, Any]:
    return errors(baseline, ratings) | paired(
        *((each - ratings.astype(float)) ** 2 for each in (predictions, baseline))
    )


def control(predictor: Predictor) -> Predictor:
    known, outputs = copy(predictor.known), predictor.word_outputs
    if len(known.worded.rows):
        known.histories = ShuffledHistories(known.histories)
    if outputs is not None:
        drawn = np.random.default_rng(0).choice(known.worded.rows, outputs.shape[1])
        outputs = outputs[:, drawn] * known.reviews.worded
    shuffled = replace(predictor, known=known, word_outputs=outputs)
    shuffled.calibrate()
    return shuffled


class ShuffledHistories(Histories):
    """Each document keeps its length, but its words come from training reviews drawn at random."""

    def __init__(self, real: Histories) -> None:
        super().__init__(real.index, real.limit, real.device)
        self._random, texts = np.random.default_rng(0), real.index.reviews.texts
        sample = self._random.choice(real.index.rows, SAMPLE_REVIEWS)
        tokens = np.concatenate([texts[row][: self.limit] for row in sample])
        self._stretches = sliding_window_view(np.resize(tokens, len(tokens) + self.limit), self.limit)

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        tokens = self._stretches[self._random.integers(len(self._stretches), size=len(owners))]
        return Documents(torch.from_numpy(tokens), super().documents(side, owners, without, keys).lengths)
