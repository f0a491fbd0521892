"""The ranker's measurements, on one core and without Ray. docs/ranking.md has the results.

python -m benchmarks.ranking table CORPUS [--methods shuffled popularity itemknn ease sasrec]
python -m benchmarks.ranking cold CORPUS
python -m benchmarks.ranking labels CORPUS LABELS.csv --column category
python -m benchmarks.ranking epoch CORPUS --python PYTHON_WITH_RECTOOLS
python -m benchmarks.ranking large [--items 500000]
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy.sparse import csr_array

from transnets.config import TrainSettings
from transnets.corpus.reviews import NO_TIME, UNKNOWN, Reviews, Split, Texts
from transnets.corpus.store import Corpus
from transnets.corpus.tokens import encode
from transnets.evaluation.ranking import Ranked
from transnets.ranking.baselines import CLOSED_FORM, DECAYS, SASREC, Sequential, tuned
from transnets.ranking.fitting import fit_ranker
from transnets.ranking.lists import Limits, Lister, best, gains
from transnets.ranking.network import Design, Network
from transnets.ranking.ranker import Ranker
from transnets.ranking.timeline import LENGTH, Histories, Timeline, luck, no_texts
from transnets.ranking.words import Words
from transnets.training.ranking import RankingLearner, best_network, train_network

METHODS = ("shuffled", *CLOSED_FORM, "sasrec")
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Data:
    reviews: Reviews
    catalogue: Texts | None
    tokens: int

    @classmethod
    def of(cls, corpus: Corpus) -> Data:
        return cls(corpus.reviews, corpus.catalogue, len(corpus.vocabulary))

    def trained(self, design: Design) -> tuple[Timeline, Words, Network]:
        timeline, words = Timeline(self.reviews), Words.fit(self.reviews, self.catalogue, self.tokens)
        with tempfile.TemporaryDirectory() as folder:
            train_network(timeline, words, design, TrainSettings(), 0, folder, CPU)
            return timeline, words, best_network(folder, design)

    def ranker(self) -> Ranker:
        return fit_ranker(*self.trained(Design()))


def shuffled_texts(reviews: Reviews, catalogue: Texts | None) -> tuple[Reviews, Texts | None]:
    """The control for "the text helped": texts change places at random, reviews' within their split."""
    random = np.random.default_rng(0)

    def shuffled(texts: Texts, groups: np.ndarray) -> Texts:
        places, written = np.arange(len(texts)), texts.filled()
        for group in np.unique(groups):
            chosen = written & (groups == group)
            places[chosen] = random.permutation(places[chosen])
        return texts.take(places)

    entries = None if catalogue is None else shuffled(catalogue, np.zeros(len(catalogue)))
    return replace(reviews, texts=shuffled(reviews.texts, reviews.split)), entries


def table(data: Data, methods: list[str]) -> None:
    """Every test row, ranked by the ranker and by each of the others."""

    def build(name: str) -> Lister:
        if name == "shuffled":
            return Data(*shuffled_texts(data.reviews, data.catalogue), data.tokens).ranker()
        if name == "sasrec":
            return Sequential(*data.trained(SASREC))
        return data.ranker() if name == "ranker" else tuned(name, Timeline(data.reviews))

    for name in ("ranker", *methods):
        began = time.process_time()
        lister = build(name)
        timeline = lister.timeline if isinstance(lister, Ranker) else Timeline(data.reviews)
        ranked = Ranked.of(lister, timeline, Split.TEST)
        figures, seconds = ranked.figures(), time.process_time() - began
        line = "  ".join(f"{key} {figures[key]:.4f}" for key in ("recall@10", "ndcg@10", "coverage@10"))
        line += f"  liked {figures['liked']['ndcg@10']:.4f}" if figures["liked"] else ""
        if name == "ranker":
            ours, asked = ranked, timeline.before(timeline.held_out(Split.TEST, 200))
            line += f"  {agreement(lister, asked):.1%} of the exact list"
        else:
            line += "  ranker's lead {:+.4f} to {:+.4f}".format(*ours.against(ranked)["interval"])
        print(f"{name:11}{line}  {seconds:.0f} CPU s  {getattr(lister, 'settings', '')}", flush=True)


def agreement(ranker: Ranker, asked: Histories) -> float:
    """The share of `top`'s ten that are as good as the tenth best when the blend scores every item."""
    every = Limits(np.flatnonzero(~ranker.known), asked.had).apply(ranker.scores(asked))
    return float(np.mean(ranker.top(asked, 10).scores >= best(every, 10).scores[:, -1:] - 1e-4))


def counted(texts: Texts, owners: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """[owners, tokens]: how often each has each word, where text i belongs to `owners[i]`."""
    known = (texts.tokens != UNKNOWN).astype(np.float32)
    each = csr_array((known, texts.tokens.astype(np.int32), texts.offsets), (len(texts), shape[1]))
    return (
        csr_array(
            (np.ones(len(owners), np.float32), (owners, np.arange(len(owners)))), (shape[0], len(owners))
        )
        @ each
    )


def tfidf(counts: csr_array, like: csr_array | None = None) -> csr_array:
    """Rows of unit length, with logarithmic counts, and the IDF of the documents `like`."""
    like, weights = counts if like is None else like, counts.copy()
    rarity = np.log((1 + like.shape[0]) / (1 + (like > 0).sum(axis=0)))
    weights.data = (np.log1p(weights.data) * rarity[weights.indices]).astype(np.float32)
    return csr_array(weights / np.sqrt((weights * weights).sum(axis=1) + 1e-9)[:, None])


def cold(data: Data) -> None:
    """A tenth of the items are kept from training, and then ranked among themselves for their test rows."""
    reviews, shape = data.reviews, (data.reviews.items, data.tokens)
    is_new = luck(np.arange(reviews.items)) % 10 == 0
    new, entries = np.flatnonzero(is_new), data.catalogue or no_texts(reviews.items)
    kept = np.flatnonzero(~is_new[reviews.item] | (reviews.split == Split.TEST))
    arrays = {name: getattr(reviews, name)[kept] for name in ("user", "item", "rating", "time", "split")}
    lengths = np.diff(entries.offsets[: reviews.items + 1])
    tokens = entries.tokens[: lengths.sum()][np.repeat(~is_new, lengths)]
    warm = replace(reviews, texts=reviews.texts.take(kept), **arrays)
    ranker = Data(warm, Texts(tokens, np.append(0, np.cumsum(lengths * ~is_new))), data.tokens).ranker()

    rows = ranker.timeline.held_out(Split.TEST)
    rows = rows[is_new[warm.item[rows]]]
    asked, targets = ranker.timeline.before(rows), warm.item[rows][:, None]
    told = np.random.default_rng(0).permutation(reviews.rows(Split.TRAIN))
    told = told[
        pd.Series(told).groupby(reviews.item[told]).cumcount() < np.where(is_new, 5, 200)[reviews.item[told]]
    ]
    five, old = told[is_new[reviews.item[told]]], told[~is_new[reviews.item[told]]]
    said, said_of_old = (counted(reviews.texts.take(part), reviews.item[part], shape) for part in (told, old))
    listed = counted(entries.take(np.arange(reviews.items)), np.arange(reviews.items), shape)
    unknown = (
        np.full(len(five), -1),
        reviews.item[five],
        np.full(len(five), np.nan),
        np.full(len(five), NO_TIME),
    )
    cases = {
        "five reviews": (
            said,
            said + listed * ~is_new[:, None],
            ranker.add(*unknown, reviews.texts.take(five)),
        ),
        "catalogue": (listed, listed + said_of_old, ranker.describe(new, entries.take(new))),
    }

    def figures(items: np.ndarray) -> tuple[float, float]:
        hits = items == targets
        ranks = np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, np.inf)
        return gains(ranks, "ndcg", 10).mean(), gains(ranks, "recall", 10).mean()

    for name, (alone, both, told_ranker) in cases.items():
        if alone.nnz:
            tried = []  # the baseline gets whichever of its settings does best on these very rows
            for vectors in map(tfidf, (alone, both)):
                cosines = np.vstack([(vectors @ vectors[new].T).toarray(), np.zeros(len(new))])
                for decay in DECAYS:
                    scores = sum(decay**age * cosines[asked.item[:, age]] for age in range(LENGTH))
                    tried.append(figures(new[best(scores, 10).items]))
            ours, theirs = figures(told_ranker.top(asked, 10, candidates=new).items), max(tried)
            print(
                f"{name}: {len(rows)} rows, {len(new)} items; recall@10 and NDCG@10",
                f"{ours[1]:.4f} {ours[0]:.4f},",
                f"TF-IDF neighbours {theirs[1]:.4f} {theirs[0]:.4f}: {ours[0] / theirs[0] - 1:+.0%}",
                flush=True,
            )


def labels(data: Data, label: pd.Series, vocabulary: pa.Array, ranker: Ranker) -> None:
    """Precision at 10 by a label for each item, which the corpus must not hold. Its name is the wish."""
    reviews, shape = data.reviews, (len(label), data.tokens)
    codes, names = pd.factorize(label)
    rows, items = reviews.rows(Split.TRAIN), np.flatnonzero((codes >= 0) & ranker.known[: len(label)])
    counts = counted(reviews.texts.take(rows), reviews.item[rows], shape)
    if data.catalogue:
        counts = counts + counted(data.catalogue, np.arange(len(label)), shape)
    vectors, common = tfidf(counts), np.flatnonzero(np.bincount(codes[items]) >= 10)
    wishes = encode(pa.array(names[common].str.replace("/", " ")), vocabulary)
    wished = tfidf(counted(wishes, np.arange(len(common)), (len(common), data.tokens)), counts)
    cosines = Limits(items[:0], list(items[:, None])).apply((vectors[items] @ vectors.T).toarray())
    for name, wanted, ours, theirs in (
        ("similar", codes[items], ranker.similar(items, 10), best(cosines, 10)),
        ("wishes", common, ranker.search(wishes, 10), best((wished @ vectors.T).toarray(), 10)),
    ):
        ours, theirs = (np.mean(np.append(codes, -1)[top.items] == wanted[:, None]) for top in (ours, theirs))
        chance = np.bincount(codes[items])[wanted].mean() / len(items)
        print(
            f"{name}: {len(wanted)} asked; {ours:.3f}, TF-IDF {theirs:.3f}, chance {chance:.3f}", flush=True
        )


def epoch(data: Data, python: str) -> None:
    """The CPU time of an epoch, here and in RecTools, on the same training rows."""
    timeline, words = Timeline(data.reviews), Words.fit(data.reviews, data.catalogue, data.tokens)
    learner, seconds = RankingLearner(timeline, words, Design(), TrainSettings(), 0, CPU), []
    steps = learner.order.epoch_steps
    for start in range(0, 3 * steps, steps):
        began = time.process_time()
        for step, batch in enumerate(learner.batches(start, start + steps), start):
            learner.update(batch, step)
        seconds.append(time.process_time() - began)
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, [data.reviews.user[timeline.training], data.reviews.item[timeline.training]])
        script = Path(__file__).with_name("beside_rectools.py")
        theirs = float(subprocess.check_output([python, "-I", script, file.name], text=True).split()[-1])
    ours = np.median(seconds)
    print(f"{ours:.2f} CPU s, RecTools' SASRec {theirs:.1f}: {theirs / ours:.0f} times as fast")


def generated(items: int, length: int = 10) -> Data:
    """Shelves of 100 items. A user keeps to three, and an item's 12 words are partly its shelf's."""
    random, users, shelves, tokens = np.random.default_rng(0), items // 2, items // 100, 30_000
    user, place = np.divmod(np.arange(users * length, dtype=np.int32), length)
    liked = (shelves * random.random((users, 3)) ** 2).astype(int)
    item = liked[user, random.integers(3, size=len(user))] * 100 + (
        100 * random.random(len(user)) ** 2
    ).astype(int)
    kept = np.sort(np.unique(user.astype(np.int64) * items + item, return_index=True)[1])
    user, place, item = user[kept], place[kept], item[kept].astype(np.int32)
    words = (1 + (tokens - 1) * random.random((shelves, 16)) ** 2).astype(int)
    own = words[np.arange(items)[:, None] // 100, random.integers(16, size=(items, 6))]
    entries = np.hstack([own, 1 + (tokens - 1) * random.random(own.shape) ** 2]).astype(np.uint16)
    catalogue = Texts(entries.ravel(), np.arange(items + 1) * entries.shape[1])
    times = 86_400 * (random.integers(1000, size=users)[user] + place)
    split = np.where(user < 4000, (place - length + 3).clip(0), 0).astype(np.uint8)
    rating = random.integers(1, 6, len(user)).astype(np.float32)
    return Data(
        Reviews(user, item, rating, times, split, catalogue.take(item), users, items), catalogue, tokens
    )


def large(ranker: Ranker) -> None:
    """One user's top 10 at a time, from their number to the list."""
    users, seconds = np.arange(300), []
    for user in users:
        began = time.thread_time()
        ranker.top(ranker.timeline.of_users([user]), 10)
        seconds.append(time.thread_time() - began)
    middle, high = 1000 * np.percentile(seconds[1:], [50, 99])
    share = agreement(ranker, ranker.timeline.of_users(users[:100]))
    print(
        f"{ranker.known.sum():,} items: {middle:.1f} CPU ms, {high:.1f} at the 99th percentile;",
        f"{share:.1%} of the exact list",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("table", "cold", "labels", "epoch", "large"))
    parser.add_argument("corpus", nargs="?")
    parser.add_argument("labels", nargs="?", help="a CSV file with item_id and --column")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--column", default="category")
    parser.add_argument("--python", default="python")
    parser.add_argument("--items", type=int, default=500_000)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    if flags.what == "large":
        return large(generated(flags.items).ranker())
    if not flags.corpus or (flags.what == "labels" and not flags.labels):
        parser.error(f"{flags.what} needs more arguments")
    data = Data.of(corpus := Corpus(flags.corpus))
    if flags.what == "table":
        table(data, flags.methods)
    elif flags.what == "cold":
        cold(data)
    elif flags.what == "epoch":
        epoch(data, flags.python)
    else:
        label = (
            pd.read_csv(flags.labels, dtype=str).drop_duplicates("item_id").set_index("item_id")[flags.column]
        )
        ids = corpus.table("catalogue")["item_id"] if corpus.catalogue else corpus.names("items")
        labels(data, label.reindex(ids.to_pylist()), corpus.vocabulary, data.ranker())


if __name__ == "__main__":
    main()
