"""The trained model as users call it: with their own ids, and without Ray."""

import warnings
from collections.abc import Mapping
from functools import cache, partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.config import flatten, override
from transnets.corpus.catalogue import descriptions, encoded
from transnets.corpus.reviews import NO_TIME, Split
from transnets.corpus.tokens import encode
from transnets.errors import UserError, explained
from transnets.evaluation.report import unserved
from transnets.kernels.threads import slices
from transnets.predictor.explaining import nearest_reviews
from transnets.predictor.known import NewReviews
from transnets.predictor.newest import Shift, shift_by
from transnets.predictor.predictor import Predictor, View
from transnets.reading.catalogue import distinct_items
from transnets.reading.layouts import PAIR
from transnets.reading.questions import frame_questions
from transnets.reading.settings import LaterSettings
from transnets.serving.frames import is_single, like, strings
from transnets.serving.ids import Ids
from transnets.serving.intake import (
    NO_NEWS,
    News,
    had_too,
    merged,
    read_entries,
    read_history,
    read_new,
    select,
)
from transnets.serving.items import Items, Where
from transnets.serving.lists import NOTHING, Found, Limits, Lists, ranks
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
    items: Items


class Recommender:
    """A finished run. A table comes back in the library that the arguments came from, or else in Arrow."""

    def __init__(self, loaded: Loaded, news: News = NO_NEWS) -> None:
        self._loaded, self._news, self.added = loaded, news, news.reviews
        predictor, _, users, items = loaded
        if news.catalogue:
            entries = encoded(list(descriptions(items.readable(news.catalogue))), predictor.corpus.vocabulary)
            items = items.described(news.catalogue)
            predictor = predictor.described(items.ids.numbers(news.catalogue["item_id"]), entries)
        if added := news.reviews:
            users, items = users.including(added["user_id"]), items.including(added["item_id"])
            texts, times = added["text"].combine_chunks(), added["time"].fill_null(NO_TIME).to_numpy()
            pairs = users.numbers(added["user_id"]), items.ids.numbers(added["item_id"])
            tokens = encode(texts, predictor.corpus.vocabulary)
            predictor = predictor.extended(
                NewReviews(*pairs, added["rating"].to_numpy(), times, tokens, texts)
            )
        self.predictor, self.users, self.items = predictor, users, items
        self.lists = Lists(
            predictor, users, items, cache(partial(had_too, loaded.predictor, loaded.view, news.dropped))
        )
        self._reading = LaterSettings(trained_on=predictor.settings.data.columns)

    @classmethod
    def open(cls, run: str, view: View = "all", allow_model: str | None = None) -> Recommender:
        with explained():
            predictor = Predictor.load(run, view, allow_model)
            corpus, catalogue = predictor.corpus, predictor.corpus.table("catalogue")
            items = Ids(catalogue["item_id"].combine_chunks() if catalogue else corpus.names("items"))
            return cls(Loaded(predictor, view, Ids(corpus.names("users")), Items(items, catalogue)))

    @property
    def version(self) -> str:
        """Differs between any two stored models that differ."""
        return self._files.version

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the run for itself."""
        run, name = self._files.url.rpartition("/")[0], self.predictor.settings.model.name
        return _reopen, (run, self._loaded.view, name, self.version, self._news)

    def predict(self, pairs: Any, items: Any = None, *, history: Any = None) -> Any:
        """Ratings for a table of `user_id` and `item_id`, for two columns of ids, or for one pair of ids.

        `cold` marks the pairs whose user or item has no review that the model knows.
        `history` has the newest ratings of the pairs' only user, as in `recommend`.
        """
        user_ids, item_ids = self._pairs(pairs, items)
        shift = None if history is None else self._shift(*self._askers(user_ids.unique(), history))
        numbers = self._numbers(user_ids, item_ids)
        predictions, cold = self._predictions(*numbers, shift), self._cold(*numbers, shift)
        if is_single(pairs) and is_single(items):
            return Prediction(float(predictions[0]), bool(cold[0]))
        table = pa.table({"user_id": user_ids, "item_id": item_ids, "prediction": predictions, "cold": cold})
        return like(items if is_single(pairs) else pairs, table, aligned=True)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        candidates: Any = None,
        *,
        history: Any = None,
        exclude: Any = None,
        where: Where | None = None,
        by: Literal["choice", "rating"] | None = None,
        repeats: bool = False,
        why: bool = False,
    ) -> Any:
        """The best `k` items for one user, for each of several, or for a visitor with a `history`.

        Args:
            candidates: The items to choose from. By default, all.
            history: Items just seen, oldest first: their ids, or a table of `item_id` and any of `rating`,
                `text` and `time`. They join one user's own, and their ratings move the predictions.
            exclude: Items to leave out.
            where: Filters on the catalogue, as in {"brand": ["Acme", "Bolt"], "price": {"max": 20}}.
            by: What the user will choose next, or would rate highest. By default the first, if the run can.
            repeats: Allow what the user has had.
            why: Add the user's items that led to each answer, their review of one, and a helpful review.
        """
        if by not in (None, "choice", "rating"):
            raise UserError(f"by must be choice or rating, not {by!r}")
        if by is None and (note := unserved(self.predictor.settings.ranker.name)):
            warnings.warn(note, stacklevel=2)
        user_ids, events = self._askers(users, history)
        by_choice = by == "choice" or (by is None and self.predictor.ranks)
        shift, asked = (
            self._shift(user_ids, events),
            (user_ids, events, self._limits(k, candidates, exclude, where)),
        )
        found = (
            self.lists.by_choice(*asked, repeats)
            if by_choice
            else self.lists.by_rating(*asked, repeats, shift)
        )
        within, rated = self.predictor.known.within, {}
        numbers = within("user", self.users.numbers(user_ids))[found.query], within("item", found.items)
        if found.ratings is not None:
            rated["prediction"] = found.ratings.clip(*self.predictor.corpus.scale).astype(np.float32)
        elif self.predictor.rates:
            rated["prediction"] = self._predictions(*numbers, shift)
        table = self._listed("user_id", user_ids, found, rated, {"cold": self._cold(*numbers, shift)})
        if why:
            table = self._with_why(table, found, numbers, user_ids, events, by_choice)
        return like(next((each for each in (users, history) if hasattr(each, "shape")), candidates), table)

    def similar(
        self,
        items: Any,
        k: int = 10,
        candidates: Any = None,
        *,
        exclude: Any = None,
        where: Where | None = None,
    ) -> Any:
        """For one item or several, the `k` others most like it, in their words and in who chooses them."""
        item_ids = strings(items, "item", self._reading)
        found = self.lists.similar(item_ids, self._limits(k, candidates, exclude, where))
        return like(items, self._listed("similar_to", item_ids, found))

    def search(
        self,
        texts: Any,
        k: int = 10,
        candidates: Any = None,
        *,
        exclude: Any = None,
        where: Where | None = None,
    ) -> Any:
        """For one typed wish or several, the `k` items whose descriptions and reviews match it best."""
        wishes = strings(texts, "text", self._reading)
        found = self.lists.search(wishes, self._limits(k, candidates, exclude, where))
        return like(texts, self._listed("text", wishes, found))

    def reasons(self, user: Any, items: Any, k: int = 3, *, history: Any = None) -> Any:
        """For each of `items`, up to `k` of one user's own items that make it at least twice as likely.

        `weight` is what one adds to the item's log-probability. `user` may be None if there is a `history`.
        """
        _require_count("k", k)
        user_ids, events = self._askers(user, history)
        if len(user_ids) != 1:
            raise UserError(f"reasons takes one user, not {len(user_ids):,}")
        return like(items, self.lists.reasons(user_ids, events, strings(items, "item", self._reading), k))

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
            "prediction": self._predictions(*numbers)[asked],
            "rank": ranks(asked),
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
        for part in slices(len(wording), TEXTS):
            tokens = encode(wording[part], self.predictor.corpus.vocabulary)
            estimates[part] = np.where(tokens.understood(), reader.estimate(tokens), np.nan)
        return float(estimates[0]) if is_single(texts) else estimates

    def with_reviews(self, reviews: Any, settings: Mapping[str, Any] | None = None) -> Recommender:
        """A model that also knows these reviews: a table, or a path. This one stays as it is.

        They may bring new users and items, and a rating or a text may be empty. A warning counts the dropped.
        `settings` say how to read them, as in {"data.columns.rating": "Stars"}.
        """
        with explained():
            read = read_new(self.predictor, reviews, self._read_by(settings))
            table, dropped, pairs = select(self.predictor.known, self.users, self.items.ids, read)
            pairs = pa.concat_tables([self._news.dropped, pairs])
            model = Recommender(
                self._loaded, self._news._replace(reviews=merged(self.added, table), dropped=pairs)
            )
        if dropped:
            total = len(table) + dropped.total()
            reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
            warnings.warn(
                f"of {total:,} new reviews, {dropped.total():,} were dropped: {reasons}", stacklevel=2
            )
        return model

    def with_catalogue(self, catalogue: Any, settings: Mapping[str, Any] | None = None) -> Recommender:
        """A model that also knows these items: a table or a path, with `item_id` and columns of text.

        An item keeps the columns that the table lacks. `settings` are as in `with_reviews`.
        """
        with explained():
            entries = read_entries(catalogue, self._read_by(settings), self.items.catalogue)
            news = self._news._replace(catalogue=distinct_items([entries, self._news.catalogue]))
            model = Recommender(self._loaded, news)
        numbers = model.items.ids.numbers(entries["item_id"])
        if model.predictor.ranks and (unknown := np.count_nonzero(~model.lists.knows(numbers))):
            message = f"{unknown:,} new items have no word that the model knows, so they cannot be listed"
            warnings.warn(f"{message} until the run is updated with this catalogue", stacklevel=2)
        return model

    def test_reviews(self, count: int | None = None) -> pa.Table:
        """The run's test reviews, or `count` of them at random. Only the view `train` does not know them."""
        known = self._loaded.predictor.known
        rows = known.reviews.rows(Split.TEST)
        if count is not None:
            _require_count("count", count)
            rows = np.random.default_rng(0).permutation(rows)[:count]
        ids = (
            self.users.names.take(known.reviews.user[rows]),
            self.items.ids.names.take(known.reviews.item[rows]),
        )
        ratings = pa.array(known.ratings(rows), from_pandas=True)
        return pa.table([*ids, ratings, known.texts(rows)], ["user_id", "item_id", "rating", "text"])

    def _read_by(self, settings: Mapping[str, Any] | None) -> LaterSettings:
        changes = {name.removeprefix("data."): value for name, value in flatten(settings or {}).items()}
        return override(self._reading, changes)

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
        """As the rating predictor knows them."""
        self._files.watch()
        within = self.predictor.known.within
        return within("user", self.users.numbers(user_ids)), within("item", self.items.ids.numbers(item_ids))

    def _predictions(self, users: np.ndarray, items: np.ndarray, shift: Shift | None = None) -> np.ndarray:
        predictions = np.empty(len(users), np.float32)
        for part in slices(len(users), SCORED):
            predictions[part] = self.predictor.predict(
                users[part], items[part], shift=shift.of(items[part]) if shift else 0
            )
        return predictions

    def _cold(self, users: np.ndarray, items: np.ndarray, shift: Shift | None) -> np.ndarray:
        known = self.predictor.known
        return known.index.counts("item", items) == 0 if shift else known.cold(users, items)

    def _shift(self, user_id: pa.Array, events: pa.Table | None) -> Shift | None:
        """None if the events have no rating, or the model has no biases to move."""
        if not events or events["rating"].null_count == len(events) or not self.predictor.base:
            return None
        rated = merged(events.filter(events["rating"].is_valid()))
        users, items = self._numbers(user_id, rated["item_id"])
        return shift_by(self.predictor, users[0], items, rated["rating"].to_numpy())

    def _askers(self, users: Any, history: Any) -> tuple[pa.Array, pa.Table | None]:
        """A visitor has the empty id, which no user has."""
        if users is None and history is None:
            raise UserError("give a user, or a history of items")
        user_ids = strings("" if users is None else users, "user", self._reading)
        if history is not None and len(user_ids) != 1:
            raise UserError(f"a history goes with one user or with none, not with {len(user_ids):,}")
        return user_ids, None if history is None else read_history(self.predictor, history, self._reading)

    def _limits(self, k: int, candidates: Any, exclude: Any, where: Where | None) -> Limits:
        _require_count("k", k)
        self._files.watch()
        if candidates is not None:
            candidates = pc.unique(strings(candidates, "item", self._reading))
            candidates = candidates.filter(pc.not_equal(candidates, ""))
        return Limits(
            k, candidates, NOTHING if exclude is None else strings(exclude, "item", self._reading), where
        )

    def _listed(self, name: str, queries: pa.Array, found: Found, *around_score: dict[str, Any]) -> pa.Table:
        before, after = around_score or ({}, {})
        columns = {name: queries.take(found.query), "rank": ranks(found.query)}
        columns |= self.items.columns(found.item_ids, found.items) | before
        return pa.table(
            columns | {"score": pa.array(found.scores.astype(np.float32), from_pandas=True)} | after
        )

    def _with_why(
        self,
        table: pa.Table,
        found: Found,
        pairs: tuple[np.ndarray, np.ndarray],
        user_ids: pa.Array,
        events: pa.Table | None,
        by_choice: bool,
    ) -> pa.Table:
        columns: dict[str, list[str]] = {
            name: [""] * len(table) for name in ("because", "own_review", "review")
        }
        for query in np.unique(found.query).tolist() if by_choice else []:
            start, stop = found.query.searchsorted([query, query + 1])
            item_ids = found.item_ids[start:stop]
            for row in self.lists.reasons(user_ids[query : query + 1], events, item_ids, 3).to_pylist():
                place = start + item_ids.index(row["item_id"]).as_py()
                name = row.get("because_title") or row["because_item_id"]
                columns["because"][place] += name if row["rank"] == 1 else f"; {name}"
                columns["own_review"][place] = columns["own_review"][place] or row["text"]
        if self.predictor.explains:
            places, rows, _ = nearest_reviews(self.predictor, *pairs, 1)
            for place, text in zip(places, self.predictor.known.texts(rows).to_pylist(), strict=True):
                columns["review"][place] = text
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values, pa.large_string()))
        return table

    @property
    def _files(self) -> Reader:
        assert self.predictor.files
        return self.predictor.files


def _reopen(run: str, view: View, model: str, version: str, news: News) -> Recommender:
    opened = Recommender.open(run, view, model)
    if opened.version != version:
        raise UserError(f"{run} no longer holds the model that was loaded from it")
    return Recommender(opened._loaded, news)


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise UserError(f"{name} must be a whole number of at least 1, not {value!r}")
