"""Each user's and each item's traits: a short vector that sums up all of its rows, apart from their ratings.

There are three kinds: the words of its reviews, who or what those reviews pair it with, and when they were
written. Each is the leading principal components of a profile of counts, as in latent semantic analysis.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from transnets.corpus.histories import OTHER, Side
from transnets.kernels.profiles import profiles, shifts
from transnets.kernels.threads import in_parallel, in_threads
from transnets.predictor.known import Known
from transnets.predictor.words import word_rarity

type Bag = tuple[np.ndarray, np.ndarray]  # some rows' tokens, and their offsets

WORDS, PERIODS = 10_000, 8  # the commonest words count; periods hold equally many rows
# For words, peers and periods: the share of `model.traits` that each takes, and its root-mean-square length.
SHARES = {"item": (2 / 3, 1 / 3, 1.0), "user": (1 / 6, 1 / 3, 1.0)}
LENGTHS = {"item": (1.0, 0.5, 0.2), "user": (0.5, 0.6, 0.3)}
CHUNK_ROWS = 50_000  # whose tokens are copied at once
SAMPLE_ENTRIES = 8_000_000  # of the profiles, from which the components are found
SAMPLE_ROWS = 100_000  # in which the words' rarity is counted
GROWTH = 1.5
STAGES = np.unique(np.floor(GROWTH ** np.arange(54)).astype(int))
SPARE_COMPONENTS, POWER_STEPS = 16, 2


class Projection(NamedTuple):
    weights: np.ndarray  # [tokens]
    basis: np.ndarray  # [tokens, components]
    centre: np.ndarray  # [components]

    def of(self, matrix: csr_array) -> np.ndarray:
        """An empty profile says nothing: zeros."""
        return (matrix @ self.basis - self.centre) * (np.diff(matrix.indptr) > 0)[:, None]


class Traits(NamedTuple):
    """How to work out the traits of one side's owners, old or new."""

    words: Projection
    peers: Projection
    periods: Projection
    edges: np.ndarray  # the times between the periods

    def of(self, known: Known, side: Side, owners: np.ndarray) -> np.ndarray:
        """float32 [owners, width]."""

        def traits(chunk: np.ndarray) -> np.ndarray:
            return self._of(known, side, *known.index.grouped(side, chunk))

        return np.concatenate([*in_parallel(traits, known.index.parts(side, owners, CHUNK_ROWS))])

    def so_far(self, known: Known, side: Side, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A table of traits; and for each review of `owners`, its owner's line as earlier rows alone have it.

        An owner gets a new line whenever its rows have grown by GROWTH. Line 0 is for those with no rows.
        """

        def stages(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            starts, rows = known.index.grouped(side, chunk)
            firsts = np.repeat(starts[:-1], np.diff(starts))
            rows = rows[np.lexsort((known.reviews.time[rows], firsts))]
            turn = np.arange(len(rows)) - firsts
            begins = np.isin(turn, STAGES)
            ends = np.append(0, turn[begins].cumsum())
            earlier = rows[np.arange(ends[-1]) + np.repeat(firsts[begins] - ends[:-1], turn[begins])]
            return self._of(known, side, ends, earlier), rows[turn > 0], begins.cumsum()[turn > 0] - 1

        tables, lines = [self.of(known, side, np.array([-1]))], np.zeros(len(known.reviews.user), np.int32)
        for table, rows, own in in_parallel(stages, known.index.parts(side, owners, CHUNK_ROWS)):
            lines[rows] = own + sum(map(len, tables))
            tables.append(table)
        return np.concatenate(tables), lines

    def _of(self, known: Known, side: Side, starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        pairs = zip(self[:3], _bags(known, side, rows, self.edges), strict=True)
        return np.hstack(
            [each.of(_matrix(starts, bag, each.weights)) for each, bag in pairs], dtype=np.float32
        )

    def shifts(self, known: Known, side: Side, owners: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """For each review of `owners`, the change in its owner's traits without it. Elsewhere 0.

        The change is multiplied by the row of `directions` that belongs to the review's other side.
        """
        moved, others = np.zeros(len(known.reviews.user), np.float32), getattr(known.reviews, OTHER[side])

        def shift(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            starts, rows = known.index.grouped(side, chunk)
            return rows, self._shifts(starts, _bags(known, side, rows, self.edges), directions[others[rows]])

        for rows, values in in_parallel(shift, known.index.parts(side, owners, CHUNK_ROWS)):
            moved[rows] = values
        return moved

    def _shifts(self, starts: np.ndarray, bags: list[Bag], directions: np.ndarray) -> np.ndarray:
        """A method goes to a task by its name. The kernel itself would go by value, and be compiled there."""
        alongs = np.hsplit(directions, np.cumsum([len(each.centre) for each in self[:3]]))
        kinds = zip(self[:3], bags, alongs, strict=False)
        return np.sum(
            [shifts(starts, *bag, *map(np.array, p), along.copy()) for p, bag, along in kinds], axis=0
        )


def fit_traits(known: Known, side: Side, width: int) -> Traits:
    random, sizes = np.random.default_rng(0), known.index.sizes(side)
    edges = np.sort(known.reviews.time[known.rows])[np.arange(1, PERIODS) * len(known.rows) // PERIODS]
    texts = known.tokens(known.rows[:: 1 + len(known.rows) // SAMPLE_ROWS])
    rarity = word_rarity(texts, np.arange(len(texts)), len(known.corpus.vectors))[:WORDS]
    counts = known.index.sizes(OTHER[side])[:-1]
    weights = rarity, ((counts > 0) / np.sqrt(counts + 3)).astype(np.float32), np.ones(PERIODS, np.float32)

    owners = random.permutation(np.flatnonzero(sizes))
    samples: list[list[csr_array]] = [[], [], []]
    for chunk in known.index.parts(side, owners, CHUNK_ROWS):
        starts, rows = known.index.grouped(side, chunk)
        bags = _bags(known, side, rows, edges)
        wanting = [kind for kind, sample in enumerate(samples) if sum(m.nnz for m in sample) < SAMPLE_ENTRIES]
        for kind in wanting:
            samples[kind].append(_matrix(starts, bags[kind], weights[kind]))
        if not wanting:
            break

    def principal(kind: int) -> Projection:
        count, matrix = int(np.ceil(SHARES[side][kind] * width)), vstack(samples[kind], "csr")
        return _principal(matrix, weights[kind], sizes[owners], count, LENGTHS[side][kind])

    words, peers, periods = in_threads(principal, range(3))
    return Traits(words, peers, periods, edges)


def _principal(
    matrix: csr_array, weights: np.ndarray, sizes: np.ndarray, count: int, length: float
) -> Projection:
    """Up to `count` components, by randomised subspace iteration. `sizes` are the owners' numbers of rows."""
    filled = np.flatnonzero(np.diff(matrix.indptr))
    matrix, sizes = matrix[filled], sizes[filled] / max(1, sizes[filled].sum())
    mean = (matrix.sum(axis=0) / max(1, len(filled))).astype(np.float32)
    basis = np.random.default_rng(0).standard_normal((len(weights), count + SPARE_COMPONENTS), np.float32)
    for _ in range(1 + POWER_STEPS):
        basis = matrix.T @ (matrix @ basis - mean @ basis)
        values, axes = _axes(basis)
        basis = basis @ (axes / np.sqrt(values)).astype(np.float32)
    basis = basis @ _axes(matrix @ basis - mean @ basis)[1][:, :count].astype(np.float32)
    codes = matrix @ basis
    centre = sizes @ codes
    spread = np.sqrt(sizes @ np.square(codes - centre).sum(axis=1))
    scale = length / spread if spread > 1e-4 else 0  # alike profiles differ only by rounding
    return Projection(weights, (basis * scale).astype(np.float32), (centre * scale).astype(np.float32))


def _axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares along the principal axes that have any, largest first, and those axes."""
    points = points.astype(np.float64)
    values, axes = np.linalg.eigh(points.T @ points)
    kept = np.flatnonzero(values > 1e-10 * values.max(initial=1))[::-1]
    return values[kept], axes[:, kept]


def _matrix(starts: np.ndarray, bag: Bag, weights: np.ndarray) -> csr_array:
    return csr_array(profiles(starts, *bag, np.array(weights)), (len(starts) - 1, len(weights)))


def _bags(known: Known, side: Side, rows: np.ndarray, edges: np.ndarray) -> list[Bag]:
    """One for each kind of trait."""
    texts, single = known.tokens(rows), np.arange(len(rows) + 1)
    peers, periods = getattr(known.reviews, OTHER[side])[rows], edges.searchsorted(known.reviews.time[rows])
    bags = (texts.tokens, texts.offsets), (peers, single), (periods, single)
    return [(tokens.astype(np.int32), np.array(offsets)) for tokens, offsets in bags]
