"""Sums of word weights over reviews, and their transpose, straight from the packed tokens.

A sparse matrix of word counts would take four times the memory of the tokens.
"""

import numpy as np
from numba import njit, prange

PARTS = 16  # sums have one order whatever the number of threads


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
    sums = np.zeros((PARTS, len(values), words))
    for part in prange(PARTS):
        for output in range(len(values)):
            table = sums[part, output]
            for index in range(part * len(rows) // PARTS, (part + 1) * len(rows) // PARTS):
                value = values[output, index]
                for token in tokens[offsets[rows[index]] : offsets[rows[index] + 1]]:
                    table[token] += value
    return sums.sum(axis=0)


@njit(cache=True, nogil=True, parallel=True)
def inverse_norms(
    tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, rarity: np.ndarray
) -> np.ndarray:
    """One over the Euclidean length of each review's word counts times `rarity`; 0 if it has no length."""
    inverses = np.zeros(len(rows), np.float32)
    for part in prange(PARTS):
        seen = np.zeros(len(rarity), np.int32)
        for index in range(part * len(rows) // PARTS, (part + 1) * len(rows) // PARTS):
            text, squares = tokens[offsets[rows[index]] : offsets[rows[index] + 1]], 0.0
            for token in text:
                squares += (2 * seen[token] + 1) * rarity[token] ** 2  # (c + 1)² − c²
                seen[token] += 1
            for token in text:
                seen[token] = 0
            if squares:
                inverses[index] = squares**-0.5
    return inverses


@njit(cache=True, nogil=True)
def reviews_with(tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, words: int) -> np.ndarray:
    """For each word, how many of the reviews hold it."""
    counts, last = np.zeros(words, np.int32), np.full(words, -1, np.int32)
    for row in rows:
        for token in tokens[offsets[row] : offsets[row + 1]]:
            counts[token] += last[token] != row
            last[token] = row
    return counts
