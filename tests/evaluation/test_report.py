import random

import numpy as np
import pytest
from scipy.stats import ttest_rel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import transnets
from tests.toy import corpus_of, noise_reviews, pairs_of, train_here
from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import paired
from transnets.evaluation.report import describe, verdict
from transnets.models.registry import MODELS


def test_paired_differences_agree_with_scipy():
    first, second = np.random.default_rng(0).normal(size=(2, 40)) ** 2
    expected, result = ttest_rel(first, second), paired(first, second)
    assert result["p_value"] == pytest.approx(expected.pvalue)
    assert result["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert paired(first, first)["interval"] == [0, 0]


@pytest.mark.parametrize(
    ("biases", "control", "words"),
    [
        ([-0.2, -0.1], [-0.2, -0.1], "0.922 instead of 0.949 (RMSE), on a scale from 1 to 5. That is 5.56%"),
        ([-0.2, -0.1], [-0.2, 0.01], "given the wrong words"),
        ([-0.2, 0.01], None, "level with"),
        ([0.1, 0.2], None, "did not help"),
    ],
)
def test_the_verdict_follows_the_intervals(biases, control, words):
    against_biases = {"interval": biases, "difference": np.mean(biases), "mse": 1.0, "rmse": 1.0}
    shuffled = {"interval": control, "difference": -0.05, "mse": 0.9, "rmse": 0.9**0.5}
    test = {"rmse": 0.85**0.5, "baselines": {"biases": against_biases, "other_words": shuffled}}
    assert words in verdict(test, (1, 5))


def test_a_gain_from_the_lengths_of_histories_is_not_credited_to_the_text(tmp_path):
    dice = random.Random(0)
    reviews = [
        {
            "user_id": f"u{user}",
            "item_id": f"i{item}",
            "rating": dice.randint(1, 3) + 2 * regular,
            "text": " ".join(dice.choices("abcdefghijklmnop", k=8)),
        }
        for user, regular in enumerate([False] * 3000 + [True] * 500)
        for item in dice.sample(range(100), 6 if regular else 1)
    ]
    changes = {"train.max_steps": 150, "train.batch_size": 100, "model.document_tokens": 40}
    report = train_here(
        tmp_path / "run", corpus_of(tmp_path, reviews), changes | {"model.name": "deepconn-revab"}
    )
    assert report["test"]["baselines"]["biases"]["interval"][1] < 0
    assert "given the wrong words" in report["verdict"]
    assert "but for model.document_tokens 40, ranker.name none, train.batch_size 100:" in describe(report)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_report_is_the_saved_models_error_on_each_test_row_once(corpus, tmp_path, recipe):
    report = train_here(
        tmp_path, corpus, {"recipe": recipe, "train.max_steps": 30, "train.learning_rate": 0.01}
    )
    reviews, test = corpus.reviews, report["test"]
    rows = reviews.rows(Split.TEST)
    predictions = (
        transnets.load(tmp_path, view="train").predict(pairs_of(corpus, rows))["prediction"].to_numpy()
    )
    assert test["rows"] == corpus.manifest.splits["test"]
    assert test["mse"] == pytest.approx(np.mean((predictions - reviews.rating[rows]) ** 2), abs=1e-5)
    assert test["spread"] == pytest.approx(predictions.std(), abs=1e-5)
    mean = reviews.rating[reviews.rows(Split.TRAIN)].mean()
    assert test["baselines"]["mean"]["mse"] == pytest.approx(
        np.mean((reviews.rating[rows] - mean) ** 2), abs=1e-5
    )
    assert f"{test['mse']:.4f}" in describe(report)


def test_the_default_recipe_is_never_worse_than_its_biases_on_validation_data(corpus, tmp_path):
    validation = train_here(tmp_path, corpus, {"train.max_steps": 3, "train.learning_rate": 1.0})[
        "validation"
    ]
    assert validation["mse"] <= validation["baselines"]["biases"]["mse"]


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return corpus_of(tmp_path_factory.mktemp("noise"), noise_reviews(9000))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_on_ratings_that_are_noise_which_the_text_gives_away_every_model_is_level_with_the_mean(
    noise, tmp_path, name, recipe
):
    """In training too, where no example comes twice. DeepCoNN reads its own review there, and is caught."""
    changes = {"train.max_steps": 200, "train.batch_size": 100, "train.learning_rate": 0.005}
    changes |= {"train.loss": "squared", "model.dropout": 0.1, "model.id_spread": 0.01, "model.filters": 32}
    changes |= {"recipe": recipe, "model.name": name, "model.document_tokens": 50, "model.reviews": 4}
    report = train_here(tmp_path, noise, changes | {"model.traits": 12})
    test, mean = report["test"], report["test"]["baselines"]["mean"]
    assert mean["interval"][1] >= 0
    if report["steps"]:
        losses = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss/source")
        in_training = np.mean([loss.value for loss in losses[-3:]]) / mean["mse"]
        assert in_training < 0.9 if name == "deepconn" else 0.95 < in_training < 1.15
    assert test["mse"] > 0.99 * mean["mse"]
    assert test["mse"] < 1.1 * mean["mse"] or (name, recipe) == ("deepconn", "paper")


def test_a_network_that_earns_nothing_stops_after_its_trial(noise, tmp_path):
    changes = {"train.batch_size": 4, "model.document_tokens": 9, "model.filters": 4, "model.traits": 0}
    report = train_here(tmp_path, noise, changes | {"train.validate_every": 500})
    assert (report["steps"], report["trust"]["network"]) == (1000, 0)  # an epoch would be over 5,000
