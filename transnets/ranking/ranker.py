"""The ranker. A scan of all items makes a shortlist, and the blend scores it from every feature."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import logsumexp

from transnets.corpus.reviews import NO_TIME, Reviews, Texts, or_now
from transnets.kernels.threads import slices
from transnets.ranking import signals
from transnets.ranking.blend import COLUMNS, NEIGHBOURS, TERMS, Blend, weights
from transnets.ranking.items import (
    LEVEL,
    USUAL_LIKING,
    Items,
    Table,
    Tally,
    codes,
    columns,
    counted,
    indexed,
    learnt,
    recent,
    sparse,
    standing,
    tallies,
    trained_table,
    trends,
)
from transnets.ranking.lists import Limits, Lister, Top, best, stacked
from transnets.ranking.network import Design, Network, gap_steps
from transnets.ranking.signals import Profiles
from transnets.ranking.timeline import LENGTH, Histories, Timeline, liking
from transnets.ranking.words import Lexicon, Words, mixed
from transnets.stored import Reader, Writer

SHORTLIST = 256
LEAST_REASON = np.log(2)  # a reason makes its item at least twice as likely
AGES = np.arange(LENGTH)
# The views of a history: its latest event, its recent ones, all of them, and those that were liked.
VIEWS = np.stack([AGES == 0, 0.7**AGES, (1 + AGES) ** -0.3, (1 + AGES) ** -0.3], axis=1, dtype=np.float32)

# Where the blend's training starts, and what it stays if there are too few validation rows.
DEFAULT = weights(
    network=[0.6],
    near=[0, 2, 1, 0],
    listed=[0, 3, 0, 0],
    said=[0, 2, 0, 0],
    item=[0.1, 0, 1, 0, 0.1],
    trends=[0.1, 0, 0.1, 0],
)
POPULAR = weights(item=[0.6, 0, 1, 0, 0.4])
SIMILAR = weights(
    vector=[1, 0, 0, 0], topics=[1, 0, 0, 0], near=[0.3, 0, 0, 0], listed=[1, 0, 0, 0], said=[1, 0, 0, 0]
)
WISHED = weights(topics=[1, 0, 0, 0], listed=[1, 0, 0, 0], said=[1, 0, 0, 0], item=[0.01, 0, 0.1, 0, 0])


class Queries(NamedTuple):
    """Histories, as the features need them."""

    state: np.ndarray  # [queries, width]
    means: dict[str, np.ndarray]  # [queries, views, width]
    profiles: dict[str, Profiles]
    period: np.ndarray
    user: np.ndarray  # the blend's features of that name


class Reasons(NamedTuple):
    """[items, count], the weightiest first, padded with -1, -1 and 0."""

    rows: np.ndarray  # -1 for an event of an ad-hoc history
    items: np.ndarray
    weights: np.ndarray  # what the event adds to the item's log-probability


@dataclass(frozen=True)
class Ranker(Lister):
    timeline: Timeline
    lexicon: Lexicon
    network: Network  # without its ids, which are in the items' vectors
    items: Items
    trends: Table
    blend: Blend
    welcome: Blend  # for an empty history
    scale: tuple[float, float]
    today: bool = False  # whether users ask now, and not soon after their latest row as a held-out row does

    @classmethod
    def of(cls, timeline: Timeline, words: Words, network: Network) -> Self:
        """All that comes from the training rows. `fitting.fit_ranker` goes on to fit the blends."""
        state = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        with_id = state["ids"].any(axis=1)  # the timeline may have rows that the network was not trained on
        vectors = state.pop("ids") + words.topics @ state["topics"]
        table = trained_table(timeline, words, vectors)
        index = indexed(table, len(words.lexicon.basis))
        table = Items.of(table, index | {"learnt": with_id}).borrowing(vectors, table, with_id)
        items = Items.of(table, index | codes(table, "vector"))
        network, periods = _network(network.design, state), trends(timeline, len(items))
        blends = Blend.of(DEFAULT), Blend.of(POPULAR)
        return cls(timeline, words.lexicon, network, items, periods, *blends, timeline.scale)

    def save(self, files: Writer, folder: str) -> None:
        """As it was fitted, without what has been added since."""
        groups = {
            "timeline": {"order": self.timeline.order, "starts": self.timeline.starts},
            "lexicon": vars(self.lexicon),
            "network": {name: part.detach().numpy() for name, part in self.network.named_parameters()},
            "table": self.items.table,
            "index": self.items.index,
            "trends": self.trends,
            "blend": vars(self.blend),
            "welcome": vars(self.welcome),
        }
        for group, arrays in groups.items():
            for name, array in arrays.items():
                files.array(f"{folder}/{group}/{name}.npy", np.ascontiguousarray(array))
        names = {group: list(arrays) for group, arrays in groups.items()}
        record = {"design": asdict(self.network.design), "scale": self.scale, "arrays": names}
        files.bytes(f"{folder}/ranker.json", json.dumps(record, indent=2).encode())

    @classmethod
    def load(cls, files: Reader, folder: str, reviews: Reviews) -> Self:
        """The arrays are mapped, not copied. `reviews` are those that it was fitted on."""
        record = files.json(f"{folder}/ranker.json")
        groups = {
            group: {name: files.array(f"{folder}/{group}/{name}.npy") for name in names}
            for group, names in record["arrays"].items()
        }
        return cls(
            Timeline(reviews, **groups["timeline"]),
            Lexicon(**groups["lexicon"]),
            _network(Design(**record["design"]), groups["network"]),
            Items.of(groups["table"], groups["index"]),
            groups["trends"],
            Blend(**groups["blend"]),
            Blend(**groups["welcome"]),
            tuple(record["scale"]),
        )

    def lend(self, network: Network) -> None:
        """Copy the weights into a network of the same design, which may have more items."""
        ids, old = network.ids.clone(), np.flatnonzero(self.items.index["learnt"])
        ids[old] = torch.from_numpy(self._ids(self.items.table)[old])
        network.load_state_dict(self.network.state_dict() | {"ids": ids})

    @cached_property
    def known(self) -> np.ndarray:  # type: ignore[override]
        return self.items.whole(self.items.index["known"], self.items.changed_index.get("known"))

    def scores(self, asked: Histories) -> np.ndarray:
        """The blend's score of every item, with no shortlist. This is slow, and `top` does without it."""
        every = np.arange(len(self.known), dtype=np.int32)[None]
        return np.concatenate([self._scores(asked[line : line + 1], every) for line in range(len(asked))])

    def similar(
        self,
        items: Sequence[int] | np.ndarray,
        k: int,
        candidates: np.ndarray | None = None,
        exclude: Sequence[np.ndarray] | None = None,
        allowed: np.ndarray | None = None,
    ) -> Top:
        """For each item, the others that are most like it, in their words and in who chooses them."""
        items = np.asarray(items, np.int64)
        limits = self._limits(list(items[:, None]), candidates, exclude, allowed)
        return self._like(self.items.take(items), SIMILAR, k, limits)

    def search(
        self,
        wishes: Texts,
        k: int,
        candidates: np.ndarray | None = None,
        exclude: Sequence[np.ndarray] | None = None,
        allowed: np.ndarray | None = None,
    ) -> Top:
        """For each text, the items whose entries and reviews match it best, if any has its words."""
        each = np.arange(len(wishes))
        table = self.items.take(np.full(len(each), len(self.items)))
        table |= columns(
            listed=self.lexicon.listed(wishes), said=self.lexicon.said(wishes, each, each, len(each))
        )
        table["topics"] = self.lexicon.topics(sparse(table, "listed"), sparse(table, "said"))
        top = self._like(table, WISHED, k, self._limits([each[:0]] * len(each), candidates, exclude, allowed))
        unmatched = ~table["topics"].any(axis=1)
        for index in filter(None, (self.items.index, self.items.changed_index)):
            for name in TERMS:
                keys, given = sparse(table, name)
                unmatched &= ~(index[f"{name}.weights"][keys, :1] * given[..., None]).any(axis=(1, 2))
        top.items[unmatched], top.scores[unmatched] = -1, -np.inf
        return top

    def reasons(self, asked: Histories, items: Sequence[int] | np.ndarray, count: int) -> Reasons:
        """For one history and each of `items`: the events that do most to make that item likely.

        An event's weight is the mean of what it adds to all the others, and of what it does alone. Only
        its part of the likenesses and of the network's state is taken out: all else about the user stays.
        """
        top, known = self.top(asked, SHORTLIST // 2).items[0], np.flatnonzero(self.known)
        stride = 1 + len(known) // SHORTLIST  # a sample stands for the items below the top
        listed = [
            np.asarray(items),
            np.setdiff1d(top[top >= 0], items),
            np.setdiff1d(known[::stride], [*top, *items]),
        ]
        each = AGES[asked.item[0] >= 0, None] == AGES
        kept = np.vstack([AGES >= 0, AGES < 0, ~each, each])
        queries = self.queries(asked[np.zeros(len(kept), int)], kept)
        candidates = np.tile(np.concatenate(listed).astype(np.int32), (len(kept), 1))
        scores = self.blend(self.features(queries, candidates))
        sizes = np.repeat([1, 1, stride], [len(part) for part in listed])
        chances = (scores - logsumexp(scores, axis=1, b=sizes, keepdims=True))[:, : len(items)]
        without, alone = np.split(chances[2:], 2)
        lifts = (chances[0] - without + alone - chances[1]).T / 2
        events, lifts = best(np.where(lifts >= LEAST_REASON, lifts, -np.inf), count)
        rows, causes = (np.where(events < 0, -1, values[0, events]) for values in (asked.row, asked.item))
        return Reasons(rows, causes, lifts.clip(min=0))

    def user_vectors(self, asked: Histories) -> np.ndarray:
        """Their inner products with `item_vectors` are the part of the sieve that needs no sparse feature."""
        parts = (
            self._probe(self.queries(asked[part]), self.blend.sieve, "vector")[:, 1]
            for part in slices(len(asked), self.batch_size)
        )
        vectors = np.concatenate([np.zeros((0, self.network.design.width), np.float32), *parts])
        return np.pad(vectors, ((0, 0), (0, 1)), constant_values=1)

    def item_vectors(self) -> np.ndarray:
        """[items, width + 1]. The last column is what the item scores today whoever asks."""
        items, sieve = self.items, self.blend.sieve[1]
        vectors, sums = (
            items.whole(items.table[name].T, items.changed_table[name].T).T for name in ("vector", "tallies")
        )
        now = self._trends(np.array([-1]), np.arange(len(items))[None], sums[None])[0]
        return np.column_stack(
            [vectors, standing(sums) @ sieve[COLUMNS["item"]] + now @ sieve[COLUMNS["trends"]]]
        )

    def add(
        self, user: np.ndarray, item: np.ndarray, rating: np.ndarray, time: np.ndarray, texts: Texts
    ) -> Self:
        """A ranker that also knows these rows, in their users' histories and their items' words and counts.

        A row takes the place of any fitted row of its pair. One with no time is recent. No weight is trained.
        """
        arrays = (
            user.astype(np.int32),
            item.astype(np.int32),
            rating.astype(np.float32),
            time.astype(np.int64),
        )
        rows, old = Reviews(*arrays, np.zeros(len(item), np.uint8), texts, 0, 0), self.timeline.reviews
        distinct, owner = np.unique(item, return_inverse=True)
        table, (again, replaced) = self.items.take(distinct), self.timeline.repeated(user, item)
        starts = recent(old.time[self.timeline.order])
        parts = counted(rows.rating, or_now(rows.time), self.scale, starts)
        parts[Tally.ADDED] = parts[Tally.LATELY] | ~learnt(table)[owner]
        written = rows.worded.copy()
        parts[Tally.ADDED][again], written[again] = False, written[again] & ~old.worded[replaced]
        table["tallies"] += tallies(owner, len(distinct), parts)
        table["tallies"] -= tallies(
            owner[again], len(distinct), counted(old.rating[replaced], old.time[replaced], self.scale, starts)
        )
        told = self._told(distinct, table, texts, np.flatnonzero(written), owner[written])
        return replace(told, timeline=self.timeline.including(rows))

    def describe(self, items: np.ndarray, entries: Texts) -> Self:
        """A ranker in which these are the items' catalogue entries. Of an item's entries the last counts.

        A blend that was fitted with no catalogue has learnt no weight for entries. There, an entry counts as
        one review of a new item, and not at all for a trained one.
        """
        distinct, last = np.unique(np.asarray(items, np.int64)[::-1], return_index=True)
        table, rows = self.items.take(distinct), len(items) - 1 - last
        if self.items.table["listed.weights"][:, 0].any():
            return self.reworded(distinct, table | columns(listed=self.lexicon.listed(entries.take(rows))))
        new = ~learnt(table)
        return self._told(
            distinct[new], self.items.take(distinct[new]), entries, rows[new], np.arange(new.sum())
        )

    def _told(
        self, items: np.ndarray, table: Table, texts: Texts, rows: np.ndarray, owner: np.ndarray
    ) -> Self:
        """As `reworded`, where text `rows[i]` is one more review of `items[owner[i]]`."""
        table["tallies"][:, Tally.TEXTS] += (new := np.bincount(owner, minlength=len(items)))
        said, shares = (
            self.lexicon.said(texts, rows, owner, len(items)),
            new / table["tallies"][:, Tally.TEXTS].clip(1),
        )
        said = mixed(sparse(table, "said"), said, shares, len(self.lexicon.basis))
        return self.reworded(items, table | columns(said=said))

    def reworded(self, items: np.ndarray, table: Table, apart: np.ndarray | None = None) -> Self:
        """With `table` as the rows of `items`, and with topics and vectors that follow its terms."""
        if not len(items):
            return self
        topics = self.lexicon.topics(sparse(table, "listed"), sparse(table, "said"))
        vectors = self._ids(table) + topics @ self.network.topics.detach().numpy()
        table = self.items.borrowing(vectors, table | {"topics": topics}, learnt(table), apart)
        return replace(self, items=self.items.including(items, table, len(self.lexicon.basis)))

    def _ids(self, table: Table) -> np.ndarray:
        ids = table["vector"] * table["length"] - table["topics"] @ self.network.topics.detach().numpy()
        return ids * learnt(table)[:, None]

    def _top(self, asked: Histories, k: int, limits: Limits) -> Top:
        top, empty = best(np.zeros((len(asked), 0)), k), asked.item[:, 0] < 0
        for blend, lines in ((self.blend, np.flatnonzero(~empty)), (self.welcome, np.flatnonzero(empty))):
            if len(lines):
                top.items[lines], top.scores[lines] = self._best(
                    self.queries(asked[lines]), blend, k, limits[lines]
                )
        return top

    def _scores(self, asked: Histories, candidates: np.ndarray) -> np.ndarray:
        features, empty = self.features(self.queries(asked), candidates), asked.item[:, 0] < 0
        scores = self.blend(features)
        scores[empty] = self.welcome(features[empty])
        return scores

    def _like(self, table: Table, linear: np.ndarray, k: int, limits: Limits) -> Top:
        """Each row of `table` is asked about as a history of that one item."""
        tops, each = [], np.arange(len(table["vector"]), dtype=np.int32)[:, None]
        for part in slices(len(each), self.batch_size):
            count = len(places := each[part])
            means, profiles = self._sums(table, places, np.ones((count, 1, signals.VIEWS), np.float32))
            user = np.zeros((count, len(DEFAULT[COLUMNS["user"]])), np.float32)
            queries = Queries(0 * means["vector"][:, 0], means, profiles, np.full(count, -1), user)
            tops.append(self._best(queries, Blend.of(linear), k, limits[part]))
        return stacked(tops, k)

    def _best(self, queries: Queries, blend: Blend, k: int, limits: Limits) -> Top:
        sieved = limits.apply(self.sieve(queries, blend.sieve))
        cut = max(0, sieved.shape[1] - max(SHORTLIST, 4 * k, len(self.known) // 1000))
        shortlist = np.sort(sieved.argpartition(cut, axis=1)[:, cut:].astype(np.int32), axis=1)
        scores = blend(self.features(queries, shortlist))
        scores[np.take_along_axis(sieved, shortlist, axis=1) == -np.inf] = -np.inf
        return best(scores, k, shortlist)

    def queries(self, asked: Histories, kept: np.ndarray | None = None) -> Queries:
        """Events that are not `kept` [queries, LENGTH] drop out, and the others weigh as before."""
        table, places = self.items.locate(asked.item)
        heard = asked if kept is None else asked.keeping(kept)
        own, rows = (table, places) if kept is None else self.items.locate(heard.item)
        state = self.network.states(
            heard,
            lambda ages: own["vector"][rows[:, ages]] * own["length"][rows[:, ages]],
            self.lexicon,
            self.scale,
        )
        present, liked = asked.item >= 0, np.nan_to_num(liking(asked.rating, self.scale), nan=USUAL_LIKING)
        views = VIEWS * present[..., None]
        views[..., -1] *= liked**4
        views /= views.sum(axis=1, keepdims=True) + 1e-6
        views *= True if kept is None else kept[..., None]

        edges, time = self.trends["edges"], asked.time[:, 0]
        period = np.where(time == NO_TIME, len(edges), edges.searchsorted(time, "right"))
        gap = gap_steps(time, asked.time[:, 1]).clip(min=1)
        user = np.log1p(present.sum(axis=1)), time != NO_TIME, np.log1p(len(edges) - period), gap, liked[:, 0]
        period = np.full_like(period, len(edges)) if self.today else period
        return Queries(
            state, *self._sums(table, places, views), period, np.stack(user, axis=1, dtype=np.float32)
        )

    def _sums(self, table: Table, places: np.ndarray, views: np.ndarray) -> tuple[Table, dict[str, Profiles]]:
        sizes = dict.fromkeys(NEIGHBOURS, len(self.items)) | dict.fromkeys(TERMS, len(self.lexicon.basis))
        means = {name: signals.means(table[name], places, views) for name in ("vector", "topics")}
        return means, {
            name: signals.profiles(*sparse(table, name), places, views, size) for name, size in sizes.items()
        }

    def _probe(self, queries: Queries, sieve: np.ndarray, name: str) -> np.ndarray:
        """[queries, kinds, width]: one vector for all the sieve's products with the items' `name`."""
        probe = sieve[:, COLUMNS[name]] @ queries.means[name]
        return probe + sieve[:, COLUMNS["network"]] * queries.state[:, None] if name == "vector" else probe

    def sieve(self, queries: Queries, sieve: np.ndarray) -> np.ndarray:
        """[queries, items]: nearly the features' products with `sieve`."""

        def scanned(index: Table) -> np.ndarray:
            kinds, scores = index["learnt"], np.zeros((len(queries.state), len(index["learnt"])), np.float32)
            signals.add_standing(
                scores, index["standing"], np.ascontiguousarray(sieve[:, COLUMNS["item"]]), kinds
            )
            for name in ("vector", "topics"):
                if (probe := self._probe(queries, sieve, name)).any():
                    coded = index[f"{name}.codes"], index[f"{name}.scales"]
                    signals.add_products(scores, *signals.quantised(probe), *coded, kinds)
            for name in TERMS:
                weights = np.ascontiguousarray(sieve[:, COLUMNS[name]])
                signals.add_terms(scores, queries.profiles[name], weights, sparse(index, name), kinds)
            return scores

        items, changed = self.items, None
        if len(items.changed):
            fresh = _freshness(items.changed_table["tallies"]) * ~items.changed_index["learnt"]
            changed = scanned(items.changed_index) + fresh * sieve[0, COLUMNS["trends"]].sum()
        scores = items.whole(scanned(items.index), changed)
        signals.add_trends(scores, self.trends["levels"], queries.period, sieve[1, COLUMNS["trends"]] * LEVEL)
        for name in NEIGHBOURS:
            signals.add_neighbours(scores, queries.profiles[name], sieve[1, COLUMNS[name]])
        return scores

    def features(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        """[queries, candidates, FEATURES]."""
        table, places = self.items.locate(candidates)
        sums = table["tallies"][places]
        features = np.empty((*candidates.shape, len(DEFAULT)), np.float32)
        parts = {
            "network": signals.dots(queries.state[:, None], table["vector"], places),
            "item": standing(sums),
            "trends": self._trends(queries.period, candidates, sums),
            "user": queries.user[:, None],
        }
        for name, means in queries.means.items():
            parts[name] = signals.dots(means, table[name], places)
        for name in NEIGHBOURS:
            parts[name] = np.sqrt(signals.entries_at(queries.profiles[name], candidates, len(self.items)))
        for name in TERMS:
            parts[name] = signals.overlaps(
                queries.profiles[name], *sparse(table, name), places, len(self.lexicon.basis)
            )
        for name, values in parts.items():
            features[..., COLUMNS[name]] = values
        return features

    def _trends(self, period: np.ndarray, candidates: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Recent rows that came after training count in every period."""
        trained = self.items.trained
        levels = self.trends["levels"][period[:, None], :, candidates.clip(max=trained - 1)] * LEVEL
        if not len(self.items.changed):
            return levels
        return np.maximum(levels * (candidates < trained)[..., None], _freshness(sums)[..., None])


def _freshness(sums: np.ndarray) -> np.ndarray:
    return np.log1p(np.minimum(sums[..., Tally.ADDED], sums[..., Tally.LATELY]))


def _network(design: Design, arrays: dict[str, np.ndarray]) -> Network:
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    return Network.of(design, tensors | {"ids": torch.zeros(0, design.width)})
