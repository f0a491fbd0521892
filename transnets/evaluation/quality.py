"""How good the recommendations and the explanations are, judged by held-out reviews."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from transnets.config import MOST_CUTOFF
from transnets.corpus.reviews import UNKNOWN, Split, Texts
from transnets.errors import UserError
from transnets.evaluation.metrics import paired
from transnets.evaluation.ranking import ranking_figures
from transnets.predictor.explaining import nearest_reviews
from transnets.predictor.predictor import Predictor
from transnets.predictor.stacking import Weight
from transnets.predictor.top import ByRating
from transnets.predictor.words import word_rarity
from transnets.ranking.baselines import tuned
from transnets.ranking.timeline import LIKED, Timeline

TOP, SAMPLE = 10, 2000


def evaluate(
    run: str,
    count: int | None,
    split: Split = Split.TEST,
    allow_model: str | None = None,
    cutoffs: Sequence[int] = (),
) -> dict[str, Any]:
    """Each measure, on up to `count` rows of `split`. The model knows the training split alone.

    With no `count`, the ranker is judged on every row, and the rest on SAMPLE.
    """
    if not all(1 <= k <= MOST_CUTOFF for k in cutoffs):
        raise UserError(f"--k must be from 1 to {MOST_CUTOFF:,}")
    if count is not None and count < 2:
        raise UserError(f"it takes at least 2 reviews to measure anything, not {count}")
    predictor = Predictor.load(run, "train", allow_model)
    figures: dict[str, Any] = {
        "split": split.name.lower(),
        "ranker": predictor.settings.ranker.name,
        "ranking": ranking_quality(predictor, count or SAMPLE, split),
    }
    if predictor.ranks:
        timeline = Timeline(predictor.known.reviews)
        others, cutoffs = (
            {"popularity": tuned("popularity", timeline)},
            cutoffs or predictor.settings.ranker.cutoffs,
        )
        figures["next_item"], _ = ranking_figures(
            predictor.ranker, others, timeline, split, cutoffs, count or len(timeline.order)
        )
    if "explain" in predictor.kind.answers:
        figures["explanations"] = explanation_quality(predictor, count or SAMPLE, split)
    return figures


def ranking_quality(predictor: Predictor, count: int, split: Split = Split.TEST) -> dict[str, Any] | None:
    """Where an item that the user went on to like stands, by predicted rating, among all new to them.

    An item with no training review is a miss, and ties are broken at random. None if too few were liked.
    """
    known, random, (low, high) = predictor.known, np.random.default_rng(0), predictor.corpus.scale
    reviews = known.reviews
    rows = reviews.rows(split)
    rows = random.permutation(rows[reviews.rating[rows] >= low + LIKED * (high - low)])[:count]
    if len(rows) < 2 or not predictor.rates:
        return None
    plain = replace(predictor, weights={"network": Weight(0)})
    plain.base = predictor.biases.effects()
    model, biased = ByRating(predictor), ByRating(plain)
    popularity = known.index.counts("item", model.items)
    ranks = np.full((3, len(rows)), np.inf)
    for index, (user, item) in enumerate(zip(reviews.user[rows].tolist(), reviews.item[rows], strict=True)):
        place, luck = model.items.searchsorted(item), random.random()
        if place < len(model.items) and model.items[place] == item:
            had = model.had_by(user)
            for method, scores in enumerate((model.scores(user), biased.scores(user), popularity * 1.0)):
                scores[had] = -np.inf
                ahead, level = (
                    np.count_nonzero(scores > scores[place]),
                    np.count_nonzero(scores == scores[place]),
                )
                ranks[method, index] = 1 + ahead + int(luck * level)
    hits = ranks <= TOP
    measures = {"ndcg": hits / np.log2(1 + ranks), "hit_rate": hits * 1.0}
    return {"rows": len(rows), "k": TOP, "items": len(model.items)} | _beside(
        measures, ("biases", "popularity")
    )


def explanation_quality(predictor: Predictor, count: int, split: Split) -> dict[str, Any] | None:
    """How like the user's real review the first explanation is. None if too few items offer a choice."""
    worded, reviews, random = predictor.known.worded, predictor.known.reviews, np.random.default_rng(0)
    rows = reviews.rows(split)
    rows = rows[rows < reviews.complete]
    rows = random.permutation(rows[worded.counts("item", reviews.item[rows]) >= 2])[:count]
    if len(rows) < 2:
        return None
    users, items = reviews.user[rows], reviews.item[rows]
    chosen = np.empty((5, len(rows)), int)
    chosen[0] = nearest_reviews(predictor, users, items, 1).rows
    chosen[3] = nearest_reviews(predictor, users, items, 1, wording=False).rows
    chosen[4] = nearest_reviews(predictor, users, items, 1, encoding=False).rows
    for index, (item, prediction) in enumerate(
        zip(items.tolist(), predictor.predict(users, items), strict=True)
    ):
        others = worded.members("item", item)
        gaps = np.nan_to_num(np.abs(reviews.rating[others] - prediction), nan=np.inf)
        chosen[1:3, index] = random.choice(others), random.choice(others[gaps == gaps.min()])

    if predictor.words:  # it has counted these very rows
        idf = predictor.words.rarity**2
    else:
        idf = word_rarity(reviews.texts, worded.rows, len(predictor.corpus.vectors)) ** 2
    real, *shown = (_counts(reviews.texts.take(each), len(idf)) for each in (rows, *chosen))
    measures = {
        "rating_gap": np.abs(
            np.nan_to_num(reviews.rating[chosen], nan=predictor.biases.mean) - reviews.rating[rows]
        ).astype(float),
        "cosine": np.stack([_cosines(real * idf, each * idf) for each in shown]),
        "rouge_1": np.stack([_overlaps(real, each) for each in shown]),
    }
    return {"rows": len(rows)} | _beside(
        measures, ("random", "nearest_rating", "encoding_alone", "wording_alone")
    )


def _beside(measures: dict[str, np.ndarray], baselines: tuple[str, ...]) -> dict[str, Any]:
    """Each measure is [methods, rows], with the model first. Differences are the model less a baseline."""
    figures: dict[str, Any] = {"measures": {}}
    for name, (ours, *theirs) in measures.items():
        figures["measures"][name] = {"model": {"mean": float(ours.mean())}} | {
            baseline: {"mean": float(values.mean()), **paired(ours, values)}
            for baseline, values in zip(baselines, theirs, strict=True)
        }
    return figures


def _counts(texts: Texts, words: int) -> csr_array:
    known = (texts.tokens != UNKNOWN).astype(float)
    counts = csr_array((known, texts.tokens.astype(np.int64), texts.offsets.copy()), (len(texts), words))
    counts.sum_duplicates()
    return counts


def _cosines(first: csr_array, second: csr_array) -> np.ndarray:
    lengths = np.sqrt((first * first).sum(axis=1) * (second * second).sum(axis=1))
    return (first * second).sum(axis=1) / np.maximum(lengths, 1e-30)


def _overlaps(first: csr_array, second: csr_array) -> np.ndarray:
    """The F1 score of the words in common."""
    return 2 * first.minimum(second).sum(axis=1) / np.maximum((first + second).sum(axis=1), 1)
