"""A ranker's blends are fitted on validation rows, each set among some of the items that it had to beat."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from transnets.corpus.reviews import NO_TIME, Split
from transnets.kernels.threads import in_parallel, in_parts
from transnets.ranking.blend import Blend
from transnets.ranking.items import columns, sparse
from transnets.ranking.lists import Limits, best
from transnets.ranking.network import Network
from transnets.ranking.ranker import Ranker
from transnets.ranking.timeline import LENGTH, LIKED, Histories, Timeline, liking
from transnets.ranking.words import Words

BLEND_ROWS, NEWCOMERS = 24_000, 4096  # at most, for the blend and for the welcome
# A row's rivals are the sieve's first HEAD, every STRIDE-th from there to DEPTH, and TAIL of the rest.
HEAD, STRIDE, DEPTH, TAIL = 64, 14, 512, 16
RIVALS = HEAD + (DEPTH - HEAD) // STRIDE + TAIL
DISLIKED, DEEP = 0.5, 0.3  # the worth of a row that was not liked, and of one whose item is not in the head
VISIT_EVERY, COLD_EVERY = 10, 6  # rows, one is asked again as a visitor would, and one about new items
COLD_SHARE, COLD_REVIEWS, COLD_WORTH = 0.75, 5, 0.3


class Lists(NamedTuple):
    """What `Blend.fitted` takes."""

    features: np.ndarray
    offsets: np.ndarray
    worth: np.ndarray


# For some rows, given what came before.
type Maker = Callable[[np.ndarray, Histories, np.random.Generator], Lists]
type Change = Callable[[Histories, np.random.Generator], Histories]


def fit_ranker(timeline: Timeline, words: Words, network: Network, seed: int = 0) -> Ranker:
    ranker, random = Ranker.of(timeline, words, network), np.random.default_rng(seed)
    rows = timeline.held_out(Split.VALIDATION, BLEND_ROWS)
    rows = rows[ranker.known[timeline.reviews.item[rows]]]
    parts = in_parts(rows, ranker.batch_size)
    first = np.array([item < 0 for part in parts for item in timeline.before(part).item[:, 0]], bool)

    def visit(asked: Histories, random: np.random.Generator) -> Histories:
        """The last few items, and nothing else."""
        return asked.bare().keeping(np.arange(LENGTH) < random.geometric(0.4, (len(asked), 1)))

    def forget(asked: Histories, _: np.random.Generator) -> Histories:
        return asked.keeping(np.zeros(asked.item.shape, bool))

    def listed(make: Maker, rows: np.ndarray, change: Change = lambda asked, _: asked) -> list[Lists]:
        def lists(part: tuple[np.ndarray, np.random.Generator]) -> Lists:
            return make(part[0], change(timeline.before(part[0]), part[1]), part[1])

        parts = in_parts(rows, ranker.batch_size)
        return [*in_parallel(lists, [*zip(parts, random.spawn(len(parts)), strict=True)])]

    later, sieved = rows[~first], partial(_sieved, ranker, ranker.blend)
    lists = listed(sieved, later) + listed(sieved, later[::VISIT_EVERY], visit)
    if cold := _cold(ranker, later[::COLD_EVERY], random):
        lists += listed(cold, later[::COLD_EVERY])
    blend = _fitted(ranker.blend, lists, random)

    # Users' first rows show best what a newcomer wants. If they are few, any rows stand in for them.
    rows = rows[first] if first.sum() >= NEWCOMERS / 8 else rows
    lists = listed(partial(_sieved, ranker, ranker.welcome), rows[:: 1 + len(rows) // NEWCOMERS], forget)
    return replace(ranker, blend=blend, welcome=_fitted(ranker.welcome, lists, random))


def _fitted(blend: Blend, parts: Iterable[Lists], random: np.random.Generator) -> Blend:
    arrays = [np.concatenate(each) for each in zip(*parts, strict=True)]
    return blend.fitted(*Lists(*arrays), random) if arrays else blend


def _sieved(
    ranker: Ranker, blend: Blend, rows: np.ndarray, asked: Histories, random: np.random.Generator
) -> Lists:
    """Each row's item, and then a stratified sample of all the others."""
    reviews, queries, items = ranker.timeline.reviews, ranker.queries(asked), len(ranker.known)
    sieved = Limits(np.flatnonzero(~ranker.known), asked.had).apply(ranker.sieve(queries, blend.sieve))
    top, target = best(sieved, DEPTH), reviews.item[rows][:, None]
    taken = np.append(np.arange(HEAD), np.arange(HEAD + random.integers(STRIDE), DEPTH, STRIDE))
    listed = np.hstack([target, top.items[:, taken], random.integers(items, size=(len(rows), TAIL))])

    scores = np.take_along_axis(sieved, listed, axis=1)
    stratum = (scores >= top.scores[:, -1:]) * 1 + (scores >= top.scores[:, HEAD - 1, None])
    sizes = np.log([max(1, items / TAIL), STRIDE, 1], dtype=np.float32)
    void = (listed < 0) | (listed == target) | (scores == -np.inf)
    void[:, -TAIL:] |= stratum[:, -TAIL:] > 0
    void[:, 0] = False
    disliked = liking(reviews.rating[rows], ranker.scale) < LIKED
    worth = np.where(disliked, DISLIKED, 1) * np.where(stratum[:, 0] < 2, DEEP, 1)
    features = ranker.features(queries, listed.clip(min=0).astype(np.int32))
    return Lists(
        features.astype(np.float16), np.where(void, -np.inf, sizes[stratum]), worth.astype(np.float32)
    )


def _cold(ranker: Ranker, rows: np.ndarray, random: np.random.Generator) -> Maker | None:
    """Makes lists of random rivals, in which most items give way to a twin that has come after training.

    A twin has only the item's catalogue entry, or that and a few of its reviews. Without them the blend would
    know nothing of new items, which validation rows seldom hold.
    """
    if not len(rows) or not ranker.lexicon.basis.any():
        return None
    timeline, reviews, count = ranker.timeline, ranker.timeline.reviews, len(ranker.known)
    pool = random.permutation(np.flatnonzero(ranker.known))[: max(len(rows), DEPTH)]
    originals = np.union1d(pool, reviews.item[rows])
    entries = sparse(ranker.items.take(originals), "listed")
    numbers = count + np.arange(len(originals))
    twinned = ranker.reworded(numbers, ranker.items.take(numbers) | columns(listed=entries))

    reviewed = originals[(entries.weights[:, 0] == 0) | (random.random(len(originals)) < 0.5)]
    told = random.permutation(timeline.training[np.isin(reviews.item[timeline.training], reviewed)])
    told = told[reviews.item[told].argsort(kind="stable")]
    turn = np.arange(len(told)) - reviews.item[told].searchsorted(reviews.item[told])
    told = told[turn < random.integers(1, COLD_REVIEWS + 1, count)[reviews.item[told]]]
    twins = count + originals.searchsorted(reviews.item[told])
    now = np.full(len(told), NO_TIME)
    twinned = twinned.add(reviews.user[told], twins, reviews.rating[told], now, reviews.texts.take(told))
    twinned = twinned.reworded(numbers, twinned.items.take(numbers), apart=originals)

    def lists(part: np.ndarray, asked: Histories, random: np.random.Generator) -> Lists:
        target = reviews.item[part][:, None]
        listed = np.hstack([target, random.choice(pool, (len(part), RIVALS))])
        void = (listed == target) | [np.isin(line, had) for line, had in zip(listed, asked.had, strict=True)]
        void[:, 0] = False
        listed = np.where(
            random.random(listed.shape) < COLD_SHARE, count + originals.searchsorted(listed), listed
        )
        features = twinned.features(ranker.queries(asked), listed.astype(np.int32)).astype(np.float16)
        return Lists(
            features, np.where(void, -np.inf, np.float32(0)), np.full(len(part), COLD_WORTH, np.float32)
        )

    return lists
