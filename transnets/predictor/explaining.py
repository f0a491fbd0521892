"""The reviews most like the one that a user would write about an item (the paper's section 3.6)."""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from transnets.corpus.histories import Side
from transnets.kernels.bags import likeness
from transnets.predictor.predictor import Predictor
from transnets.predictor.reader import CODE_UNIT
from transnets.predictor.top import smallest

SHORTLIST = 32  # the nearest encodings, whose wording is compared
WORDING = 8.0  # what a review that shares no word adds to its distance


class Nearest(NamedTuple):
    """Each pair has a run of up to k entries, nearest first."""

    pairs: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


@torch.no_grad()
def nearest_reviews(
    predictor: Predictor,
    users: np.ndarray,
    items: np.ndarray,
    k: int,
    encoding: bool = True,
    wording: bool = True,
) -> Nearest:
    """Among each item's reviews by other users, those whose Γ_T is nearest to the pair's z_L.

    An encoding says much of how a review feels and little of what it is about. So in a model with a word
    layer, unusual `wording` adds to the distance: the user is expected to use the words of the nearest
    reviews and of their own others.
    """
    model, known, network = predictor.reader("explain").model, predictor.known, predictor.network
    own = known.index.own_review(users, items)
    guesses = model.guess(network.codes("user", users, own), network.codes("item", items, own)).numpy()
    found = [Nearest(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))]

    def others(side: Side, owner: int, pair: int) -> np.ndarray:
        rows = known.worded.members(side, owner)
        return rows[rows != own[pair]]

    for pair, (user, item) in enumerate(zip(users.tolist(), items.tolist(), strict=True)):
        rows = others("item", item, pair)
        distances = _distances(predictor.review_codes(rows), guesses[pair]) * np.float32(encoding)
        best = smallest(distances, max(k, SHORTLIST))
        rows, distances = rows[best], distances[best]
        if wording and predictor.words:
            listed = rows[:SHORTLIST]
            texts = known.tokens(np.append(listed, others("user", user, pair)[-SHORTLIST:]))
            alike = likeness(texts.tokens, texts.offsets, predictor.words.rarity)[: len(listed)].clip(0, 1)
            distances += WORDING
            distances[: len(listed)] -= WORDING * alike
        best = smallest(distances, k)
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
