"""The loops behind the ranker's features: co-occurrence, sparse overlaps and a scan of all items."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from transnets.corpus.histories import group_by
from transnets.kernels.threads import in_threads
from transnets.ranking.words import Sparse, keep_heaviest

VIEWS = 4  # weightings of a history's events
# The scan follows a query's heaviest terms to the items where they weigh most.
POSTINGS, QUERY_TERMS = 128, 32
SHRINKAGE = 3  # added to both items' counts in a cosine


class Profiles(NamedTuple):
    """For each query, sums of its events' sparse rows: query q has the entries `starts[q]:starts[q + 1]`."""

    starts: np.ndarray
    keys: np.ndarray
    sums: np.ndarray  # [entries, VIEWS]


def neighbours(
    user: np.ndarray, item: np.ndarray, items: int, windows: Sequence[tuple[np.ndarray, float, int]]
) -> list[Sparse]:
    """For each window and item, those most often at its offsets in a user's rows, given in order."""
    starts, places = group_by(item, np.arange(len(item), dtype=np.int32), items)
    scales = np.float32((np.diff(starts) + SHRINKAGE) ** -0.5)

    def within(window: tuple[np.ndarray, float, int]) -> Sparse:
        offsets, decay, width = window
        weights = np.float32(np.abs(offsets) ** -decay)
        return Sparse(*_neighbours(user, item, places, starts, offsets, weights, scales, width))

    return [*in_threads(within, windows)]


@numba.njit(cache=True, nogil=True)
def _neighbours(
    user: np.ndarray,
    item: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    keys, cosines = np.zeros((len(scales), width), np.int32), np.zeros((len(scales), width), np.float32)
    sums, found, values = np.zeros_like(scales), np.empty(len(scales), np.int32), np.empty_like(scales)
    for own in range(len(scales)):
        size = 0
        for place in places[starts[own] : starts[own + 1]]:
            for step, offset in enumerate(offsets):
                if 0 <= place + offset < len(user) and user[place + offset] == user[place]:
                    other = item[place + offset]
                    if not sums[other]:
                        found[size] = other
                        size += 1
                    sums[other] += weights[step]
        for entry in range(size):
            values[entry], sums[found[entry]] = sums[found[entry]] * scales[found[entry]] * scales[own], 0
        keep_heaviest(found[:size], values[:size], keys[own], cosines[own])
    return keys, cosines


@numba.njit(cache=True, nogil=True)
def postings(keys: np.ndarray, weights: np.ndarray, tokens: int) -> tuple[np.ndarray, np.ndarray]:
    """Items' terms turned round: for each token, the POSTINGS items in which it weighs most."""
    width = min(POSTINGS, len(keys)) if weights.any() else 0
    items, heaviest = np.zeros((tokens, width), np.int32), np.zeros((tokens, width), np.float32)
    owner = np.zeros(1, np.int32)
    for item in range(len(keys)):
        owner[0] = item
        for entry, token in enumerate(keys[item]):
            if weights[item, entry] > 0 and weights[item, entry] > heaviest[token, -1]:
                keep_heaviest(owner, weights[item, entry : entry + 1], items[token], heaviest[token])
    return items, heaviest


@numba.njit(cache=True, nogil=True, fastmath=True)
def profiles(
    keys: np.ndarray, weights: np.ndarray, places: np.ndarray, views: np.ndarray, size: int
) -> Profiles:
    """`places` [queries, events] are rows or -1, and `views` [queries, events, VIEWS] their weights."""
    room = (places >= 0).sum() * keys.shape[1]
    found, sums = np.empty(room, np.int32), np.empty((room, VIEWS), np.float32)
    starts, entries, count = np.zeros(len(places) + 1, np.int64), np.zeros(size, np.uint16), 0
    for query in range(len(places)):
        first = count
        for event, row in enumerate(places[query]):
            for column in range(keys.shape[1] if row >= 0 else 0):
                key, weight = keys[row, column], weights[row, column]
                if not weight:
                    break
                if not entries[key]:
                    found[count], entries[key] = key, count - first + 1
                    for view in range(VIEWS):
                        sums[count, view] = 0
                    count += 1
                entry = first + entries[key] - 1
                for view in range(VIEWS):
                    sums[entry, view] += weight * views[query, event, view]
        for key in found[first:count]:
            entries[key] = 0
        starts[query + 1] = count
    return Profiles(starts, found[:count], sums[:count])


@numba.njit(cache=True, nogil=True, fastmath=True)
def overlaps(
    asked: Profiles, keys: np.ndarray, weights: np.ndarray, places: np.ndarray, size: int
) -> np.ndarray:
    """[queries, candidates, VIEWS]: each profile's inner products with the sparse rows at `places`."""
    products, entries = np.zeros((*places.shape, VIEWS), np.float32), np.zeros(size, np.uint16)
    for query in range(len(places)):
        first, last = asked.starts[query], asked.starts[query + 1]
        if first == last:
            continue
        sums = np.zeros((last - first + 1, VIEWS), np.float32)  # the first is for keys that the profile lacks
        for entry in range(first, last):
            entries[asked.keys[entry]] = entry - first + 1
            for view in range(VIEWS):
                sums[entry - first + 1, view] = asked.sums[entry, view]
        for candidate, row in enumerate(places[query]):
            a = b = c = d = np.float32(0)  # one for each view, in registers
            for column in range(keys.shape[1]):
                entry, weight = entries[np.uint32(keys[row, column])], weights[row, column]
                if not weight:
                    break
                a, b = a + weight * sums[entry, 0], b + weight * sums[entry, 1]
                c, d = c + weight * sums[entry, 2], d + weight * sums[entry, 3]
            for view, product in enumerate((a, b, c, d)):
                products[query, candidate, view] = product
        for key in asked.keys[first:last]:
            entries[key] = 0
    return products


def entries_at(asked: Profiles, keys: np.ndarray, size: int) -> np.ndarray:
    """[queries, candidates, VIEWS]: each profile's sums for its line of `keys`."""
    places = np.arange(keys.size, dtype=np.int32).reshape(keys.shape)
    return overlaps(asked, keys.reshape(-1, 1), np.ones((keys.size, 1), np.float32), places, size)


@numba.njit(cache=True, nogil=True, fastmath=True)
def means(table: np.ndarray, places: np.ndarray, views: np.ndarray) -> np.ndarray:
    """[queries, VIEWS, width]: as `profiles`, for dense rows."""
    sums = np.zeros((len(places), VIEWS, table.shape[1]), np.float32)
    for query in range(len(places)):
        for event, row in enumerate(places[query]):
            for view in range(VIEWS if row >= 0 else 0):
                weight, total, values = views[query, event, view], sums[query, view], table[row]
                for column in range(len(total)):
                    total[column] += weight * values[column]
    return sums


@numba.njit(cache=True, nogil=True, fastmath=True)
def dots(asked: np.ndarray, table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[queries, candidates, vectors]: `asked` [queries, vectors, width] times rows of `table`."""
    products = np.empty((*places.shape, asked.shape[1]), np.float32)
    for query in range(len(places)):
        for candidate, row in enumerate(places[query]):
            for vector in range(asked.shape[1]):
                total = np.float32(0)
                for column in range(table.shape[1]):
                    total += asked[query, vector, column] * table[row, column]
                products[query, candidate, vector] = total
    return products


def quantised(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 codes, and each row's scale."""
    scales = np.maximum(np.abs(vectors).max(axis=-1), 1e-9) / 127
    return (vectors / scales[..., None]).round().astype(np.int8), scales


@numba.njit(cache=True, nogil=True, fastmath=True)
def add_products(
    scores: np.ndarray,
    asked: np.ndarray,
    asked_scales: np.ndarray,
    codes: np.ndarray,
    scales: np.ndarray,
    kinds: np.ndarray,
) -> None:
    """The products of `quantised` vectors, of which a query has one for each kind of item."""
    for query in range(len(asked)):
        for item in range(len(codes)):
            total, kind = np.int32(0), np.uint8(kinds[item])
            for column in range(codes.shape[1]):
                total = np.int32(total + np.int32(asked[query, kind, column]) * np.int32(codes[item, column]))
            scores[query, item] += np.float32(total) * scales[item] * asked_scales[query, kind]


@numba.njit(cache=True, nogil=True, fastmath=True)
def add_standing(scores: np.ndarray, standing: np.ndarray, weights: np.ndarray, kinds: np.ndarray) -> None:
    """`standing` is [features, items], and `weights` [2 kinds, features]."""
    for line in scores:
        for feature in range(len(standing)):
            first, second = weights[0, feature], weights[1, feature]
            for item in range(len(line)):
                line[item] += standing[feature, item] * (second if kinds[item] else first)


@numba.njit(cache=True, nogil=True, fastmath=True)
def add_trends(scores: np.ndarray, trends: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
    for query, period in enumerate(periods):
        for kind, weight in enumerate(weights):
            line, levels = scores[query], trends[period, kind]
            for item in range(len(levels)):
                line[item] += weight * np.float32(levels[item])


@numba.njit(cache=True, nogil=True, fastmath=True)
def add_neighbours(scores: np.ndarray, asked: Profiles, weights: np.ndarray) -> None:
    for query in range(len(scores)):
        for entry in range(asked.starts[query], asked.starts[query + 1]):
            total = np.float32(0)
            for view in range(VIEWS):
                total += weights[view] * np.sqrt(asked.sums[entry, view])
            scores[query, asked.keys[entry]] += total


@numba.njit(cache=True, nogil=True, fastmath=True)
def add_terms(
    scores: np.ndarray, asked: Profiles, weights: np.ndarray, holders: Sparse, kinds: np.ndarray
) -> None:
    """Most of the `overlaps` with every item, given their `postings`. `weights` is [2 kinds, VIEWS]."""
    for query in range(len(scores)):
        first, last = asked.starts[query], asked.starts[query + 1]
        totals = np.zeros((3, last - first), np.float32)  # for each kind, and then the larger
        for entry in range(last - first):
            for kind in range(2):
                for view in range(VIEWS):
                    totals[kind, entry] += weights[kind, view] * asked.sums[first + entry, view]
                totals[2, entry] = max(totals[2, entry], totals[kind, entry])
        entries, largest = np.zeros(QUERY_TERMS, np.int32), np.zeros(QUERY_TERMS, np.float32)
        keep_heaviest(np.arange(last - first, dtype=np.int32), totals[2], entries, largest)
        for entry in entries[: np.count_nonzero(largest)]:
            term = asked.keys[first + entry]
            for column, item in enumerate(holders.keys[term]):
                scores[query, item] += totals[np.uint8(kinds[item]), entry] * holders.weights[term, column]


@numba.njit(cache=True, nogil=True)
def nearest(
    terms: Sparse, holders: Sparse, usable: np.ndarray, apart: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `terms`, the `usable` items that overlap it most, but for its own one of `apart`.

    `holders` are the items' `postings`.
    """
    keys, products = np.zeros((len(apart), width), np.int32), np.zeros((len(apart), width), np.float32)
    room = terms.keys.shape[1] * holders.keys.shape[1]
    found, sums = np.empty(room, np.int32), np.empty(room, np.float32)
    entries = np.zeros(len(usable), np.uint16)
    for row in range(len(apart)):
        count = 0
        for place, term in enumerate(terms.keys[row]):
            for column, item in enumerate(holders.keys[term]):
                product = terms.weights[row, place] * holders.weights[term, column]
                if not product:
                    break
                if usable[item] and item != apart[row]:
                    if not entries[item]:
                        found[count], sums[count], entries[item] = item, 0, count + 1
                        count += 1
                    sums[entries[item] - 1] += product
        for item in found[:count]:
            entries[item] = 0
        keep_heaviest(found[:count], sums[:count], keys[row], products[row])
    return keys, products
