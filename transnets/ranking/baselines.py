"""What a ranker is to beat. Each learns from the training rows, and reads the same histories."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from transnets.corpus.reviews import Split
from transnets.ranking.items import since
from transnets.ranking.lists import Lister, gains, ranks
from transnets.ranking.network import Design, Network
from transnets.ranking.timeline import LENGTH, Histories, Timeline, luck
from transnets.ranking.words import Words

SASREC = Design(
    plain=True,
    input_dropout=0.4,
    dropout=0.4,
    id_spread=0.02,
    id_dropout=0,
    skip=0,
    temperature=0.125,
    id_learning_rate=3e-3,
    epochs=20,
    steps=2400,
)
TUNING_ROWS = 4096
RECENT = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # popularity counts this share of the training rows, the latest
DECAYS = (0.2, 0.4, 0.6, 0.75, 0.85, 0.95, 1.0)  # an event weighs this much of the one after it
NEIGHBOURS, SHRINKAGES = (200, 1000, 40, 10), (20, 0, 200)
PENALTIES = (200, 8, 40, 1000, 5000)
EASE_ITEMS = 20_000  # the most popular. Its matrices take 12 bytes for each pair
BLOCK = 1 << 24  # pairs of items whose cosines are held at once


class Popularity(Lister):
    def __init__(self, timeline: Timeline, recent: float = 1.0) -> None:
        reviews, rows = timeline.reviews, timeline.training
        self.counts = np.bincount(reviews.item[rows], minlength=reviews.items)
        latest = rows if recent == 1 else rows[reviews.time[rows] >= since(reviews.time[rows], recent)]
        keys = (
            luck(np.arange(reviews.items)),
            self.counts,
            np.bincount(reviews.item[latest], minlength=reviews.items),
        )
        self.known, self.settings = self.counts > 0, {"recent": recent}
        self.standing = np.lexsort(keys).argsort().astype(np.float32) / reviews.items

    def scores(self, asked: Histories) -> np.ndarray:
        return np.tile(self.standing, (len(asked), 1))


class ItemToItem(Lister):
    """A decayed sum of the history's rows of a matrix. Popularity breaks ties."""

    def __init__(self, matrix: Any, items: np.ndarray, popular: Popularity, **settings: float) -> None:
        """`matrix` is square, dense or sparse, and is about `items`."""
        self._matrix, self._items, self._popular = matrix, items, popular
        self._places = np.full(len(popular.known) + 1, -1)
        self._places[items] = np.arange(len(items))
        self.known, self.settings = popular.known, settings

    def with_decay(self, decay: float) -> ItemToItem:
        return ItemToItem(self._matrix, self._items, self._popular, **self.settings | {"decay": decay})

    def scores(self, asked: Histories) -> np.ndarray:
        places = self._places[asked.item.clip(max=len(self.known))]
        queries, ages = np.nonzero(places >= 0)
        weights = (self.settings["decay"] ** np.arange(LENGTH)).astype(np.float32)[ages]
        sums = (
            csr_array((weights, (queries, places[queries, ages])), (len(asked), len(self._items)))
            @ self._matrix
        )
        scores = self._popular.scores(asked) * np.float32(1e-6)
        scores[:, self._items] += sums if isinstance(sums, np.ndarray) else sums.toarray()
        return scores


class Sequential(Lister):
    """A sequence network alone. With the design SASREC this is Kang and McAuley's model."""

    def __init__(self, timeline: Timeline, words: Words, network: Network) -> None:
        self._network, self._lexicon, self._scale = network, words.lexicon, timeline.scale
        with torch.no_grad():
            vectors = network.items(network.ids, torch.tensor(words.topics, device=network.ids.device))
            self._vectors, self._targets = vectors.cpu().numpy(), network.as_targets(vectors)
        self._popular = Popularity(timeline)
        self.known = self._popular.known

    def scores(self, asked: Histories) -> np.ndarray:
        states = self._network.states(
            asked, lambda ages: self._vectors[asked.item[:, ages]], self._lexicon, self._scale
        )
        scores = (
            (torch.from_numpy(states).to(self._targets.device) @ self._targets[: len(self.known)].T)
            .cpu()
            .numpy()
        )
        scores[asked.item[:, 0] < 0] = self._popular.standing
        return scores


def tuned(name: str, timeline: Timeline) -> Popularity | ItemToItem:
    """One of CLOSED_FORM, with the `settings` of the best NDCG@10 on a sample of the validation rows."""
    rows = timeline.held_out(Split.VALIDATION, TUNING_ROWS)

    def ndcg(lister: Lister) -> float:
        return gains(ranks(lister, timeline, rows, 10)[0], "ndcg", 10).sum()

    def decayed(lister: ItemToItem) -> ItemToItem:
        return max(map(lister.with_decay, DECAYS), key=ndcg)

    if name == "popularity":
        return max((Popularity(timeline, recent) for recent in RECENT), key=ndcg)
    # The decay is chosen for the first matrix, then the matrix for that decay, and then the decay again.
    listers = MATRICES[name](timeline)
    most = ndcg(leader := decayed(next(listers)))
    for lister in listers:
        if (gain := ndcg(lister := lister.with_decay(leader.settings["decay"]))) > most:
            leader, most = lister, gain
        del lister  # its matrix may take gigabytes
    return decayed(leader)


def _itemknn(timeline: Timeline) -> Iterator[ItemToItem]:
    """Cosines of the items' sets of users (Deshpande and Karypis, 2004)."""
    popular, chosen = Popularity(timeline), _chosen(timeline)
    by_item, norms, items = (
        chosen.T.tocsr(),
        np.sqrt(popular.counts, dtype=np.float32),
        np.arange(chosen.shape[1]),
    )
    for shrinkage in SHRINKAGES:
        parts = []
        for block in np.array_split(items, 1 + len(items) ** 2 // BLOCK):
            pairs = (by_item[block] @ chosen).tocoo()
            own, other = block[pairs.row], pairs.col
            cosines = pairs.data / (norms[own] * norms[other] + shrinkage) * (own != other)
            order = (own - cosines / np.float64(2) - popular.standing[other] * np.float64(1e-8)).argsort()
            place = np.arange(len(order)) - own[order].searchsorted(own[order])
            parts.append(
                [each[place < max(NEIGHBOURS)] for each in (cosines[order], own[order], other[order], place)]
            )
        cosines, own, other, place = map(np.concatenate, zip(*parts, strict=True))
        for count in NEIGHBOURS:
            kept = place < count
            matrix = csr_array((cosines[kept], (own[kept], other[kept])), (len(items), len(items)))
            yield ItemToItem(matrix, items, popular, neighbours=count, shrinkage=shrinkage)


def _ease(timeline: Timeline) -> Iterator[ItemToItem]:
    """Steck's closed form (2019): a ridge regression of each item on all the others."""
    popular = Popularity(timeline)
    items = np.sort(popular.standing.argsort()[-EASE_ITEMS:])
    chosen = _chosen(timeline)[:, items]
    together = (chosen.T @ chosen).tocsr()
    for penalty in PENALTIES:
        matrix = torch.from_numpy(together.toarray())
        matrix.diagonal().add_(penalty)
        matrix = torch.linalg.cholesky(matrix)
        matrix = torch.cholesky_inverse(matrix).T  # it is symmetric, and comes by columns
        matrix.div_(-matrix.diagonal()).fill_diagonal_(0)
        yield ItemToItem(matrix.contiguous().numpy(), items, popular, penalty=penalty)


def _chosen(timeline: Timeline) -> csr_array:
    reviews, rows = timeline.reviews, timeline.training
    pairs = reviews.user[rows], reviews.item[rows]
    return csr_array((np.ones(len(rows), np.float32), pairs), (reviews.users, reviews.items))


MATRICES = {"itemknn": _itemknn, "ease": _ease}
CLOSED_FORM = ("popularity", *MATRICES)
