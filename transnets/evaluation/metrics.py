"""Errors, and paired differences between two predictors of the same rows."""

import numpy as np
from scipy.special import stdtr, stdtrit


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


def paired(predictions: np.ndarray, others: np.ndarray, ratings: np.ndarray, level: float = 0.95) -> dict:
    """The MSE of `predictions` less that of `others`, with Student's interval and two-sided p-value."""
    ratings = ratings.astype(np.float64)
    gaps = (predictions - ratings) ** 2 - (others - ratings) ** 2
    difference, freedom = float(gaps.mean()), len(gaps) - 1
    deviation = float(gaps.std(ddof=1)) / len(gaps) ** 0.5
    reach = float(stdtrit(freedom, (1 + level) / 2)) * deviation
    p_value = float(2 * stdtr(freedom, -abs(difference) / deviation)) if deviation else float(difference == 0)
    return {
        "difference": difference,
        "interval": [difference - reach, difference + reach],
        "p_value": p_value,
    }
