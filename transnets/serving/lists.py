"""Lists of items: for users, for a history, like an item, or for a wish. Each query gets up to k rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.corpus.reviews import NO_TIME, Reviews, Split, interleaving
from transnets.corpus.tokens import encode
from transnets.kernels.threads import slices
from transnets.predictor.newest import Shift
from transnets.predictor.predictor import Predictor
from transnets.predictor.top import ByRating, Rated
from transnets.ranking.lists import Top
from transnets.ranking.timeline import LENGTH, Histories
from transnets.serving.ids import Ids, Listed
from transnets.serving.items import Items, Where

NOTHING = pa.array([], pa.large_string())
NONE_RATED = Rated(np.zeros(0, int), np.zeros(0), np.zeros(0))
HELD = 2**16  # answers, padding included, that are worked out at once


class Limits(NamedTuple):
    """Which items may be listed, by their ids."""

    k: int
    candidates: pa.Array | None = None  # distinct
    exclude: pa.Array = NOTHING
    where: Where | None = None


class Found(NamedTuple):
    """A row for each answer. A query's rows are together, best first."""

    query: np.ndarray
    item_ids: pa.Array
    items: np.ndarray  # their numbers, or -1
    scores: np.ndarray  # NaN for a candidate that the ranker knows nothing of
    ratings: np.ndarray | None = None  # unclipped, if the search has predicted them on its way


class Lists:
    def __init__(self, predictor: Predictor, users: Ids, items: Items, dropped: Callable[[], Listed]) -> None:
        """`dropped` gives each user's items whose rows the predictor does not hold."""
        self._predictor, self._users, self._items, self._dropped = predictor, users, items, dropped

    def by_choice(self, user_ids: pa.Array, history: pa.Table | None, limits: Limits, repeats: bool) -> Found:
        """What each user will most likely choose next. `history` has the newest rows of the only one."""

        def top(part: slice, k: int, **bounds: Any) -> Top:
            return self._predictor.ranker.top(
                self.histories(user_ids[part], history), k, repeats=repeats, **bounds
            )

        had = (
            [NOTHING] * len(user_ids)
            if repeats
            else self.had(user_ids, history, limits.candidates is not None)
        )
        return self._find(top, limits, had, with_unknown=True)

    def by_rating(
        self, user_ids: pa.Array, history: pa.Table | None, limits: Limits, repeats: bool, shift: Shift | None
    ) -> Found:
        """What each user would rate highest."""
        (ranking, pool), within = self._everything, self._predictor.known.within
        numbers = ranking.items
        if limits.candidates is not None:
            pool, numbers = Ids(limits.candidates), self._items.ids.numbers(limits.candidates)
            ranking = ByRating(self._predictor, within("item", numbers))
        barred = pool.numbers(limits.exclude).astype(np.int64)
        if (mask := self._items.passing(limits.where)) is not None:
            barred = np.append(barred, np.flatnonzero(~np.append(mask, False)[numbers]))
        users, lists = within("user", self._users.numbers(user_ids)).tolist(), []
        for user, had in zip(users, self.had(user_ids, history, False), strict=True):
            places = barred if repeats else np.concatenate([barred, pool.numbers(had), ranking.had_by(user)])
            lists.append(ranking.top(user, limits.k, places, shift))
        places, scores, ratings = map(np.concatenate, zip(NONE_RATED, *lists, strict=True))
        query = np.arange(len(lists)).repeat([len(each.places) for each in lists])
        # The prediction for a repeat leaves its own review out, which a score does not.
        return Found(query, pool.names.take(places), numbers[places], scores, None if repeats else ratings)

    def similar(self, item_ids: pa.Array, limits: Limits) -> Found:
        """An item that the ranker knows nothing of gets no rows."""
        ranker, numbers = self._predictor.ranker, self._items.ids.numbers(item_ids)
        asked = np.flatnonzero(self.knows(numbers))
        found = self._find(
            lambda part, k, **bounds: ranker.similar(numbers[asked[part]], k, **bounds),
            limits,
            [NOTHING] * len(asked),
        )
        return found._replace(query=asked[found.query])

    def search(self, wishes: pa.Array, limits: Limits) -> Found:
        def top(part: slice, k: int, **bounds: Any) -> Top:
            return self._predictor.ranker.search(
                encode(wishes[part], self._predictor.corpus.vocabulary), k, **bounds
            )

        return self._find(top, limits, [NOTHING] * len(wishes))

    def reasons(self, user_id: pa.Array, history: pa.Table | None, item_ids: pa.Array, k: int) -> pa.Table:
        known, numbers = self._predictor.known, self._items.ids.numbers(item_ids)
        asked = np.flatnonzero(self.knows(numbers))
        rows, causes, weights = self._predictor.ranker.reasons(
            self.histories(user_id, history), numbers[asked], min(k, LENGTH)
        )
        query, _ = places = np.nonzero(causes >= 0)
        rows, cause_ids = rows[places], self._items.ids.names.take(causes[places])
        held = (rows >= 0) & (rows < len(known.reviews.user))  # the others are the history's
        own = pa.table(
            [pa.array(known.ratings(rows[held]), from_pandas=True), known.texts(rows[held])],
            ["rating", "text"],
        )
        if history is not None:
            given = history[::-1].take(
                pc.index_in(cause_ids.filter(~held), history[::-1]["item_id"].cast(pa.large_string()))
            )
            own = pa.concat_tables([own, given.select(own.column_names)]).take(interleaving(~held))
        columns = {"item_id": item_ids.take(asked[query]), "rank": ranks(query)}
        columns |= self._items.columns(cause_ids, causes[places], "because_") | {"weight": weights[places]}
        return pa.table(columns | {"rating": own["rating"], "text": own["text"]})

    def histories(self, user_ids: pa.Array, history: pa.Table | None) -> Histories:
        """The cost of `history` does not depend on the corpus."""
        timeline, users = self._predictor.ranker.timeline, self._users.numbers(user_ids)
        if history is not None:
            users = np.where(users < 0, len(self._users), users)
            items = self._items.ids.numbers(history["item_id"])
            rows = history.filter(known := self.knows(items))
            timeline = timeline.including(
                Reviews(
                    users.repeat(len(rows)).astype(np.int32),
                    items[known],
                    rows["rating"].to_numpy(),
                    rows["time"].fill_null(NO_TIME).to_numpy(),
                    np.full(len(rows), Split.TRAIN, np.uint8),
                    encode(rows["text"], self._predictor.corpus.vocabulary),
                    users=0,
                    items=0,
                )
            )
        return timeline.of_users(users)

    def _find(
        self, top: Callable[..., Top], limits: Limits, had: Sequence[pa.Array], with_unknown: bool = False
    ) -> Found:
        ids, known = self._items.ids, self._predictor.ranker.known
        barred, mask = ids.numbers(limits.exclude), self._items.passing(limits.where)
        candidates = None if limits.candidates is None else ids.numbers(limits.candidates)
        allowed = None if mask is None else np.append(mask, np.zeros(len(known), bool))[: len(known)]
        k = min(limits.k, len(known))
        parts = [(np.zeros(0, int), NOTHING, np.zeros(0, np.int32), np.zeros(0, np.float32))]
        for part in slices(len(had), max(1, HELD // k)):
            exclude = [np.append(barred, ids.numbers(own)) if len(own) else barred for own in had[part]]
            items, scores = top(part, k, candidates=candidates, exclude=exclude, allowed=allowed)
            query, _ = places = np.nonzero(items >= 0)
            parts.append((part.start + query, ids.names.take(items[places]), items[places], scores[places]))
        if with_unknown and candidates is not None and mask is None and not self.knows(candidates).all():
            room = limits.k - np.bincount(np.concatenate([part[0] for part in parts]), minlength=len(had))
            unknown = limits.candidates.filter(~self.knows(candidates))  # type: ignore[union-attr]
            for asker, own in enumerate(had):
                others = unknown.filter(pc.invert(pc.is_in(unknown, pa.concat_arrays([own, limits.exclude]))))
                count = len(others := others[: room[asker]])
                parts.append((np.full(count, asker), others, ids.numbers(others), np.full(count, np.nan)))
        queries, item_ids, numbers, scores = zip(*parts, strict=True)
        query, numbers, scores = map(np.concatenate, (queries, numbers, scores))
        order = query.argsort(kind="stable")
        return Found(query[order], pa.concat_arrays(item_ids).take(order), numbers[order], scores[order])

    def had(self, user_ids: pa.Array, history: pa.Table | None, every: bool) -> list[pa.Array]:
        """Each user's items. Unless `every` one is wanted, those in the ranker's timeline are left out."""
        had, known = self._dropped().lists(user_ids), self._predictor.known
        if every:
            rows = (known.index.members("user", user) for user in self._users.numbers(user_ids).tolist())
            held = (self._items.ids.names.take(known.reviews.item[own]) for own in rows)
            had = [pa.concat_arrays(both) for both in zip(had, held, strict=True)]
        if history is not None:
            had = [pa.concat_arrays([own, *history["item_id"].cast(pa.large_string()).chunks]) for own in had]
        return had

    def knows(self, items: np.ndarray) -> np.ndarray:
        known = self._predictor.ranker.known
        return (items >= 0) & (items < len(known)) & known.take(items, mode="clip")

    @cached_property
    def _everything(self) -> tuple[ByRating, Ids]:
        ranking = ByRating(self._predictor)
        return ranking, Ids(self._items.ids.names.take(ranking.items))


def ranks(queries: np.ndarray) -> np.ndarray:
    """1, 2, 3 and so on within each run of equal numbers in the sorted `queries`."""
    return np.arange(1, len(queries) + 1) - queries.searchsorted(queries)
