"""A predictor's errors on held-out reviews, beside the baselines' and the control's.

The control for "the text helped" is the same predictor, reading other reviews' words. A network can beat the
biases without understanding a word, by noticing how long a history is, or through its id embeddings, and
tastes can by knowing who reviewed what. Whatever is gained in those ways is kept under the control.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from transnets.corpus.histories import SIDES, Histories, Side
from transnets.corpus.reviews import Split, Texts
from transnets.evaluation.metrics import errors, paired
from transnets.kernels.documents import Documents
from transnets.predictor.known import Known
from transnets.predictor.predictor import Predictor
from transnets.predictor.stacking import Weight
from transnets.predictor.tastes import fit_tastes

SAMPLE_REVIEWS = 10_000


def assess(predictor: Predictor, split: Split, predictions: np.ndarray) -> dict[str, Any]:
    """The report's figures for the predictions of one split."""
    ratings, others = baselines(predictor, split)
    figures = {name: against(predictions, other, ratings) for name, other in others.items()}
    controlled = split == Split.TEST and predictor.reads_text and not predictor.corpus.parent
    if controlled and figures["biases"]["interval"][1] < 0:
        figures["other_words"] = against(predictions, control(predictor).predict_split(split), ratings)
    return {"rows": len(ratings), **errors(predictions, ratings), "baselines": figures}


def parts(predictor: Predictor) -> dict[str, dict[str, Any]]:
    """The test errors as each term with a weight joins the biases and the terms before it.

    Each stage is weighed anew on the validation split, and set against the stage before.
    """
    known = predictor.known
    names = [name for name in (*predictor.terms, "network") if predictor.weights[name].weight]
    if not (predictor.base and names):
        return {}
    splits = []
    for split in Split.VALIDATION, Split.TEST:
        pairs = known.pairs(rows := known.reviews.rated(known.reviews.rows(split)))
        outputs = predictor.outputs(*pairs).numpy() if "network" in names else np.zeros(len(rows))
        splits.append((predictor.rated(rows), outputs))
    (held_out, held_outputs), (test, outputs) = splits
    figures, before = {}, test.predict(outputs, {})
    for count, name in enumerate(names, 1):
        used = held_out._replace(
            terms={each: held_out.terms[each] for each in names[:count] if each != "network"}
        )
        after = test.predict(outputs, used.weigh(held_outputs * (name == "network")))
        figures[name], before = against(after, before, test.ratings) | errors(after, test.ratings), after
    return figures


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


def against_parent(predictor: Predictor, predictions: np.ndarray, parent: Predictor) -> dict[str, Any]:
    """The run that was updated as a baseline. It has not learnt from any test row either."""
    known = predictor.known
    rows = known.reviews.rated(known.reviews.rows(Split.TEST))
    users, items = map(parent.known.within, SIDES, known.pairs(rows), strict=True)
    return against(predictions, parent.predict(users, items, np.full(len(rows), -1)), known.ratings(rows))


def control(predictor: Predictor) -> Predictor:
    """The tastes are fitted again, since they can lean on their other traits instead."""
    known, outputs = Shuffled(predictor.known), predictor.word_outputs
    if outputs is not None:
        outputs = outputs[:, known.drawn] * known.reviews.worded
    shuffled = replace(predictor, known=known, word_outputs=outputs)
    if predictor.tastes:
        shuffled.tastes = fit_tastes(known, predictor.biases, predictor.settings.model.traits or 0)
        shuffled.weights = predictor.weights | dict.fromkeys(predictor.tastes, Weight(0))
    shuffled.calibrate()
    return shuffled


class Shuffled(Known):
    """Each row that has a text takes that of the row `drawn` for it, from among the known ones."""

    def __init__(self, real: Known) -> None:
        super().__init__(real.corpus, real.reviews, real.rows, real.limit)
        self.drawn = np.arange(len(real.reviews.user))
        if len(real.worded.rows):
            self.histories = ShuffledHistories(real.histories)
            worded = real.reviews.worded
            self.drawn[worded] = np.random.default_rng(0).choice(real.worded.rows, worded.sum())

    def tokens(self, rows: np.ndarray) -> Texts:
        return super().tokens(self.drawn[rows])


class ShuffledHistories(Histories):
    """Each document keeps its length, but its words come from training reviews drawn at random."""

    def __init__(self, real: Histories) -> None:
        super().__init__(real.index, real.limit, real.device, listed=real.listed)
        self._random, texts = np.random.default_rng(0), real.index.reviews.texts
        sample = self._random.choice(real.index.rows, SAMPLE_REVIEWS)
        tokens = np.concatenate([texts[row][: self.limit] for row in sample])
        self._stretches = sliding_window_view(np.resize(tokens, len(tokens) + self.limit), self.limit)

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        real = super().documents(side, owners, without, keys)
        drawn = self._random.integers(len(self._stretches), size=real.lengths.shape)
        return real._replace(tokens=torch.from_numpy(self._stretches[:, : real.tokens.shape[-1]][drawn]))
