"""Errors, and paired differences between two predictors of the same rows."""

from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.95  # of every interval


def errors(predictions: np.ndarray, ratings: np.ndarray) -> dict[str, float]:
    """`spread` is the predictions' standard deviation, which shows up a model that always says the same."""
    misses = predictions.astype(np.float64) - ratings
    mse = float(np.mean(misses**2))
    return {
        "mse": mse,
        "rmse": mse**0.5,
        "mae": float(np.abs(misses).mean()),
        "spread": float(predictions.std()),
    }


def paired(ours: np.ndarray, theirs: np.ndarray, comparisons: int = 1) -> dict[str, Any]:
    """One model's mean less another's, from a value such as the squared error, as [rows] or [seeds, rows].

    With one seed this is Student's paired t-test. With several, each model's variance over seeds is added,
    with Welch and Satterthwaite's degrees of freedom. Bonferroni's rule corrects for the `comparisons`.
    """
    ours, theirs = np.atleast_2d(ours, theirs)
    gaps = ours.mean(axis=0) - theirs.mean(axis=0)
    samples = [sample for sample in (gaps, ours.mean(axis=1), theirs.mean(axis=1)) if len(sample) > 1]
    parts = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    gap, reach = float(gaps.mean()), 0.0
    p_value = float(gap == 0)
    if variance := parts.sum():
        freedom = 1 / np.sum((parts / variance) ** 2 / [len(sample) - 1 for sample in samples])
        reach = float(stdtrit(freedom, 1 - (1 - LEVEL) / 2 / comparisons) * variance**0.5)
        p_value = float(2 * stdtr(freedom, -abs(gap) / variance**0.5))
    return {
        "difference": gap,
        "interval": [gap - reach, gap + reach],
        "p_value": min(1.0, p_value * comparisons),
        "uncorrected_p_value": p_value,
    }
