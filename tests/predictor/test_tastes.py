"""Tastes, the traits that they are fitted on, and what the network is told of them."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import transnets
from tests.toy import corpus_of, learner_of, pairs_of, settings_with, train_here, write_reviews
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.corpus.reviews import Split
from transnets.evaluation.report import describe
from transnets.kernels.ridge import solve_each
from transnets.predictor import tastes as tastes_module
from transnets.predictor.known import Known
from transnets.predictor.predictor import Predictor
from transnets.predictor.tastes import TERMS, _Regressions
from transnets.predictor.traits import GROWTH, fit_traits

KINDS = ["hoppy bitter pine", "sweet malt toffee", "sour tart cherry", "dark roast coffee"]
QUICK = {"train.max_steps": 5, "model.traits": 12, "model.document_tokens": 30}


def beers():
    """Each user loves one kind and hates the next. An item has few ratings, but its words give its kind."""
    dice = random.Random(0)
    for user in range(150):
        for item in dice.sample(range(1200), 40):
            liking = {0: 1, 1: -1}.get((item - user) % 4, 0)
            yield {
                "user_id": f"u{user}",
                "item_id": f"i{item}",
                "rating": round(min(5, max(1, dice.gauss(3 + liking, 0.4))), 1),
                "text": f"{KINDS[item % 4]} {' '.join(dice.choices('abcdefghijklmnop', k=4))} {item % 50}",
                "time": 10**9 + dice.randrange(10**8),
            }


@pytest.fixture(scope="module")
def cellar(tmp_path_factory):
    return corpus_of(tmp_path_factory.mktemp("beers"), beers())


@pytest.fixture(scope="module")
def run(cellar, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, train_here(folder, cellar, QUICK)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=9), st.integers(1, 6))
def test_each_regression_and_its_left_out_errors_are_the_textbooks(counts, width):
    random, starts = np.random.default_rng(0), np.cumsum([0, *counts])
    features, targets = random.normal(size=(starts[-1], width)), random.normal(size=starts[-1])
    found = solve_each(starts, lambda rows: torch.tensor(features).float()[rows], width, targets)

    def solved(rows):
        return np.linalg.solve(
            features[rows].T @ features[rows] + np.eye(width), targets[rows] @ features[rows]
        )

    learnt = np.zeros((width, width))
    for owner, rows in enumerate(np.split(np.arange(starts[-1]), starts[1:-1])):
        np.testing.assert_allclose(found.weights[owner], solved(rows), atol=1e-4)
        learnt += np.eye(width) - np.linalg.inv(features[rows].T @ features[rows] + np.eye(width))
        for row in rows:
            error = targets[row] - features[row] @ solved(rows[rows != row])
            assert found.errors[row] / (1 - found.leverages[row]) == pytest.approx(error, abs=1e-3)
    np.testing.assert_allclose(found.learnt, learnt, atol=1e-4)


def test_a_long_history_of_like_rows_is_solved():
    kinds = torch.randn(3, 100, generator=torch.Generator().manual_seed(0)) * 30
    found = solve_each(np.array([0, 9000]), lambda rows: kinds[rows % 3], 100, np.arange(9000) % 3)
    assert np.isfinite(found.weights).all()


@pytest.mark.parametrize(("side", "other"), [("user", "item"), ("item", "user")])
def test_a_shift_is_what_leaving_the_row_out_does_to_the_traits(cellar, side, other):
    known = Known.of(cellar, settings_with(), Split.TRAIN)
    traits, owners = fit_traits(known, side, 12), np.arange(len(known.index.sizes(side)) - 1)
    whole = traits.of(known, side, owners)
    directions = np.random.default_rng(0).normal(size=(1300, whole.shape[1])).astype(np.float32)
    shifts, of_rows = traits.shifts(known, side, owners, directions), getattr(known.reviews, side)
    by_size = known.rows[np.argsort(known.index.counts(side, of_rows[known.rows]), kind="stable")]
    for row in by_size[::500]:  # the first is its item's only one
        rest = Known(cellar, known.reviews, known.rows[known.rows != row], known.limit)
        change = traits.of(rest, side, of_rows[[row]])[0] - whole[of_rows[row]]
        assert shifts[row] == pytest.approx(change @ directions[getattr(known.reviews, other)[row]], abs=1e-4)


def test_a_prior_learnt_from_some_users_serves_them_all(cellar, monkeypatch):
    def errors_and_solves():
        solves.clear()
        predictor = Predictor.fit(settings_with(QUICK), cellar)
        rows = predictor.known.reviews.rows(Split.TEST)
        rated, others = predictor.rated(rows), predictor.known.reviews.user[rows] % 3 > 0
        return np.mean((rated.biases + rated.terms["taste"] - rated.ratings)[others] ** 2), list(solves)

    solves, solve = [], _Regressions.solve

    def counted(regressions, *arguments, **options):
        solves.extend([len(regressions.owners)] * (regressions.side == "user"))
        return solve(regressions, *arguments, **options)

    monkeypatch.setattr(_Regressions, "solve", counted)
    whole, _ = errors_and_solves()
    monkeypatch.setattr(tastes_module, "PRIOR_ROWS", 1)
    monkeypatch.setattr(tastes_module, "PRIOR_OWNERS", 50)
    sampled, (*rounds, last) = errors_and_solves()
    assert (set(rounds), last) == ({50}, 150)
    assert sampled == pytest.approx(whole, rel=0.1)


def test_owners_solved_some_at_a_time_get_the_tastes_that_they_get_at_once(cellar, monkeypatch):
    monkeypatch.setattr(tastes_module, "PRIOR_ROWS", 1)
    monkeypatch.setattr(tastes_module, "PRIOR_OWNERS", 50)
    whole = Predictor.fit(settings_with(QUICK), cellar).tastes
    monkeypatch.setattr(tastes_module, "SOLVED_ROWS", 700)
    parts = Predictor.fit(settings_with(QUICK), cellar).tastes
    assert "taste" in whole
    assert list(parts) == list(whole)
    for name, table in product(whole, ("weights", "noise", "left_out")):
        np.testing.assert_allclose(getattr(parts[name], table), getattr(whole[name], table), atol=1e-3)


def test_tastes_in_words_gain_most_of_what_there_is_and_lose_it_to_shuffled_texts(run):
    report = run[1]
    test, baselines = report["test"], report["test"]["baselines"]
    assert test["mse"] < 0.4 * min(baselines["biases"]["mse"], baselines["other_words"]["mse"])
    assert report["parts"]["taste"]["interval"][1] < 0
    assert list(report["parts"].values())[-1]["mse"] == pytest.approx(test["mse"], rel=1e-4)
    assert sum(part["difference"] for part in report["parts"].values()) == pytest.approx(
        baselines["biases"]["difference"], rel=1e-4
    )
    printed = describe(report | {"trust": report["trust"] | {"network": 0}})
    assert "\nno network " in printed
    assert "\ntransnet " not in printed
    assert "+ each user's taste in items" in printed


def test_a_new_users_taste_and_a_new_items_words_count_at_once(run):
    model = transnets.load(run[0])
    liked = [("guest", f"i{item}", 3 + {0: 1, 1: -1}.get(item % 4, 0), f"Fine {item}") for item in range(24)]
    brewed = [(f"critic-{n}", f"new-{kind}", 3, f"{KINDS[kind]} a b c") for kind in (0, 1) for n in range(3)]
    grown = model.with_reviews(pd.DataFrame(liked + brewed, columns=["user_id", "item_id", "rating", "text"]))
    for user, items in ("guest", ["i100", "i101"]), ("u0", ["new-0", "new-1"]), ("guest", ["new-0", "new-1"]):
        before, after = (-np.diff(each.predict(user, items)["prediction"])[0] for each in (model, grown))
        assert abs(before) < 0.4 < 1.2 < after
    top = grown.recommend("guest", k=20).to_pandas()
    assert all(item.endswith("-0") or int(item[1:]) % 4 == 0 for item in top["item_id"])
    np.testing.assert_allclose(top["prediction"], grown.predict(top)["prediction"], atol=1e-4)


def test_a_pairs_own_review_and_rating_hardly_reach_its_prediction(run):
    model, first = transnets.load(run[0]), next(beers())
    same, hated, loved = (
        model.with_reviews(pd.DataFrame([first | changes]))
        .predict(first["user_id"], first["item_id"])
        .prediction
        for changes in ({}, {"rating": 1, "text": KINDS[1]}, {"rating": 5, "text": KINDS[2]})
    )
    assert same == pytest.approx(model.predict(first["user_id"], first["item_id"]).prediction, abs=0.01)
    assert hated == pytest.approx(loved, abs=0.1)


def test_every_closed_form_part_of_the_all_view_has_learnt_from_the_held_out_rows(run, cellar):
    whole, trained = (transnets.load(run[0], view=view) for view in ("all", "train"))
    for part in (lambda p: p.words.weights, lambda p: p.phrases.rarity, lambda p: p.tastes["taste"].root):
        assert not np.array_equal(part(whole.predictor), part(trained.predictor))
    rows = cellar.reviews.rows(Split.TEST)
    stored, afresh = whole.predictor, replace(whole.predictor, encoded={})
    np.testing.assert_allclose(
        *(each.predict(*stored.known.pairs(rows)) for each in (stored, afresh)), atol=1e-4
    )
    errors = trained.predict(pairs_of(cellar, rows))["prediction"].to_numpy() - cellar.reviews.rating[rows]
    assert np.mean(errors**2) == pytest.approx(run[1]["test"]["mse"], abs=1e-5)


def test_a_training_example_is_left_as_much_to_learn_as_a_validation_row(cellar):
    learner = learner_of(cellar, QUICK | {"train.batch_size": 2000})
    batch, predictor = next(learner.batches(0, 1)), learner.predictor
    assert batch.rating.square().mean() == pytest.approx(learner.baselines()["closed_forms"], rel=0.2)
    held_out = predictor.context(*predictor.known.pairs(predictor.validation_rows))
    np.testing.assert_allclose(batch.context.std(dim=0)[:5], held_out.std(axis=0)[:5], rtol=0.3, atol=0.02)


def test_under_a_split_by_time_no_later_rating_reaches_a_training_example(tmp_path):
    rows = list(beers())
    middle = np.median([row["time"] for row in rows])
    flipped = [row | {"rating": 6 - row["rating"]} if row["time"] > middle else row for row in rows]
    found, shrinkage = [], None
    for name, reviews in {"plain": rows, "flipped": flipped}.items():
        data = DataSettings(source=write_reviews(tmp_path / f"{name}.jsonl", reviews), split="time")
        predictor = Predictor.fit(settings_with(QUICK), build_corpus(data, str(tmp_path / name)))
        shrinkage = shrinkage or predictor.shrinkage  # tuned settings and scales are no example's own
        base, context = replace(predictor, shrinkage=shrinkage).examples()
        context[:, :2] *= predictor.deviation
        times = predictor.known.reviews.time
        found.append(np.column_stack([base.left_out, context]))
    early = (times <= middle) & (times > times.min())
    np.testing.assert_allclose(found[0][early], found[1][early], atol=1e-5)
    assert np.abs(found[0] - found[1]).max() > 0.1


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dated")
    data = DataSettings(source=write_reviews(folder / "reviews.jsonl", beers()), split="time")
    return Predictor.fit(settings_with(QUICK), build_corpus(data, str(folder / "corpus")))


@pytest.mark.parametrize("side", ["user", "item"])
def test_traits_so_far_are_those_of_most_of_the_owners_earlier_rows(dated, side):
    known, traits = dated.known, fit_traits(dated.known, side, 12)
    owners, times = getattr(known.reviews, side), known.reviews.time
    table, lines = traits.so_far(known, side, np.unique(owners[known.rows]))
    for row in known.rows[::150]:
        own = known.index.members(side, owners[row])
        earlier = own[times[own].argsort()][: np.count_nonzero(times[own] < times[row])]
        counts = range(int(np.ceil(len(earlier) / GROWTH / 1.2)), len(earlier) + 1)
        pasts = (Known(known.corpus, known.reviews, earlier[:count], known.limit) for count in counts)
        assert any(np.allclose(traits.of(past, side, owners[[row]]), table[lines[row]]) for past in pasts)


@pytest.mark.parametrize("side", TERMS.values())
def test_under_a_split_by_time_no_later_row_reaches_a_tastes_example(dated, side):
    known, taste = dated.known, dated.tastes["taste"]
    tastes = taste._replace(traits=fit_traits(known, "item" if side == "user" else "user", 12))
    middle, owners = np.median(known.reviews.time), np.arange(len(known.index.sizes(side)) - 1)
    past = Known(known.corpus, known.reviews, known.rows[known.reviews.time[known.rows] <= middle], 30)
    found = []
    for each in known, past:
        regressions = _Regressions(each, replace(dated, known=each).biases, side, owners, tastes, taste)
        examples = regressions.features[regressions.others], regressions.bias, regressions.scales
        times = known.reviews.time[regressions.rows]
        kept = (times <= middle) & (times > times.min())  # the first has only the whole mean to go by
        found.append(np.column_stack([*examples, regressions.targets])[kept])
    assert found[0].any(axis=0).sum() > 10
    np.testing.assert_allclose(*found, atol=1e-5)


def test_under_a_split_by_time_a_learners_documents_hold_only_earlier_reviews(tmp_path):
    rows = [row | {"text": f"review{number}", "time": 10**9 + number} for number, row in enumerate(beers())]
    data = DataSettings(source=write_reviews(tmp_path / "reviews.jsonl", rows), split="time")
    corpus = build_corpus(data, str(tmp_path / "corpus"))
    written = np.array(
        [-1, *(int(word.removeprefix("review")) for word in corpus.vocabulary[1:].to_pylist())]
    )
    batch = next(learner_of(corpus, QUICK).batches(0, 1))
    for tokens, lengths in batch.user_document, batch.item_document:
        read = written[tokens.numpy() * (np.arange(tokens.shape[1]) < lengths.numpy()[:, None])]
        assert read.max() > 0
        assert (read.max(axis=1) < written[batch.review.tokens.numpy()[:, 0]]).all()


def test_a_historys_ratings_give_a_visitor_a_taste(run):
    model, items = transnets.load(run[0]), [f"i{n}" for n in range(100, 300)]
    history = pd.DataFrame({"item_id": [f"i{n}" for n in range(24)], "rating": [3, 3, 4.5, 1.5] * 6})
    top = model.recommend(history=history, by="rating")
    assert {int(item[1:]) % 4 for item in top["item_id"]} == {2}
    grown = model.with_reviews(history.assign(user_id="new")).predict("new", items)["prediction"].to_numpy()
    folded = model.predict("new", items, history=history)["prediction"].to_numpy()
    assert np.abs(folded - grown).mean() < 0.2 * grown.std()


@pytest.mark.parametrize(
    ("split", "visitors", "expected"),
    [("random", 0, [1, 0, 1]), ("random", 300, [1, 1, 1]), ("time", 300, [1, 0, 0])],
)
def test_the_network_has_a_say_on_strangers_only_if_it_has_learnt_from_their_like(
    split, visitors, expected, tmp_path
):
    rows = list(beers())
    rows += [row | {"user_id": f"visitor{number}"} for number, row in enumerate(rows[:visitors])]
    data = DataSettings(source=write_reviews(tmp_path / "reviews.jsonl", rows), split=split)
    predictor = Predictor.fit(settings_with(QUICK), build_corpus(data, str(tmp_path / "corpus")))
    users, items = (np.full(3, predictor.known.index.sizes(side).argmax()) for side in ("user", "item"))
    users[1], items[2] = -1, -1
    added = predictor.combine(users, items, np.ones(3)) - predictor.combine(users, items, None)
    np.testing.assert_allclose(added, expected, atol=1e-6)


def test_no_taste_counts_for_an_item_with_no_rows(run):
    taste = transnets.load(run[0]).predictor.terms["taste"]
    users = np.arange(100)
    assert taste.predict(users, users).any()
    assert not taste.predict(users, np.full(100, -1)).any()
