"""From the best checkpoint to a finished model: the word layer, and the trust that each term has earned."""

from dataclasses import replace
from typing import Any

import numpy as np

from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.evaluation.assess import against, assess
from transnets.evaluation.control import OtherWords, said_by_others
from transnets.evaluation.scorer import Scorer
from transnets.evaluation.trust import EVIDENCE, Trust, weigh
from transnets.inference.quality import ranking_quality
from transnets.inference.trained import Trained
from transnets.models.biases import Biases, Shrinkage
from transnets.models.layers import TextEncoder
from transnets.models.transnet import TransNet
from transnets.runs.folder import RunFolder
from transnets.training.linear import fit_blend, fit_phrases, fit_words

BLEND_ROWS = 20_000
RANKED_ROWS, RANKED_PAIRS = 1000, 200_000_000  # the most that the report spends on ranking


class Finishing:
    """The model as it knows the training split alone. Only `figures` reads the test split."""

    def __init__(self, run: RunFolder, corpus: Corpus, weights: str) -> None:
        self._reviews = reviews = corpus.reviews
        self.trained = trained = Trained(
            run.settings(), corpus, weights, Shrinkage(*run.record()["shrinkage"])
        )
        self.reads_text = any(isinstance(module, TextEncoder) for module in trained.model.modules())
        self.biases = Biases(reviews, reviews.rows(Split.TRAIN), trained.shrinkage)
        self.said: np.ndarray | None = None
        if trained.settings.model.word_layer and self.reads_text:
            trained.words = fit_words(self.biases, len(corpus.vectors))
            self.said = trained.words.read(reviews.texts)
        if isinstance(trained.model, TransNet):
            self._blend()
        self.scorer = trained.scorer(trained.histories(reviews, self.biases.rows), None)
        if trained.settings.model.biases:
            self.scorer, trained.words_trust = self._calibrated(self.scorer, self.said)
            trained.network_trust = self.scorer.trust

    def figures(self, predictions: np.ndarray) -> dict[str, Any]:
        """The errors on the validation and the test split. `predictions` are for the latter."""
        validation = assess(
            self.scorer, self.biases, Split.VALIDATION, predict(self.scorer, Split.VALIDATION)
        )
        test = assess(self.scorer, self.biases, Split.TEST, predictions)
        if self.reads_text and test["baselines"]["biases"]["interval"][1] < 0:
            control = replace(self.scorer, histories=OtherWords(self.scorer.histories))
            if control.base:
                control, _ = self._calibrated(control, said_by_others(self.said, self.biases.rows))
            ratings = self._reviews.rating[self._reviews.rows(Split.TEST)]
            test["baselines"]["other_words"] = against(predictions, predict(control, Split.TEST), ratings)
        count = min(RANKED_ROWS, RANKED_PAIRS // self._reviews.items)
        ranking = ranking_quality(self.scorer, self.biases, self.trained.spread, count)
        return {"validation": validation, "test": test, "ranking": ranking}

    def _blend(self) -> None:
        trained, rows = self.trained, self._reviews.rows(Split.VALIDATION)[:BLEND_ROWS]
        if trained.settings.model.biases:  # the target network has learnt ratings less their mean
            trained.blend = (self.biases.mean, 1.0, 0.0)
        if trained.words:
            trained.phrases = fit_phrases(self._reviews, self.biases.rows)
            reader = trained.reader("estimate ratings")
            trained.blend = fit_blend(reader, self._reviews.texts.take(rows), self._reviews.rating[rows])

    def _calibrated(self, scorer: Scorer, said: np.ndarray | None) -> tuple[Scorer, Trust]:
        """`scorer` with both terms weighed on the validation split, and the word layer's trust."""
        rows, base = self._reviews.rows(Split.VALIDATION), self.biases.effects()
        pairs = self._reviews.user[rows], self._reviews.item[rows]
        words = (
            self.trained.words.effects(said, self.biases) if self.trained.words and said is not None else None
        )
        network = scorer.network(*pairs, np.full(len(rows), -1)).numpy()
        terms = np.stack([network, words.predict(*pairs) if words else np.zeros(len(rows))])
        network_trust, words_trust = weigh(
            terms, base.predict(*pairs), self._reviews.rating[rows], scorer.scale, EVIDENCE
        )
        base = base.plus(words, *words_trust) if words else base
        return replace(scorer, base=base, trust=network_trust), words_trust


def predict(scorer: Scorer, split: Split) -> np.ndarray:
    reviews = scorer.histories.reviews
    rows = reviews.rows(split)
    return scorer.predict(reviews.user[rows], reviews.item[rows], own=np.full(len(rows), -1))
