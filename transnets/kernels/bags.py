"""Sums of word weights over reviews, and their transpose, straight from the packed tokens.

A sparse matrix of word counts would take four times the memory of the tokens.
"""

import numpy as np
from numba import njit, prange

PARTS, PART_ROWS = 16, 4096  # sums have one order whatever the number of threads
LONGEST_PHRASE = 3  # words
SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio. Stored models depend on it.


@njit(cache=True, nogil=True, parallel=True, fastmath=True)
def add_up(tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[outputs, rows]: the sum of `weights[output, token]` over each review's tokens."""
    sums = np.empty((len(weights), len(rows)), np.float32)
    for index in prange(len(rows)):
        text = tokens[offsets[rows[index]] : offsets[rows[index] + 1]]
        for output in range(len(weights)):
            table, total = weights[output], np.float32(0)
            for position in range(len(text)):
                total += table[text[position]]
            sums[output, index] = total
    return sums


@njit(cache=True, nogil=True, parallel=True)
def hand_out(
    tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, values: np.ndarray, words: int
) -> np.ndarray:
    """[outputs, words]: each token of a review adds that review's `values[output]` to its word."""
    parts = min(PARTS, 1 + len(rows) // PART_ROWS)
    sums = np.zeros((parts, len(values), words))
    for part in prange(parts):
        for output in range(len(values)):
            table = sums[part, output]
            for index in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
                value = values[output, index]
                for token in tokens[offsets[rows[index]] : offsets[rows[index] + 1]]:
                    table[token] += value
    return sums.sum(axis=0)


@njit(cache=True, nogil=True, parallel=True)
def inverse_norms(
    tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, rarity: np.ndarray
) -> np.ndarray:
    """One over the Euclidean length of each review's word counts times `rarity`; 0 if it has no length."""
    inverses, parts = np.zeros(len(rows), np.float32), min(PARTS, 1 + len(rows) // PART_ROWS)
    for part in prange(parts):
        seen = np.zeros(len(rarity), np.int32)
        for index in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
            inverses[index] = _inverse_norm(
                tokens[offsets[rows[index]] : offsets[rows[index] + 1]], rarity, seen
            )
    return inverses


@njit(cache=True, nogil=True)
def likeness(tokens: np.ndarray, offsets: np.ndarray, rarity: np.ndarray) -> np.ndarray:
    """For each of a few reviews, the mean cosine of its weighted word counts with those of the others."""
    count, seen = len(offsets) - 1, np.zeros(len(rarity), np.int32)
    scales, total, sums = np.empty(count), np.zeros(len(rarity), np.float32), np.zeros(count)
    for row in range(count):
        text = tokens[offsets[row] : offsets[row + 1]]
        scales[row] = _inverse_norm(text, rarity, seen)
        for token in text:
            total[token] += scales[row] * rarity[token]
    for row in range(count):
        for token in tokens[offsets[row] : offsets[row + 1]]:
            sums[row] += total[token] * rarity[token]
    return (sums * scales - (scales > 0)) / max(count - 1, 1)


@njit(cache=True, nogil=True, inline="always")
def _inverse_norm(text: np.ndarray, rarity: np.ndarray, seen: np.ndarray) -> float:
    """`seen` is all zeros, and is left so."""
    squares = 0.0
    for token in text:
        squares += (2 * seen[token] + 1) * rarity[token] ** 2  # (c + 1)² − c²
        seen[token] += 1
    for token in text:
        seen[token] = 0
    return squares**-0.5 if squares else 0.0


@njit(cache=True, nogil=True)
def reviews_with(tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, words: int) -> np.ndarray:
    """For each word, how many of the reviews hold it."""
    counts, last = np.zeros(words, np.int32), np.full(words, -1, np.int32)
    for row in rows:
        for token in tokens[offsets[row] : offsets[row + 1]]:
            counts[token] += last[token] != row
            last[token] = row
    return counts


@njit(cache=True, nogil=True)
def distinct_phrases(tokens: np.ndarray, offsets: np.ndarray, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots of each text's phrases, each once, and their offsets. No phrase holds the unknown word, 0."""
    found = np.empty(LONGEST_PHRASE * (offsets[-1] - offsets[0]), np.uint32)
    ends = np.zeros(len(offsets), np.int64)
    last, count = np.full(slots, -1, np.int32), 0
    for row in range(len(offsets) - 1):
        for start in range(offsets[row], offsets[row + 1]):
            phrase = np.uint64(0)
            for token in tokens[start : min(start + LONGEST_PHRASE, offsets[row + 1])]:
                if not token:
                    break
                phrase = phrase << np.uint64(16) | np.uint64(token)
                slot = (phrase * SCATTER >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)
                found[count] = slot
                count += last[slot] != row
                last[slot] = row
        ends[row + 1] = count
    return found[:count], ends


@njit(cache=True, nogil=True)
def stretches(tokens: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These stretches of `tokens` end to end, and their offsets. Arrow's `take` is many times as slow."""
    found, offsets = np.empty(lengths.sum(), tokens.dtype), np.zeros(len(starts) + 1, np.int64)
    for row, start in enumerate(starts):
        offsets[row + 1] = offsets[row] + lengths[row]
        source, target = tokens[start : start + lengths[row]], found[offsets[row] : offsets[row + 1]]
        for place in range(len(target)):
            target[place] = source[place]
    return found, offsets
