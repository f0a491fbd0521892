"""The trained model as users call it: with their own ids, and without Ray."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.config import flatten, override
from transnets.corpus.reviews import Split
from transnets.corpus.tokens import encode
from transnets.errors import UserError, explained
from transnets.inference.additions import with_additions
from transnets.inference.explaining import nearest_reviews
from transnets.inference.frames import is_single, like, strings
from transnets.inference.intake import read_new, select
from transnets.inference.knowledge import Knowledge, View, open_view
from transnets.inference.ranking import Catalogue, Ranked
from transnets.reading.layouts import PAIR
from transnets.reading.questions import frame_questions
from transnets.reading.reviews import REVIEW_SCHEMA
from transnets.reading.settings import LaterSettings

SCORED = 2**16  # pairs at once, so that memory does not grow with their number
TEXTS = 2**14  # tokenised at once


class Prediction(NamedTuple):
    prediction: float
    cold: bool


class Recommender:
    """A finished run. A table comes back in the library that the arguments came from, or else in Arrow."""

    def __init__(self, view: Knowledge, added: pa.Table | None = None) -> None:
        self._view, self.added = view, added or REVIEW_SCHEMA.empty_table()
        self.known = with_additions(view, added) if added else view
        self._reading = LaterSettings(trained_on=view.saved.trained.settings.data.columns)

    @classmethod
    def open(cls, run: str, view: View = "all", added: pa.Table | None = None) -> "Recommender":
        with explained():
            return cls(open_view(run, view), added)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the run for itself."""
        return Recommender.open, (self._view.saved.run, self._view.view, self.added)

    def predict(self, pairs: Any, items: Any = None) -> Any:
        """Ratings for a table of `user_id` and `item_id`, for two columns of ids, or for one pair of ids.

        `cold` marks the pairs whose user or item has no review that the model knows.
        """
        user_ids, item_ids = self._pairs(pairs, items)
        predictions, cold = np.empty(len(user_ids), np.float32), np.empty(len(user_ids), bool)
        for start in range(0, len(user_ids), SCORED):
            part = slice(start, start + SCORED)
            numbers = self._numbers(user_ids[part], item_ids[part])
            predictions[part], cold[part] = self.known.scorer.predict(*numbers), self.known.cold(*numbers)
        if is_single(pairs) and is_single(items):
            return Prediction(float(predictions[0]), bool(cold[0]))
        table = pa.table({"user_id": user_ids, "item_id": item_ids, "prediction": predictions, "cold": cold})
        return like(items if is_single(pairs) else pairs, table, aligned=True)

    def recommend(self, users: Any, k: int = 10, candidates: Any = None) -> Any:
        """The best `k` items for one user, or for each of several, leaving out those that they have reviewed.

        They come from `candidates`, or else from every item that has a review.
        """
        _require_count("k", k)
        known, user_ids = self.known, strings(users, "user", self._reading)
        if candidates is None:
            catalogue, item_ids = self._catalogue, self._catalogue_ids
        else:
            item_ids = pc.unique(strings(candidates, "item", self._reading))
            item_ids = item_ids.filter(pc.not_equal(item_ids, ""))
            catalogue = Catalogue(known.scorer, self._spread, known.items.numbers(item_ids))
        numbers = known.users.numbers(user_ids)
        lists = [catalogue.top(user, k) for user in numbers.tolist()]
        asked = np.repeat(np.arange(len(lists)), [len(each.places) for each in lists])
        nothing = Ranked(np.zeros(0, int), np.zeros(0), np.zeros(0))
        places, predictions, scores = map(np.concatenate, zip(nothing, *lists, strict=True))
        table = {
            "user_id": user_ids.take(asked),
            "rank": _ranks(asked),
            "item_id": item_ids.take(places),
            "prediction": predictions.astype(np.float32),
            "score": scores.astype(np.float32),
            "cold": known.cold(numbers[asked], catalogue.items[places]),
        }
        return like(candidates if is_single(users) else users, pa.table(table))

    def explain(self, pairs: Any, items: Any = None, k: int = 3) -> Any:
        """For each pair, the item's `k` reviews by others that are most like the one this user would write.

        Pairs are given as to `predict`. An item that nobody else has reviewed gets no row.
        """
        _require_count("k", k)
        known, (user_ids, item_ids) = self.known, self._pairs(pairs, items)
        numbers = self._numbers(user_ids, item_ids)
        asked, rows, distances = nearest_reviews(known, *numbers, k)
        table = {
            "user_id": user_ids.take(asked),
            "item_id": item_ids.take(asked),
            "prediction": known.scorer.predict(*numbers).astype(np.float32)[asked],
            "rank": _ranks(asked),
            "author": known.users.names.take(known.scorer.histories.reviews.user[rows]),
            "rating": pa.array(known.ratings(rows), from_pandas=True),
            "distance": distances,
            "text": known.texts(rows),
        }
        return like(items if is_single(pairs) else pairs, pa.table(table))

    def estimate(self, texts: Any) -> Any:
        """The rating that a review's words suggest: a number for one text, and a NumPy array for several."""
        trained, wording = self.known.saved.trained, strings(texts, "text", self._reading)
        reader, estimates = trained.reader("estimate a rating from words"), np.empty(len(wording), np.float32)
        for start in range(0, len(wording), TEXTS):
            tokens = encode(wording[start : start + TEXTS], trained.vocabulary)
            estimates[start : start + TEXTS] = np.where(tokens.understood(), reader.estimate(tokens), np.nan)
        return float(estimates[0]) if is_single(texts) else estimates

    def with_reviews(self, reviews: Any, settings: Mapping[str, Any] | None = None) -> "Recommender":
        """A model that also knows these reviews: a table, or a path. This one stays as it is.

        They may bring new users and items, and a rating or a text may be empty. A warning counts the dropped.
        `settings` say how to read them, as in {"data.columns.rating": "Stars"}.
        """
        changes = {name.removeprefix("data."): value for name, value in flatten(settings or {}).items()}
        with explained():
            table, dropped = read_new(self._view, reviews, override(self._reading, changes))
            total = len(table) + dropped.total()
            table, passed_over = select(self._view, pa.concat_tables([self.added, table]))
            model = Recommender(self._view, table)
        if dropped := dropped + passed_over:
            reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
            warnings.warn(
                f"of {total:,} new reviews, {dropped.total():,} were dropped: {reasons}", stacklevel=2
            )
        return model

    def test_reviews(self, count: int | None = None) -> pa.Table:
        """The run's test reviews, or `count` of them at random. Only the view `train` does not know them."""
        known, reviews = self._view, self._view.scorer.histories.reviews
        rows = reviews.rows(Split.TEST)
        if count is not None:
            _require_count("count", count)
            rows = np.random.default_rng(0).permutation(rows)[:count]
        ids = known.users.names.take(reviews.user[rows]), known.items.names.take(reviews.item[rows])
        return pa.table(
            [*ids, known.ratings(rows), known.texts(rows)], ["user_id", "item_id", "rating", "text"]
        )

    def _pairs(self, pairs: Any, items: Any) -> tuple[pa.Array, pa.Array]:
        """Two columns of ids, from a table or from users and items. A single id goes with all the others."""
        if items is None:
            table = frame_questions(pairs, self._reading, PAIR)
            return table["user_id"].combine_chunks(), table["item_id"].combine_chunks()
        if hasattr(pairs, "columns"):
            raise UserError(
                "give a table of pairs alone, or a column of users and then the items; give k by name"
            )
        user_ids, item_ids = strings(pairs, "user", self._reading), strings(items, "item", self._reading)
        if is_single(pairs) and not is_single(items):
            return pa.repeat(user_ids[0], len(item_ids)), item_ids
        if is_single(items) and not is_single(pairs):
            return user_ids, pa.repeat(item_ids[0], len(user_ids))
        if len(user_ids) != len(item_ids):
            raise UserError(
                f"there are {len(user_ids):,} users but {len(item_ids):,} items; give them in pairs"
            )
        return user_ids, item_ids

    def _numbers(self, user_ids: pa.Array, item_ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        return self.known.users.numbers(user_ids), self.known.items.numbers(item_ids)

    @property
    def _spread(self) -> float:
        return self.known.saved.trained.spread

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.known.scorer, self._spread)

    @cached_property
    def _catalogue_ids(self) -> pa.Array:
        return self.known.items.names.take(self._catalogue.items)


def _ranks(asked: np.ndarray) -> np.ndarray:
    """1, 2, 3 and so on within each run of equal numbers in the sorted `asked`."""
    return np.arange(1, len(asked) + 1) - asked.searchsorted(asked)


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise UserError(f"{name} must be a whole number of at least 1, not {value!r}")
