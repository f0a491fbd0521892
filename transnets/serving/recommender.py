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
from transnets.corpus.reviews import NO_TIME, Split
from transnets.corpus.tokens import encode
from transnets.errors import UserError, explained
from transnets.predictor.explaining import nearest_reviews
from transnets.predictor.known import NewReviews
from transnets.predictor.predictor import Predictor, View
from transnets.predictor.top import ByRating, Ranked
from transnets.reading.layouts import PAIR
from transnets.reading.questions import frame_questions
from transnets.reading.reviews import REVIEW_SCHEMA
from transnets.reading.settings import LaterSettings
from transnets.serving.frames import is_single, like, strings
from transnets.serving.ids import Ids, Listed
from transnets.serving.intake import NO_PAIRS, merged, read_new, select
from transnets.stored import Reader

SCORED = 2**16  # pairs at once, so that memory does not grow with their number
TEXTS = 2**14  # tokenised at once


class Prediction(NamedTuple):
    prediction: float
    cold: bool


class Loaded(NamedTuple):
    """A run as it was opened."""

    predictor: Predictor
    view: View
    users: Ids
    items: Ids


class Recommender:
    """A finished run. A table comes back in the library that the arguments came from, or else in Arrow."""

    def __init__(self, loaded: Loaded, added: pa.Table | None = None, dropped: pa.Table = NO_PAIRS) -> None:
        """`added` are the new reviews that it has taken, and `dropped` the pairs of those that it has not."""
        self._loaded, self.added, self._dropped = loaded, added or REVIEW_SCHEMA.empty_table(), dropped
        self.predictor, _, self.users, self.items = loaded
        self._reading = LaterSettings(trained_on=self.predictor.settings.data.columns)
        if added:
            self.users, self.items = (
                self.users.including(added["user_id"]),
                self.items.including(added["item_id"]),
            )
            texts, times = added["text"].combine_chunks(), added["time"].fill_null(NO_TIME).to_numpy()
            pairs = self._numbers(added["user_id"], added["item_id"])
            tokens = encode(texts, self.predictor.corpus.vocabulary)
            new = NewReviews(*pairs, added["rating"].to_numpy(), times, tokens, texts)
            self.predictor = self.predictor.extended(new)

    @classmethod
    def open(cls, run: str, view: View = "all", allow_model: str | None = None) -> "Recommender":
        with explained():
            predictor = Predictor.load(run, view, allow_model)
            corpus, reviews = predictor.corpus, predictor.known.reviews
            users, items = corpus.names("users")[: reviews.users], corpus.names("items")[: reviews.items]
            return cls(Loaded(predictor, view, Ids(users), Ids(items)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the run for itself."""
        files, name = self._files, self.predictor.settings.model.name
        run = files.url.rpartition("/")[0]
        return _reopen, (run, self._loaded.view, name, files.version, self.added, self._dropped)

    def predict(self, pairs: Any, items: Any = None) -> Any:
        """Ratings for a table of `user_id` and `item_id`, for two columns of ids, or for one pair of ids.

        `cold` marks the pairs whose user or item has no review that the model knows.
        """
        user_ids, item_ids = self._pairs(pairs, items)
        predictions, cold = np.empty(len(user_ids), np.float32), np.empty(len(user_ids), bool)
        for start in range(0, len(user_ids), SCORED):
            part = slice(start, start + SCORED)
            numbers = self._numbers(user_ids[part], item_ids[part])
            predictions[part], cold[part] = (
                self.predictor.predict(*numbers),
                self.predictor.known.cold(*numbers),
            )
        if is_single(pairs) and is_single(items):
            return Prediction(float(predictions[0]), bool(cold[0]))
        table = pa.table({"user_id": user_ids, "item_id": item_ids, "prediction": predictions, "cold": cold})
        return like(items if is_single(pairs) else pairs, table, aligned=True)

    def recommend(self, users: Any, k: int = 10, candidates: Any = None) -> Any:
        """The best `k` items for one user, or for each of several, leaving out those that they have reviewed.

        They come from `candidates`, or else from every item that has a review.
        """
        _require_count("k", k)
        user_ids = strings(users, "user", self._reading)
        if candidates is None:
            ranking, pool = self._everything
        else:
            item_ids = pc.unique(strings(candidates, "item", self._reading))
            pool = Ids(item_ids.filter(pc.not_equal(item_ids, "")))
            ranking = ByRating(self.predictor, self.items.numbers(pool.names))
        numbers, lists = self._numbers(user_ids, pool.names[:0])[0], []
        for user, others in zip(numbers.tolist(), self._had_too.lists(user_ids), strict=True):
            known = self.predictor.known
            had = self.items.names.take(known.reviews.item[known.index.members("user", user)])
            places = pool.numbers(pa.concat_arrays([had, others]))
            lists.append(ranking.top(user, k, places[places >= 0]))
        asked = np.repeat(np.arange(len(lists)), [len(each.places) for each in lists])
        nothing = Ranked(np.zeros(0, int), np.zeros(0), np.zeros(0))
        places, predictions, scores = map(np.concatenate, zip(nothing, *lists, strict=True))
        table = {
            "user_id": user_ids.take(asked),
            "rank": _ranks(asked),
            "item_id": pool.names.take(places),
            "prediction": predictions.astype(np.float32),
            "score": scores.astype(np.float32),
            "cold": self.predictor.known.cold(numbers[asked], ranking.items[places]),
        }
        return like(candidates if is_single(users) else users, pa.table(table))

    def explain(self, pairs: Any, items: Any = None, k: int = 3) -> Any:
        """For each pair, the item's `k` reviews by others that are most like the one this user would write.

        Pairs are given as to `predict`. An item that nobody else has reviewed gets no row.
        """
        _require_count("k", k)
        known, (user_ids, item_ids) = self.predictor.known, self._pairs(pairs, items)
        numbers = self._numbers(user_ids, item_ids)
        asked, rows, distances = nearest_reviews(self.predictor, *numbers, k)
        table = {
            "user_id": user_ids.take(asked),
            "item_id": item_ids.take(asked),
            "prediction": self.predictor.predict(*numbers).astype(np.float32)[asked],
            "rank": _ranks(asked),
            "author": self.users.names.take(known.reviews.user[rows]),
            "rating": pa.array(known.ratings(rows), from_pandas=True),
            "distance": distances,
            "text": known.texts(rows),
        }
        return like(items if is_single(pairs) else pairs, pa.table(table))

    def estimate(self, texts: Any) -> Any:
        """The rating that a review's words suggest: a number for one text, and a NumPy array for several."""
        wording = strings(texts, "text", self._reading)
        reader, estimates = self.predictor.reader("estimate"), np.empty(len(wording), np.float32)
        for start in range(0, len(wording), TEXTS):
            tokens = encode(wording[start : start + TEXTS], self.predictor.corpus.vocabulary)
            estimates[start : start + TEXTS] = np.where(tokens.understood(), reader.estimate(tokens), np.nan)
        return float(estimates[0]) if is_single(texts) else estimates

    def with_reviews(self, reviews: Any, settings: Mapping[str, Any] | None = None) -> "Recommender":
        """A model that also knows these reviews: a table, or a path. This one stays as it is.

        They may bring new users and items, and a rating or a text may be empty. A warning counts the dropped.
        `settings` say how to read them, as in {"data.columns.rating": "Stars"}.
        """
        changes = {name.removeprefix("data."): value for name, value in flatten(settings or {}).items()}
        with explained():
            read = read_new(self.predictor, reviews, override(self._reading, changes))
            table, dropped, pairs = select(self.predictor.known, self.users, self.items, read)
            model = Recommender(
                self._loaded, merged(self.added, table), pa.concat_tables([self._dropped, pairs])
            )
        if dropped:
            total = len(table) + dropped.total()
            reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
            warnings.warn(
                f"of {total:,} new reviews, {dropped.total():,} were dropped: {reasons}", stacklevel=2
            )
        return model

    def test_reviews(self, count: int | None = None) -> pa.Table:
        """The run's test reviews, or `count` of them at random. Only the view `train` does not know them."""
        known = self._loaded.predictor.known
        rows = known.reviews.rows(Split.TEST)
        if count is not None:
            _require_count("count", count)
            rows = np.random.default_rng(0).permutation(rows)[:count]
        ids = self.users.names.take(known.reviews.user[rows]), self.items.names.take(known.reviews.item[rows])
        ratings = pa.array(known.ratings(rows), from_pandas=True)
        return pa.table([*ids, ratings, known.texts(rows)], ["user_id", "item_id", "rating", "text"])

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
        self._files.watch()
        return self.users.numbers(user_ids), self.items.numbers(item_ids)

    @property
    def _files(self) -> Reader:
        assert self.predictor.files
        return self.predictor.files

    @cached_property
    def _everything(self) -> tuple[ByRating, Ids]:
        ranking = ByRating(self.predictor)
        return ranking, Ids(self.items.names.take(ranking.items))

    @cached_property
    def _had_too(self) -> Listed:
        """Each user's items whose rows were dropped, or lie outside the predictor's protocol."""
        corpus, tables = self.predictor.corpus, [self._dropped]
        rows = np.arange(len(self._loaded.predictor.known.reviews.user), corpus.manifest.kept)
        if len(
            rows := rows if self._loaded.view == "all" else rows[corpus.reviews.split[rows] == Split.TRAIN]
        ):
            columns = (
                corpus.names("users").take(corpus.reviews.user[rows]),
                corpus.names("items").take(corpus.reviews.item[rows]),
            )
            tables.append(pa.table(columns, schema=NO_PAIRS.schema))
        tables.append(corpus.table("dropped") or NO_PAIRS)
        return Listed(*pa.concat_tables(tables, promote_options="permissive").columns)


def _reopen(
    run: str, view: View, model: str, version: str, added: pa.Table, dropped: pa.Table
) -> Recommender:
    opened = Recommender.open(run, view, model)
    if opened._files.version != version:
        raise UserError(f"{run} no longer holds the model that was loaded from it")
    return Recommender(opened._loaded, added, dropped)


def _ranks(asked: np.ndarray) -> np.ndarray:
    """1, 2, 3 and so on within each run of equal numbers in the sorted `asked`."""
    return np.arange(1, len(asked) + 1) - asked.searchsorted(asked)


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise UserError(f"{name} must be a whole number of at least 1, not {value!r}")
