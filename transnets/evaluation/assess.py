"""A trained model's errors on held-out reviews, beside the baselines'."""

from typing import Any

import numpy as np

from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import errors, paired
from transnets.evaluation.scorer import Scorer
from transnets.models.biases import Biases


def assess(scorer: Scorer, biases: Biases, split: Split, predictions: np.ndarray) -> dict[str, Any]:
    """The report's figures for the predictions of one split."""
    reviews = scorer.histories.reviews
    rows = reviews.rows(split)
    ratings, biased = reviews.rating[rows], biases.predict(reviews.user[rows], reviews.item[rows])
    others = {"mean": np.full(len(rows), biases.mean), "biases": biased.clip(*scorer.scale)}
    baselines = {name: against(predictions, other, ratings) for name, other in others.items()}
    return {"rows": len(rows), **errors(predictions, ratings), "baselines": baselines}


def against(predictions: np.ndarray, baseline: np.ndarray, ratings: np.ndarray) -> dict[str, Any]:
    return errors(baseline, ratings) | paired(
        *((each - ratings.astype(float)) ** 2 for each in (predictions, baseline))
    )
