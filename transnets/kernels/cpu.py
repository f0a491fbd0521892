"""Convolution and maximum on a CPU, as table lookups.

Word vectors are frozen, so each distinct word of a batch is multiplied by the filters just once. A
window's score is then the sum of t table rows, and only the running maximum and its position are kept.

The same code runs in float32 and in fixed point, where words, weights and the table have 8 bits each.
"""

import threading

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from transnets.kernels.documents import Documents
from transnets.kernels.lanes import (
    add,
    add_product,
    as_floats,
    load,
    narrow,
    prefetch,
    spread,
    store,
    where_greater,
    widen,
)
from transnets.kernels.threads import use_threads

TILE = 104  # filters held in registers at once; the paper's 100 fit
SPAN = 64  # elements of a word vector held in registers at once
WORD_BLOCK = 48  # words multiplied while one tap's weights stay in the first-level cache
LOOKAHEAD = 32  # words between asking for a row of memory and reading it
LINE = 64  # elements of a cache line, in fixed point
HUGE_PAGE = 2**21  # bytes


class CpuKernel:
    def __init__(self, vectors: Tensor) -> None:
        padded = torch.nn.functional.pad(vectors, (0, -vectors.shape[1] % SPAN)).contiguous()
        self._scale = 127 / max(float(padded.abs().max()), 1e-30)
        fixed = (padded * self._scale).round()
        self._longest = max(float(fixed.norm(dim=1).max()), 1.0)
        self._floats, self._bytes = (
            padded.numpy(),
            _on_huge_pages(fixed.numel(), np.uint8).reshape(fixed.shape),
        )
        self._bytes[:] = (fixed + 128).numpy()  # the processor multiplies unsigned bytes by signed ones
        self._scratch = threading.local()

    def forward(self, documents: Documents, weight: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        tokens, lengths = documents.tokens.numpy(), documents.lengths.numpy()
        filters, window, _ = weight.shape
        vectors = self._floats if exact else self._bytes.view(np.int32)
        # For each tile and tap: a row for each element of a word, and one from which the sums start.
        shape = -(-filters // TILE), window, vectors.shape[1] + 1, _row(1)
        taps = torch.zeros(shape).numpy().view(vectors.dtype)  # torch aligns its memory
        factors, unit = np.ones((2, len(taps) * TILE), np.float32)  # to the table's units, and from them
        if exact:
            _arrange_floats(weight.numpy(), taps)
        else:
            _arrange_bytes(weight.numpy(), taps, self._scale, self._longest, factors, unit)

        slots, distinct = _distinct_words(tokens, lengths, len(vectors))
        table = self._table(window, np.float32 if exact else np.int8)
        scores = np.empty((len(lengths), filters), np.float32)
        positions = np.empty(scores.shape, np.int16)
        threads = use_threads()
        for tile, tile_taps in enumerate(taps):
            _fill_table(vectors, distinct, tile_taps, factors[tile * TILE :], table)
            # A tuple's length is part of its type, so the loop over the taps is unrolled.
            _pool(tokens, lengths, slots, table, (0,) * window, unit, tile * TILE, scores, positions, threads)
        return torch.from_numpy(scores), torch.from_numpy(positions)

    def backward(
        self, documents: Documents, positions: Tensor, upstream: Tensor, shape: torch.Size, exact: bool
    ) -> Tensor:
        vectors, scale = (self._floats, 1) if exact else (self._bytes, self._scale)
        gradient = np.empty((*shape[:2], vectors.shape[1]), np.float32)
        arrays = (tensor.numpy() for tensor in (*documents, positions, upstream.contiguous()))
        _gather_gradient(vectors, *arrays, gradient, use_threads())
        return torch.from_numpy(gradient[:, :, : shape[2]] / scale)

    def _table(self, window: int, dtype: type) -> np.ndarray:
        """Room for every word, kept between calls: fresh pages would cost as much as filling them."""
        tables = vars(self._scratch)
        if (key := f"{window} {dtype.__name__}") not in tables:
            tables[key] = _on_huge_pages((len(self._floats) + 3) * _row(window), dtype)
        return tables[key]


def _on_huge_pages(size: int, dtype: type) -> np.ndarray:
    """NumPy asks Linux for huge pages, but a large array's start lies before the first of them.

    That is where the commonest words would be, and small pages would crowd them into parts of the cache.
    """
    array: np.ndarray = np.empty(size + 2 * HUGE_PAGE // np.dtype(dtype).itemsize, dtype)
    return array[-array.ctypes.data % HUGE_PAGE // array.itemsize :][:size]


@njit(cache=True, nogil=True)
def _row(window: int) -> int:
    """The elements that a tile of so many taps takes, in whole cache lines."""
    return -(-window * TILE // LINE) * LINE


@njit(cache=True, nogil=True)
def _arrange_floats(weight: np.ndarray, taps: np.ndarray) -> None:
    for f, tap, element in np.ndindex(weight.shape):
        taps[f // TILE, tap, element, f % TILE] = weight[f, tap, element]


@njit(cache=True, nogil=True, error_model="numpy")
def _arrange_bytes(
    weight: np.ndarray,
    taps: np.ndarray,
    word_scale: float,
    longest: float,
    factors: np.ndarray,
    unit: np.ndarray,
) -> None:
    """As `_arrange_floats`, in fixed point, with four neighbouring elements in an int32."""
    filters, window, dimensions = weight.shape
    singly = taps.view(np.int8)
    for f in range(filters):
        scale = 127 / (np.float64(np.abs(weight[f]).max()) + 1e-30)
        most_squares = 1
        for tap in range(window):
            total = squares = 0
            for element in range(dimensions):
                value = int(np.rint(weight[f, tap, element] * scale))
                singly[f // TILE, tap, element // 4, 4 * (f % TILE) + element % 4] = value
                total, squares = total + value, squares + value * value
            taps[f // TILE, tap, -1, f % TILE] = -128 * total  # undoes the words' offset
            most_squares = max(most_squares, squares)
        factors[f] = 127 / (longest * np.sqrt(most_squares))  # by Cauchy-Schwarz, any product then fits
        unit[f] = 1 / (factors[f] * scale * word_scale)


@njit(cache=True, nogil=True)
def _distinct_words(
    tokens: np.ndarray, lengths: np.ndarray, vocabulary: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's row in the table, and each row's token. Row 0 is the zero vector."""
    slots = np.zeros(vocabulary, np.uint16)
    slots[0] = 1
    for document in range(len(lengths)):
        for token in tokens[document, : lengths[document]]:
            slots[token] = 1
    distinct = np.zeros(vocabulary + 3, np.uint16)
    count = 0
    for token in range(vocabulary):
        present = slots[token]
        slots[token], distinct[count] = count, token
        count += present
    return slots, distinct[: count + -count % 3]


@njit(cache=True, nogil=True, parallel=True)
def _fill_table(
    vectors: np.ndarray, distinct: np.ndarray, taps: np.ndarray, factors: np.ndarray, table: np.ndarray
) -> None:
    for block in prange(-(-len(distinct) // WORD_BLOCK)):
        first = block * WORD_BLOCK
        _multiply(vectors, distinct, taps, factors, table, first, min(first + WORD_BLOCK, len(distinct)))


@njit(cache=True, nogil=True)
def _multiply(
    vectors: np.ndarray,
    distinct: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    table: np.ndarray,
    first: int,
    last: int,
) -> None:
    """table[word, tap] = vectors[word] @ taps[tap], for three words at a time, which share each load."""
    window, depth, stride, width = len(taps), vectors.shape[1], _row(1), _row(len(taps))
    for tap in range(window):
        start = tap * (depth + 1) * stride
        for row in range(first, last, 3):
            for later in range(row + WORD_BLOCK, min(row + WORD_BLOCK + 3, len(distinct))):
                prefetch(vectors, distinct[later] * depth, 16)
                prefetch(table, later * width + tap * TILE, TILE)
            x, y, z = vectors[distinct[row]], vectors[distinct[row + 1]], vectors[distinct[row + 2]]
            a = b = c = load(taps, start + depth * stride, TILE)
            for element in range(depth):
                weights = load(taps, start + element * stride, TILE)
                a = add_product(a, spread(x[element], TILE), weights)
                b = add_product(b, spread(y[element], TILE), weights)
                c = add_product(c, spread(z[element], TILE), weights)
            scales = load(factors, 0, TILE)
            store(table, row * width + tap * TILE, narrow(a, scales))
            store(table, (row + 1) * width + tap * TILE, narrow(b, scales))
            store(table, (row + 2) * width + tap * TILE, narrow(c, scales))


@njit(cache=True, nogil=True, parallel=True)
def _pool(
    tokens: np.ndarray,
    lengths: np.ndarray,
    slots: np.ndarray,
    table: np.ndarray,
    taps: tuple[int, ...],
    unit: np.ndarray,
    first: int,
    scores: np.ndarray,
    positions: np.ndarray,
    threads: int,
) -> None:
    """Fill in `scores` and `positions` for one tile of filters, from the filter `first`."""
    for thread in prange(threads):
        rows = np.empty(tokens.shape[1] + len(taps) + LOOKAHEAD, np.int32)
        best, best_at = np.empty(TILE, np.float32), np.empty(TILE, np.int16)
        for document in range(np.int64(thread), len(lengths), threads):
            _scan(tokens[document, : lengths[document]], slots, table, taps, rows, best, best_at)
            for f in range(min(TILE, scores.shape[1] - first)):
                column = np.uint64(first + f)
                scores[document, column] = best[f] * unit[column]
                positions[document, column] = best_at[f]


@njit(cache=True, nogil=True)
def _scan(
    tokens: np.ndarray,
    slots: np.ndarray,
    table: np.ndarray,
    taps: tuple[int, ...],
    rows: np.ndarray,
    highest: np.ndarray,
    highest_at: np.ndarray,
) -> None:
    """Slide over one document. Unsigned indexes spare Numba's test for negative ones."""
    window, length = len(taps), len(tokens)
    for position in range(length):
        rows[position] = slots[tokens[position]] * _row(window)
    rows[length : length + window + LOOKAHEAD] = 0  # zero vectors fill a document shorter than the window

    best = widen(load(table, rows[0], TILE))
    for tap in range(1, window):
        best = add(best, widen(load(table, rows[tap] + tap * TILE, TILE)))
    best_at = spread(np.int16(0), TILE)
    for position in range(1, length - window + 1):
        for line in range(0, _row(window), LINE):
            prefetch(table, rows[np.uint64(position + LOOKAHEAD)] + line, LINE)
        score = widen(load(table, rows[np.uint64(position)], TILE))
        for tap in range(1, window):
            score = add(score, widen(load(table, rows[np.uint64(position + tap)] + tap * TILE, TILE)))
        best_at = where_greater(score, best, spread(np.int16(position), TILE), best_at)
        best = where_greater(score, best, score, best)
    store(highest, 0, as_floats(best))
    store(highest_at, 0, best_at)


@njit(cache=True, nogil=True, parallel=True)
def _gather_gradient(
    vectors: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    positions: np.ndarray,
    upstream: np.ndarray,
    gradient: np.ndarray,
    threads: int,
) -> None:
    """Threads split the filters, not the documents, so every sum has one order whatever their number."""
    filters, window, _ = gradient.shape
    filled = np.flatnonzero(lengths)
    for thread in prange(threads):
        first, last = thread * filters // threads, (thread + 1) * filters // threads
        winners = np.zeros((last - first, window, len(filled) + LOOKAHEAD), np.uint16)
        weights = np.empty((last - first, len(filled)), np.float32)
        for index in range(len(filled)):
            document = filled[index]
            text = tokens[document, : lengths[document]]
            _note_winners(
                text, positions[document, first:], upstream[document, first:], index, winners, weights
            )
        for f in range(last - first):
            for tap in range(window):
                _weighted_sum(vectors, winners[f, tap], weights[f], gradient[first + f, tap])


@njit(cache=True, nogil=True)
def _note_winners(
    tokens: np.ndarray,
    positions: np.ndarray,
    upstream: np.ndarray,
    index: int,
    winners: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Enter one document's winning words. Places past its end keep the word 0, whose vector is zero."""
    column = np.uint64(index)
    for f in range(len(winners)):
        weights[f, column] = upstream[f]
        for tap in range(min(winners.shape[1], len(tokens))):
            winners[f, tap, column] = tokens[np.uint64(positions[f] + tap)]


@njit(cache=True, nogil=True)
def _weighted_sum(vectors: np.ndarray, words: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    width = len(out)
    for element in range(0, width, SPAN):
        total = spread(np.float32(0), SPAN)
        for index in range(len(weights)):
            prefetch(vectors, words[np.uint64(index + LOOKAHEAD)] * width + element, SPAN)
            word = as_floats(load(vectors, words[index] * width + element, SPAN))
            total = add_product(total, spread(weights[index], SPAN), word)
        store(out, element, total)
