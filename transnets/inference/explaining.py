"""The reviews most like the one that a user would write about an item (the paper's section 3.6)."""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from transnets.inference.knowledge import Knowledge
from transnets.models.reader import CODE_UNIT


class Nearest(NamedTuple):
    """Each pair has a run of up to k entries, nearest first."""

    pairs: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


@torch.no_grad()
def nearest_reviews(known: Knowledge, users: np.ndarray, items: np.ndarray, k: int) -> Nearest:
    """Among each item's reviews by other users, those whose Γ_T is nearest to the pair's z_L."""
    model, scorer = known.saved.trained.reader("explain").model, known.scorer
    own = scorer.histories.own_review(users, items)
    guesses = model.guess(scorer.codes("user", users, own), scorer.codes("item", items, own)).numpy()
    found = [Nearest(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))]
    for pair, item in enumerate(items.tolist()):
        rows = scorer.histories.members("item", item)
        rows = rows[(rows != own[pair]) & np.isin(rows, known.textless, invert=True)]
        distances = _distances(known.codes(rows), guesses[pair])
        best = np.argpartition(distances, k)[:k] if k < len(rows) else np.arange(len(rows))
        best = best[np.lexsort((best, distances[best]))]
        found.append(Nearest(np.full(len(best), pair), rows[best], distances[best]))
    return Nearest(*map(np.concatenate, zip(*found, strict=True)))


@njit(cache=True, nogil=True, fastmath=True)
def _distances(codes: np.ndarray, guess: np.ndarray) -> np.ndarray:
    distances = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        squares = np.float32(0)
        for element in range(len(guess)):
            gap = np.float32(codes[row, element]) * np.float32(1 / CODE_UNIT) - guess[element]
            squares += gap * gap
        distances[row] = np.sqrt(squares)
    return distances
