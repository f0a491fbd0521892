"""A comparison's rows, statistics and tables, from made-up predictions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

from transnets import storage
from transnets.config import Settings, flatten, override
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.evaluation.metrics import paired
from transnets.experiments.comparison import Scored, compared
from transnets.experiments.lineup import DESIGNS, LEAKY, RANKERS, CompareSettings, lineup
from transnets.experiments.tables import describe, latex, markdown, tables, write_tables
from transnets.runs.folder import RunFolder
from transnets.runs.watch import tracking


@pytest.fixture
def ratings(corpus):
    return corpus.reviews.rating[corpus.reviews.rows(Split.TEST)].astype(float)


@pytest.fixture
def comparison(corpus, ratings):
    scored = {
        "bias": [Scored(0, ratings + 0.5, 0.9)],
        "deepconn": [Scored(0, ratings + 1, 0.7), Scored(1, ratings - 2, 0.9)],
        LEAKY: [Scored(0, ratings)],
    }
    return compared(corpus, CompareSettings([*scored, "mf"]), scored, {"mf": "it diverged"})


def test_the_papers_models_get_the_papers_recipe_and_the_users_settings():
    rows = lineup(override(Settings(), {"model.filters": 7}), CompareSettings(seeds=[3, 4]))
    assert [name for name, runs in rows.items() if runs[0].recipe == "default"] == ["default", *RANKERS]
    assert (rows["transnet"][0].train.loss, rows["default"][0].train.loss) == ("absolute", "squared")
    assert {run.model.filters for runs in rows.values() for run in runs} == {7}
    assert ([run.seed for run in rows["mf"]], len(rows["bias"])) == ([3, 4], 1)
    assert LEAKY not in rows


def test_each_rejected_design_differs_from_transnet_in_one_setting():
    choice = CompareSettings(["transnet", *DESIGNS])
    rows = lineup(override(Settings(), {"model.target_steps": 30}), choice)
    plain, *designs = (flatten(runs[0]).items() for runs in rows.values())
    assert [{k: v for k, v in design if (k, v) not in plain} for design in designs] == [
        {"model.joint_loss": True},
        {"model.target_steps": 30},
        {"model.shared_encoder": True},
        {"model.transform_dropout": False},
    ]
    assert choice.pairs == [(design, "transnet") for design in DESIGNS]


def test_one_seed_gives_the_paired_t_test_with_bonferronis_correction():
    ours, theirs = np.random.default_rng(0).exponential([[1.0], [1.5]], (2, 500))
    expected, found = ttest_rel(ours, theirs), paired(ours[None], theirs[None], 5)
    assert found["p_value"] == pytest.approx(5 * expected.pvalue)
    assert found["interval"] == pytest.approx(tuple(expected.confidence_interval(0.99)))
    assert paired(ours[None], ours[None], 5)["p_value"] == 1


def test_where_only_seeds_differ_it_is_welchs_test():
    ours, theirs = np.array([1.0, 1.3, 0.8]), np.array([1.2, 1.25, 1.1])
    found = paired(ours[:, None] * np.ones(1000), theirs[:, None] * np.ones(1000), 1)
    assert found["p_value"] == pytest.approx(ttest_ind(ours, theirs, equal_var=False).pvalue)


def test_the_best_is_picked_on_validation_and_is_never_the_leak(comparison):
    models = comparison["models"]
    assert comparison["best"] == "deepconn"
    assert [models[name]["mse"] for name in ("bias", "deepconn", LEAKY)] == [0.25, 2.5, 0]
    assert (models["deepconn"]["mae"], models["deepconn"]["mse_sd"]) == pytest.approx((1.5, 4.5**0.5))
    assert f"{LEAKY} (illustration)" in describe(comparison)
    assert "mf failed: it diverged" in describe(comparison)


def test_groups_count_training_reviews_and_cover_every_row(corpus, ratings):
    reviews = corpus.reviews
    cold = ~np.isin(reviews.item[reviews.rows(Split.TEST)], reviews.item[reviews.rows(Split.TRAIN)])
    found = compared(corpus, CompareSettings(["mf"]), {"mf": [Scored(0, ratings + cold, 1.0)]}, {})
    sizes = found["data"]["test_rows_by_item_reviews"]
    assert (sizes["0"], sum(sizes.values())) == (cold.sum(), len(ratings))
    assert found["models"]["mf"]["mse_by_item_reviews"] == dict.fromkeys(sizes, 0) | {"0": 1}


def test_a_users_text_stays_text(comparison):
    comparison["data"]["source"] = ["/in/<b>a_b|c & 5%\n\\input{x} [y](z).csv"]
    table = tables(comparison)[0]
    assert r"&lt;b>a\_b\|c &amp; 5% \\input{x} \[y\](z).csv" in markdown(table)
    assert r"\textless{}b\textgreater{}a\_b\textbar{}c \& 5\% \textbackslash{}input\{x\}" in latex(table)


def ranked(name, seed, validation, predictions=(), **departures):
    figures = {"validation": {"ndcg@10": validation}, "test": {"rows": 3, "ndcg@10": 0.2}}
    gains = np.array([0.1, 0.2, validation])
    return Scored(seed, np.array(predictions), 1.0, f"models/{name}/seed-{seed}", figures, gains, departures)


def test_the_title_names_the_reviews_wherever_the_other_files_lie(corpus, ratings):
    source = [{"url": "s3://b/in/a.csv"}, {"url": "s3://b/in/b.csv"}, {"url": "/c.csv", "as": "catalogue"}]
    (corpus := Corpus(corpus.url)).manifest = replace(corpus.manifest, source=source)
    found = compared(corpus, CompareSettings(["mf"]), {"mf": [Scored(0, ratings, 1.0)]}, {})
    assert tables(found)[0].title == "Errors on in (random split)"


def test_a_ranker_is_the_reference_of_the_ranking_table_alone(corpus, ratings):
    scored = {
        "bias": [Scored(0, ratings + 1, 2.0)],
        "default": [ranked("default", 0, 0.9, ratings)],
        "sasrec": [ranked("sasrec", 0, 0.3, **{"ranker.width": 32})],
    }
    found = compared(corpus, CompareSettings([*scored], against="sasrec"), scored, {})
    assert [(test["model"], test["against"]) for test in found["comparisons"]] == [("default", "bias")]
    assert found["ranking"]["against"] == "sasrec"
    assert found["ranking"]["models"]["default"]["paired"]["difference"] == pytest.approx(0.2)
    assert "sasrec departs from its recipe: ranker.width 32." in tables(found)[1].note


def test_with_no_ratings_a_comparison_stands_for_the_defaults_best_seed(corpus, tmp_path):
    storage.write_json(f"{tmp_path}/compare.json", {})
    storage.write_json(f"{tmp_path}/models/default/seed-1/model/model.json", {})
    scored = {"ease": [ranked("ease", 0, 0.9)]}
    write_tables(str(tmp_path), compared(corpus, CompareSettings([*scored]), scored, {}))
    with pytest.raises(UserError, match="only baselines of ranking"):
        RunFolder(str(tmp_path)).require_model()
    scored["default"] = [ranked("default", seed, ndcg) for seed, ndcg in enumerate([0.3, 0.5, 0.4])]
    write_tables(str(tmp_path), compared(corpus, CompareSettings([*scored]), scored, {}))
    assert RunFolder(str(tmp_path)).require_model().url == f"{tmp_path}/models/default/seed-1"


def test_mlflow_takes_every_figure_of_a_comparison(comparison, mlflow_runs):
    comparison["models"]["bias"]["mse_by_item_reviews"] |= {"100+": 0.5, "a<b>": 0.7}
    with tracking(override(Settings(), {"run.dir": "runs/table", "run.track": "mlflow"})) as tracker:
        tracker.add("comparison.json", comparison)
    run = mlflow_runs()[1]["table"]
    assert run.info.status == "FINISHED"
    assert run.data.metrics["report/models/bias/mse_by_item_reviews/100_plus"] == 0.5
