import numpy as np
import pytest
from scipy.stats import ttest_rel

import transnets
from tests.toy import corpus_of, noise_reviews, pairs_of, train_here
from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import paired
from transnets.evaluation.report import describe, verdict
from transnets.models.catalogue import MODELS


def test_paired_differences_agree_with_scipy():
    ratings, first, second = np.random.default_rng(0).normal(size=(3, 40))
    expected = ttest_rel((first - ratings) ** 2, (second - ratings) ** 2)
    result = paired(first, second, ratings)
    assert result["p_value"] == pytest.approx(expected.pvalue)
    assert result["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert paired(first, first, ratings) == {"difference": 0, "interval": [0, 0], "p_value": 1}


@pytest.mark.parametrize(
    ("interval", "words"),
    [([-0.2, -0.1], "The text helped"), ([-0.2, 0.01], "not measurably"), ([0.1, 0.2], "did not help")],
)
def test_the_verdict_follows_the_interval(interval, words):
    assert words in verdict(
        {"interval": interval, "difference": np.mean(interval), "mse": 1.0}, reads_text=True, uses_ids=False
    )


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
    return corpus_of(tmp_path_factory.mktemp("noise"), noise_reviews())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_no_model_beats_the_mean_when_ratings_are_noise_that_the_text_gives_away(
    noise, tmp_path, name, recipe
):
    changes = {"train.max_steps": 300, "train.batch_size": 100, "train.learning_rate": 0.005}
    test = train_here(
        tmp_path, noise, changes | {"recipe": recipe, "model.name": name, "model.document_tokens": 50}
    )["test"]
    assert test["baselines"]["mean"]["interval"][1] >= 0
    assert test["mse"] > 0.99 * test["baselines"]["mean"]["mse"]
