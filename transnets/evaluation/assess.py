"""Score a trained model once on the test split, beside the baselines."""

from typing import Any

import numpy as np

from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import errors, paired
from transnets.evaluation.scorer import Scorer
from transnets.models.biases import Biases


def assess(scorer: Scorer, biases: Biases) -> dict[str, Any]:
    """Set the scorer's trust on the validation split, and return the report's figures for both held-out splits."""
    reviews = scorer.histories.reviews
    figures = {}
    for split in (Split.VALIDATION, Split.TEST):
        rows = reviews.rows(split)
        users, items, ratings = reviews.user[rows], reviews.item[rows], reviews.rating[rows]
        if split == Split.VALIDATION:
            predictions = scorer.calibrate(rows, scorer.network(users, items, np.full(len(rows), -1)).numpy())
        else:
            predictions = scorer.predict(users, items)
        others = {
            "mean": np.full(len(rows), biases.mean),
            "biases": biases.predict(users, items).clip(*scorer.scale),
        }
        baselines = {
            k: errors(other, ratings) | paired(predictions, other, ratings) for k, other in others.items()
        }
        figures[split.name.lower()] = {
            "rows": len(rows),
            **errors(predictions, ratings),
            "baselines": baselines,
        }
    return figures
