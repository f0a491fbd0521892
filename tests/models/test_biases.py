from dataclasses import replace

import numpy as np
import pytest

from tests.toy import reviews_of
from transnets.corpus.reviews import Split
from transnets.predictor.biases import Biases, Shrinkage, tune_shrinkage


def rated(users, items, count, user_spread=0.5, item_spread=0.5):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.choice(users * items, count, replace=False), items)
    ratings = 3 + random.normal(0, user_spread, users)[user] + random.normal(0, item_spread, items)[item]
    splits = random.choice(3, count, p=[0.8, 0.1, 0.1])
    return reviews_of(user, item, ratings=ratings + random.normal(size=count), splits=splits)


def ridge(reviews, rows, shrinkage, mean):
    design = np.hstack([np.eye(reviews.users)[reviews.user], np.eye(reviews.items)[reviews.item]])
    penalty = np.diag([shrinkage.user] * reviews.users + [shrinkage.item] * reviews.items)
    known = design[rows]
    return mean + design @ np.linalg.solve(known.T @ known + penalty, known.T @ (reviews.rating[rows] - mean))


def test_biases_solve_the_ridge_regression_and_leave_each_rating_out():
    reviews, shrinkage = rated(120, 60, 400), Shrinkage(2.0, 3.0)
    rows = reviews.rows(Split.TRAIN)
    biases = Biases(reviews, rows, shrinkage)
    fitted = biases.predict(reviews.user, reviews.item)
    np.testing.assert_allclose(fitted, ridge(reviews, rows, shrinkage, biases.mean), atol=1e-3)
    refitted = [ridge(reviews, rows[rows != row], shrinkage, biases.mean)[row] for row in rows[:60]]
    np.testing.assert_allclose(biases.effects().left_out[rows[:60]], refitted, atol=0.01)
    assert np.abs(fitted[rows[:60]] - refitted).max() > 0.5
    assert biases.predict(np.array([-1]), np.array([-1])) == pytest.approx(biases.mean)


def test_tuning_finds_each_sides_shrinkage_without_the_test_split():
    reviews = rated(3000, 3000, 40_000, user_spread=1.0, item_spread=0.25)
    shrinkage = tune_shrinkage(reviews, (-9, 15))
    assert 0.5 <= shrinkage.user <= 2  # the noise's variance over the biases' is 1
    assert 8 <= shrinkage.item <= 32  # and 16
    spoilt = replace(reviews, rating=np.where(reviews.split == Split.TEST, np.float32("nan"), reviews.rating))
    assert tune_shrinkage(spoilt, (-9, 15)) == shrinkage
