"""An item's words: its most telling terms, and their topic vector by latent semantic analysis (LSA)."""

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

from transnets.corpus.histories import group_by
from transnets.corpus.reviews import UNKNOWN, Reviews, Split, Texts
from transnets.kernels.threads import in_threads, slices
from transnets.ranking.timeline import luck, no_texts
from transnets.stored import Reader, Writer

TOPICS = 128
REVIEW_TOPICS = 64  # the first so many encode a single review
REVIEW_TOKENS = 128  # that are read for its encoding
LISTED_TERMS, SAID_TERMS = 48, 96  # kept for an item, from its catalogue entry and from its reviews
ITEM_REVIEWS = 128  # that are read for an item's terms
SAMPLE_ITEMS, SAMPLE_TEXTS = 20_000, 200_000  # on which the topics, and the words' frequencies, are fitted
HASHED_ROWS = 1 << 20  # at once
STORED = (
    *("listed_share", "said_share", "basis", "centre"),
    *("listed.keys", "listed.weights", "said.keys", "said.weights"),
    *("topics", "half", "topics_for_half"),
)


class Sparse(NamedTuple):
    """Sparse rows of one width, the heaviest entry first, padded with weights of zero."""

    keys: np.ndarray  # int32 [rows, width]
    weights: np.ndarray  # float32 [rows, width]

    def matrix(self, columns: int) -> csr_array:
        kept = self.weights > 0
        starts = np.append(0, kept.sum(axis=1).cumsum())
        return csr_array((self.weights[kept], self.keys[kept], starts), (len(kept), columns))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


@dataclass(frozen=True)
class Lexicon:
    """Turns texts into terms and topics."""

    listed_share: np.ndarray  # [tokens], of catalogue entries that hold each
    said_share: np.ndarray  # and of reviews
    basis: np.ndarray  # [tokens, TOPICS]
    centre: np.ndarray  # [REVIEW_TOPICS], the mean review

    def listed(self, entries: Texts) -> Sparse:
        each = np.arange(len(entries) + 1)
        rows = each.astype(np.int32)
        return Sparse(*_terms(entries.tokens, entries.offsets, rows, each, self.listed_share, LISTED_TERMS))

    def said(self, texts: Texts, rows: np.ndarray, owners: np.ndarray, count: int) -> Sparse:
        """The terms of `count` items, where text `rows[i]` is a review of item `owners[i]`."""
        starts, rows = group_by(owners.astype(np.int32, copy=False), rows, count)
        return Sparse(*_terms(texts.tokens, texts.offsets, rows, starts, self.said_share, SAID_TERMS))

    def topics(self, listed: Sparse, said: Sparse) -> np.ndarray:
        return unit((listed.matrix(len(self.basis)) + said.matrix(len(self.basis))) @ self.basis)

    def encode(self, texts: Texts, rows: np.ndarray) -> np.ndarray:
        """[*rows.shape, REVIEW_TOPICS]: how each text differs from the mean. Zero if empty, or row -1."""
        flat = _encode(texts.tokens, texts.offsets, rows.ravel(), self.basis, self.said_share, self.centre)
        return flat.reshape(*rows.shape, REVIEW_TOPICS)


@dataclass(frozen=True)
class Words:
    """What the catalogue and the training reviews say of every item.

    Users fall into two halves. While the network learns from one half, it sees only what the other half said,
    so no example can recognise its own review, or its author's style, in an item's words.
    """

    lexicon: Lexicon
    listed: Sparse
    said: Sparse
    topics: np.ndarray  # [items, TOPICS]
    half: np.ndarray  # [users], 0 or 1
    topics_for_half: np.ndarray  # float16 [halves, items, TOPICS]; one half if there are no reviews

    @classmethod
    def fit(
        cls, reviews: Reviews, catalogue: Texts | None, tokens: int, older: Lexicon | None = None
    ) -> Words:
        """`catalogue` has a text for each item, and may go on beyond the items that have rows.

        A network that starts from older weights needs the `older` lexicon, whose topics they know.
        """
        entries = no_texts(0) if catalogue is None else catalogue
        items = max(reviews.items, len(entries))
        entries = Texts.joined(entries, no_texts(items - len(entries)))
        rows = _shuffled(reviews, np.flatnonzero((reviews.split == Split.TRAIN) & reviews.texts.filled()))
        texts, item, random = reviews.texts, reviews.item[rows], np.random.default_rng(0)

        described = random.permutation(np.flatnonzero(entries.filled()))
        lexicon = Lexicon(
            _shares(entries.tokens, entries.offsets, described[:SAMPLE_TEXTS], tokens),
            _shares(texts.tokens, texts.offsets, rows[:SAMPLE_TEXTS], tokens),
            np.zeros((tokens, TOPICS), np.float32),
            np.zeros(REVIEW_TOPICS, np.float32),
        )
        listed, said = lexicon.listed(entries), lexicon.said(texts, rows, item, items)
        terms = listed.matrix(tokens) + said.matrix(tokens)
        sample = random.permutation(np.flatnonzero(np.diff(terms.indptr)))[:SAMPLE_ITEMS]
        if older:
            lexicon.basis[: len(older.basis)] = older.basis
        elif len(sample):
            basis = _principal_axes(terms[sample], random)
            lexicon.basis[:, : basis.shape[1]] = basis
        topics = lexicon.topics(listed, said)
        if not len(rows):
            return cls(
                lexicon,
                listed,
                said,
                topics,
                np.zeros(reviews.users, np.int8),
                topics[None].astype(np.float16),
            )

        lexicon.centre[:] = lexicon.encode(texts, rows[:SAMPLE_ITEMS]).mean(axis=0)
        half = (luck(np.arange(reviews.users)) >> 63).astype(np.int8)

        def seen_by(own: int) -> np.ndarray:
            others = half[reviews.user[rows]] != own
            return lexicon.topics(listed, lexicon.said(texts, rows[others], item[others], items))

        seen = [*in_threads(seen_by, (0, 1))]
        return cls(lexicon, listed, said, topics, half, np.array(seen, np.float16))

    def save(self, files: Writer, folder: str) -> None:
        arrays = [
            *vars(self.lexicon).values(),
            *self.listed,
            *self.said,
            self.topics,
            self.half,
            self.topics_for_half,
        ]
        for name, array in zip(STORED, arrays, strict=True):
            files.array(f"{folder}/{name}.npy", array)

    @classmethod
    def load(cls, files: Reader, folder: str) -> Words:
        arrays = [files.array(f"{folder}/{name}.npy") for name in STORED]
        return cls(Lexicon(*arrays[:4]), Sparse(*arrays[4:6]), Sparse(*arrays[6:8]), *arrays[8:])


def mixed(first: Sparse, second: Sparse, shares: np.ndarray, tokens: int) -> Sparse:
    """The heaviest terms of a weighted mean of two sets of rows. `shares` is the second's weight in each."""
    both = first.matrix(tokens) * (1 - shares[:, None]) + second.matrix(tokens) * shares[:, None]
    both = csr_array(both, dtype=np.float32)
    keys, weights = np.zeros_like(first.keys), np.zeros_like(first.weights)
    for row, (start, stop) in enumerate(zip(both.indptr, both.indptr[1:], strict=False)):
        keep_heaviest(
            both.indices[start:stop].astype(np.int32), both.data[start:stop], keys[row], weights[row]
        )
    return Sparse(keys, unit(weights))


def _shuffled(reviews: Reviews, rows: np.ndarray) -> np.ndarray:
    """In an order that follows from each one's user and item."""
    salts, keys = luck(np.arange(reviews.items)), np.empty(len(rows), np.uint64)
    for part in slices(len(rows), HASHED_ROWS):
        keys[part] = luck(reviews.user[rows[part]], salts[reviews.item[rows[part]]])
    return rows[keys.argsort()]


def _principal_axes(matrix: csr_array, random: np.random.Generator) -> np.ndarray:
    """Up to TOPICS right singular vectors, by Halko, Martinsson and Tropp's randomised method."""
    sketch = random.standard_normal((matrix.shape[0], TOPICS + 16), np.float32)
    for _ in range(3):
        sketch = np.linalg.qr(matrix @ (matrix.T @ sketch)).Q
    projected = matrix.T @ sketch
    squares, axes = np.linalg.eigh((projected.T @ projected).astype(np.float64))
    kept = np.flatnonzero(squares > 1e-5 * squares[-1])[::-1][:TOPICS]
    return projected @ (axes[:, kept] / np.sqrt(squares[kept])).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def keep_heaviest(keys: np.ndarray, weights: np.ndarray, to_keys: np.ndarray, to_weights: np.ndarray) -> None:
    """Insert the entries into a row of a Sparse. Of equal weights, the one that comes first stays."""
    for entry in range(len(keys)):
        place = len(to_keys) - 1
        if weights[entry] > to_weights[place]:
            while place and to_weights[place - 1] < weights[entry]:
                to_keys[place], to_weights[place] = to_keys[place - 1], to_weights[place - 1]
                place -= 1
            to_keys[place], to_weights[place] = keys[entry], weights[entry]


@numba.njit(cache=True, nogil=True)
def _shares(tokens: np.ndarray, offsets: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    shares, last = np.ones(size, np.float32), np.full(size, -1)
    for row in rows:
        for token in tokens[offsets[row] : offsets[row + 1]]:
            shares[token] += last[token] != row
            last[token] = row
    for token in range(size):
        shares[token] /= len(rows) + 2
    return shares


@numba.njit(cache=True, nogil=True)
def _terms(
    tokens: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    shares: np.ndarray,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A word in c of an item's n texts weighs c^¾ log(c / (n × its share)). For one text that is its IDF."""
    keys, weights = (
        np.zeros((len(starts) - 1, width), np.int32),
        np.zeros((len(starts) - 1, width), np.float32),
    )
    counts, last = np.zeros(len(shares), np.float32), np.full(len(shares), -1)
    found, values = np.empty(len(shares), np.int32), np.empty(len(shares), np.float32)
    for item in range(len(keys)):
        own, size = rows[starts[item] : min(starts[item + 1], starts[item] + ITEM_REVIEWS)], 0
        for row in own:
            for token in tokens[offsets[row] : offsets[row + 1]]:
                if token != UNKNOWN and last[token] != row:
                    if not counts[token]:
                        found[size] = token
                        size += 1
                    last[token] = row
                    counts[token] += 1
        for place in range(size):
            count = counts[found[place]]
            values[place] = np.sqrt(count * np.sqrt(count)) * np.log(
                count / (len(own) * shares[found[place]])
            )
            counts[found[place]] = 0
        keep_heaviest(found[:size], values[:size], keys[item], weights[item])
        _normalise(weights[item])
    return keys, weights


@numba.njit(cache=True, nogil=True, fastmath=True)
def _normalise(vector: np.ndarray) -> bool:
    square = np.float32(0)
    for value in vector:
        square += value * value
    if square > 1e-12:
        for place in range(len(vector)):
            vector[place] /= np.sqrt(square)
    return bool(square > 1e-12)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _encode(
    tokens: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    basis: np.ndarray,
    shares: np.ndarray,
    centre: np.ndarray,
) -> np.ndarray:
    encodings = np.zeros((len(rows), REVIEW_TOPICS), np.float32)
    for place, row in enumerate(rows):
        if row >= 0:
            encoding = encodings[place]
            for token in tokens[offsets[row] : min(offsets[row + 1], offsets[row] + REVIEW_TOKENS)]:
                rarity = -np.log(shares[token])
                for topic in range(REVIEW_TOPICS):
                    encoding[topic] += rarity * basis[token, topic]
            if _normalise(encoding):
                for topic in range(REVIEW_TOPICS):
                    encoding[topic] -= centre[topic]
    return encodings
