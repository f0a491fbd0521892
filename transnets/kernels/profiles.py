"""An owner's profile: how often each token occurs in all of its rows, as a vector of unit length.

A row of n tokens adds n^(−1/2) to the count of each. An entry of the profile is the square root of that
count, times the token's weight. Tokens past the end of `weights` are passed over.
Owner o has the rows from `starts[o]` up to `starts[o + 1]`.
"""

import numpy as np
from numba import njit

NOTHING = 1e-9  # a squared length or a count below this is what rounding left of zero


@njit(cache=True, nogil=True)
def profiles(
    starts: np.ndarray, tokens: np.ndarray, offsets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and row starts of the sparse matrix [owners, tokens]."""
    room = np.minimum(np.diff(offsets[starts]), len(weights)).sum()
    values, columns = np.empty(room, np.float32), np.empty(room, np.int32)
    ends, counts = np.zeros(len(starts), np.int32), np.zeros(len(weights))
    for owner in range(len(starts) - 1):
        first = ends[owner]
        found = _count(starts[owner], starts[owner + 1], tokens, offsets, weights, counts, columns[first:])
        length = np.sqrt(_squares(found, counts, weights))
        for place, token in enumerate(found):
            values[first + place] = np.sqrt(counts[token]) * weights[token] / length
            counts[token] = 0
        ends[owner + 1] = first + len(found)
    return values[: ends[-1]], columns[: ends[-1]], ends


@njit(cache=True, nogil=True, fastmath=True)
def shifts(
    starts: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    basis: np.ndarray,
    centre: np.ndarray,
    directions: np.ndarray,
) -> np.ndarray:
    """For each row, how far its owner's code moves along `directions[row]` when the row is left out.

    The code is `profile @ basis − centre`, or zero if the profile is empty.
    """
    moved, width = np.zeros(len(offsets) - 1, np.float32), basis.shape[1]
    counts, own = np.zeros(len(weights)), np.zeros(len(weights))
    listed, own_listed = np.empty(len(weights), np.int32), np.empty(len(weights), np.int32)
    for owner in range(len(starts) - 1):
        found = _count(starts[owner], starts[owner + 1], tokens, offsets, weights, counts, listed)
        squares, total = _squares(found, counts, weights), np.zeros(width)
        for token in found:
            value = np.sqrt(counts[token]) * weights[token]
            for column in range(width):
                total[column] += value * basis[token, column]
        for row in range(starts[owner], starts[owner + 1] if len(found) else 0):
            direction, whole, middle = directions[row], 0.0, 0.0
            for column in range(width):
                whole += total[column] * direction[column]
                middle += centre[column] * direction[column]
            taken = _count(row, row + 1, tokens, offsets, weights, own, own_listed)
            rest, rest_squares = whole, squares - _squares(taken, own, weights)
            for token in taken:
                along = np.float32(0)
                for column in range(width):
                    along += basis[token, column] * direction[column]
                lost = np.sqrt(counts[token]) - np.sqrt(max(counts[token] - own[token], 0.0))
                rest -= lost * weights[token] * along
                own[token] = 0
            after = rest / np.sqrt(rest_squares) if rest_squares > NOTHING else middle
            moved[row] = after - whole / np.sqrt(squares)
        for token in found:
            counts[token] = 0
    return moved


@njit(cache=True, nogil=True)
def _count(
    first: int,
    last: int,
    tokens: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    listed: np.ndarray,
) -> np.ndarray:
    """Add these rows to `counts`, which start at zero. Returns their distinct tokens, as part of `listed`."""
    found = 0
    for row in range(first, last):
        share = 1 / np.sqrt(max(offsets[row + 1] - offsets[row], 1))
        for token in tokens[offsets[row] : offsets[row + 1]]:
            if token < len(weights) and weights[token]:
                if not counts[token]:
                    listed[found] = token
                    found += 1
                counts[token] += share
    return listed[:found]


@njit(cache=True, nogil=True)
def _squares(found: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> float:
    squares = 0.0
    for token in found:
        squares += counts[token] * weights[token] ** 2
    return squares
