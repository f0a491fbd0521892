import numpy as np
import pandas as pd
import pytest

import transnets
from benchmarks.text import hidden
from transnets.config import DataSettings
from transnets.evaluation.quality import evaluate
from transnets.evaluation.report import describe_quality


@pytest.fixture(scope="module")
def quality(trusting):
    return evaluate(str(trusting), 10_000)


def test_ranking_figures_are_those_of_the_train_views_own_lists(trusting, quality):
    model = transnets.load(trusting, view="train")
    liked = model.test_reviews().to_pandas().query("rating >= 4")
    ranks = liked.merge(model.recommend(liked["user_id"].drop_duplicates()), on=["user_id", "item_id"])[
        "rank"
    ]
    figures = quality["ranking"]["measures"]
    assert quality["ranking"]["rows"] == len(liked) > len(ranks) > 0
    assert figures["hit_rate"]["model"]["mean"] == pytest.approx(len(ranks) / len(liked))
    assert figures["ndcg"]["model"]["mean"] == pytest.approx((1 / np.log2(1 + ranks)).sum() / len(liked))


def test_explanation_figures_are_those_of_the_reviews_shown(trusting, quality):
    model = transnets.load(trusting, view="train")
    real = model.test_reviews().to_pandas()
    shown = model.explain(real, k=2).groupby(["user_id", "item_id"]).filter(lambda group: len(group) == 2)
    both = real.merge(shown.query("rank == 1"), on=["user_id", "item_id"])
    gap = quality["explanations"]["measures"]["rating_gap"]["model"]["mean"]
    assert gap == pytest.approx((both["rating_x"] - both["rating_y"]).abs().mean())
    assert f"{gap:.4f}" in describe_quality(quality)
    for measure in ("cosine", "rouge_1"):
        assert all(0.2 < each["mean"] < 1 for each in quality["explanations"]["measures"][measure].values())


def test_explanations_are_more_like_the_real_review_than_a_random_one(quality):
    for measure in ("cosine", "rouge_1"):
        figures = quality["explanations"]["measures"][measure]
        assert figures["model"]["mean"] > figures["random"]["mean"]


def test_the_words_of_hidden_items_recover_their_ratings_gain_and_shuffled_words_do_not(tmp_path):
    dice, said = np.random.default_rng(0), ["awful", "poor", "fair", "good", "superb"]
    reviews = pd.DataFrame({"user_id": np.arange(1600), "item_id": np.arange(1600) % 80}).astype(str)
    reviews["rating"] = 1 + np.arange(1600) % 4 + dice.integers(2, size=1600)
    reviews["text"] = [f"it was {said[stars - 1]}" for stars in reviews["rating"]]
    reviews.to_parquet(source := tmp_path / "reviews.parquet")
    errors = hidden("item_id")(DataSettings(source=str(source)), tmp_path)[0].mean(numeric_only=True)
    shares = (errors["biases"] - errors) / (errors["biases"] - errors["biases with ratings"])
    assert shares["words shuffled"] < 0.2 < 0.9 < shares["words"] < 1.1
