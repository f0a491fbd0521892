"""The reviews that a loaded model knows, and all that follows from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from transnets.corpus.reviews import Split, Texts
from transnets.corpus.wording import Wording
from transnets.errors import UserError
from transnets.evaluation.scorer import Scorer
from transnets.inference.ids import Ids
from transnets.inference.saved import SavedModel
from transnets.models.biases import Biases

View = Literal["all", "train"]


@dataclass(frozen=True)
class Knowledge:
    """The functions take rows of `scorer.histories.reviews`."""

    saved: SavedModel
    view: View
    scorer: Scorer
    users: Ids
    items: Ids
    codes: Callable[[np.ndarray], np.ndarray]  # as `Reader.codes`
    ratings: Callable[[np.ndarray], np.ndarray]  # as given: NaN for a review without one
    tokens: Callable[[np.ndarray], Texts]
    texts: Callable[[np.ndarray], pa.Array]
    textless: np.ndarray  # the rows of the reviews that are a rating alone

    def cold(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        counts = self.scorer.histories.counts
        return (counts("user", users) == 0) | (counts("item", items) == 0)


def open_view(run: str, view: View) -> Knowledge:
    if view not in ("all", "train"):
        raise UserError(f"the view must be all or train, not {view!r}")
    saved = SavedModel(run)
    trained, corpus = saved.trained, saved.trained.corpus
    reviews = corpus.reviews
    if view == "all":
        scorer = trained.scorer(trained.histories(reviews, np.arange(len(reviews.user))), saved.base())
        scorer.encoded = {"user": saved.encoded("user"), "item": saved.encoded("item")}
    else:
        rows = reviews.rows(Split.TRAIN)
        base = trained.base(Biases(reviews, rows, trained.shrinkage), saved.said())
        scorer = trained.scorer(trained.histories(reviews, rows), base)
    return Knowledge(
        saved,
        view,
        scorer,
        Ids(corpus.names("users")),
        Ids(corpus.names("items")),
        lambda rows: saved.review_codes.take(rows, axis=0),
        reviews.rating.take,
        reviews.texts.take,
        Wording(corpus).__getitem__,
        np.zeros(0, int),
    )
