"""What a request's newest ratings change in one user's predictions. Items stay as they are."""

from typing import NamedTuple

import numpy as np

from transnets.predictor.predictor import Predictor


class Shift(NamedTuple):
    """A change to a user's bias, and to the weights of their taste."""

    bias: float
    weights: np.ndarray
    features: np.ndarray  # [items, width], with a last row for the unknown item

    def of(self, items: np.ndarray) -> np.ndarray:
        every = len(items) > len(self.features) // 8  # then it is quicker not to gather them first
        taste = (self.features @ self.weights)[items] if every else self.features[items] @ self.weights
        return self.bias + taste


def shift_by(predictor: Predictor, user: int, items: np.ndarray, ratings: np.ndarray) -> Shift:
    """One step of recursive least squares, on the errors that the present prediction makes on `ratings`.

    The user's known rows hold the step back, but for those that `items` replace. Only those rows are read.
    """
    reviews, own = predictor.known.reviews, predictor.known.index.members("user", user)
    own = own[~np.isnan(reviews.rating[own])]
    gone = np.isin(reviews.item[own], items)
    signs = np.concatenate([np.ones(len(items)), -1.0 * gone])  # what each row's error adds
    items, ratings = np.append(items, reviews.item[own]), np.append(ratings, reviews.rating[own])
    errors, counted = signs * (ratings - predictor.combine(user, items, None)), signs >= 0
    bias = errors.sum() / (counted.sum() + predictor.shrinkage.user)
    if not (tastes := predictor.tastes.get("taste")):
        return Shift(bias, np.zeros(0), np.zeros((reviews.items + 1, 0)))
    design, share = tastes.features[items] @ tastes.root, predictor.weights["taste"].weight * tastes.tuning[1]
    step = np.linalg.solve(design[counted].T @ design[counted] + np.eye(len(tastes.root)), errors @ design)
    # The regression's intercept takes the place of the bias, as far as the taste is trusted.
    return Shift((1 - share) * bias, (share * tastes.root @ step).astype(np.float32), tastes.features)
