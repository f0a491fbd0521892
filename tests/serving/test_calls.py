"""predict, recommend, explain and estimate from Python."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import transnets
from tests.toy import corpus_of, documents_of, few_reviews, pairs_of, train_here
from transnets.corpus.reviews import Split
from transnets.errors import UserError
from transnets.predictor.explaining import SHORTLIST, WORDING, nearest_reviews
from transnets.serving.ids import Ids

REVIEWS = pd.DataFrame(few_reviews())
ITEMS = REVIEWS["item_id"].unique().tolist()
BUSY = REVIEWS["item_id"].mode()[0]


@given(st.lists(st.text("07aé ", max_size=3), unique=True), st.lists(st.text("07aé ", max_size=3)))
def test_ids_are_found_exactly(known, asked):
    numbers = Ids(pa.array(known, pa.string())).numbers(pa.array(["x", *asked], pa.string())[1:])
    assert numbers.tolist() == [known.index(name) if name in known else -1 for name in asked]


def test_each_library_gets_its_own_kind_of_table(model):
    columns = {"user_id": ["diner-1", "nobody"], "item_id": [BUSY, BUSY]}
    arrow = model.predict(pa.table(columns))
    assert arrow["cold"].to_pylist() == [False, True]
    assert model.predict(pl.DataFrame(columns)).equals(pl.from_arrow(arrow))
    assert model.predict(*columns.values()) == arrow == model.predict(np.array(columns["user_id"]), BUSY)
    frame = pd.DataFrame(columns, index=["b", "a"])
    assert model.predict(frame).equals(arrow.to_pandas().set_axis(["b", "a"]))
    assert model.predict("nobody", BUSY) == (pytest.approx(arrow["prediction"][1].as_py(), abs=1e-5), True)
    assert isinstance(model.recommend(frame), pd.DataFrame)
    assert model.recommend(pa.record_batch({"User ID": ["diner-1"]})) == model.recommend("diner-1")
    assert isinstance(model.explain(pl.DataFrame(columns)), pl.DataFrame)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict("diner-1"), "expected a pandas"),
        (lambda model: model.predict(["a", "b"], ["c"]), "2 users but 1 items"),
        (lambda model: model.recommend("diner-1", k=0), "k must be"),
        (lambda model: model.explain("diner-1", BUSY, k=1.5), "k must be"),
        (lambda model: model.explain(REVIEWS, 2), "give k by name"),
        (lambda model: model.with_reviews(REVIEWS, {"data.scale": [1, 10]}), "the model's, 1 to 5"),
        (lambda model: model.recommend(None), "give a user, or a history"),
        (lambda model: model.estimate(pd.DataFrame({"body": ["fine"]})), "needs the column text"),
    ],
)
def test_wrong_arguments_are_named(model, call, message):
    with pytest.raises(UserError, match=message):
        call(model)


def test_nothing_asked_gives_an_empty_table(model):
    for table in (
        model.predict([], []),
        model.recommend([]),
        model.recommend("a", 3, []),
        model.explain([], []),
    ):
        assert len(table) == 0
    assert len(model.estimate([])) == 0


@pytest.mark.parametrize("user", ["diner-7", "nobody"])
def test_recommendations_are_the_best_unreviewed_items_by_prediction_less_a_margin(model, corpus, user):
    unseen = sorted(set(ITEMS) - set(REVIEWS["item_id"][REVIEWS["user_id"] == user]))
    top = model.recommend(user, k=10_000).to_pandas()
    assert sorted(top["item_id"]) == unseen
    assert top["rank"].to_list() == list(range(1, len(unseen) + 1))
    assert top["score"].is_monotonic_decreasing
    assert (top["cold"] == (user == "nobody")).all()
    np.testing.assert_allclose(top["prediction"], model.predict(top)["prediction"], atol=1e-4)
    spread = corpus.reviews.rating[corpus.reviews.rows(Split.TRAIN)].std()
    margins = spread / np.sqrt(1 + top["item_id"].map(REVIEWS["item_id"].value_counts()))
    np.testing.assert_allclose((top["score"] + margins).clip(1, 5), top["prediction"], atol=1e-4)
    assert model.recommend([user, "other"], k=5)["item_id"].to_pylist()[:5] == top["item_id"].to_list()[:5]


def test_candidates_may_repeat_be_unknown_or_have_been_reviewed(model):
    reviewed = REVIEWS["item_id"][REVIEWS["user_id"] == "diner-7"].to_list()
    other = next(item for item in ITEMS if item not in reviewed)
    top = model.recommend("diner-7", candidates=[other, "new", *reviewed, other, None, "newer"]).to_pydict()
    assert dict(zip(top["item_id"], top["cold"], strict=True)) == {other: False, "new": True, "newer": True}


def test_an_item_with_one_five_star_review_does_not_top_the_lists(tmp_path):
    """Items differ so much that the biases are hardly shrunk, and the best of them average 4.7."""
    dice, words = np.random.default_rng(0), {1: "awful", 2: "poor", 3: "fair", 4: "good", 5: "superb"}
    ratings = {(user, item): 1 + item % 4 + (dice.random() < 0.7) for user in range(60) for item in range(20)}
    reviews = [
        {
            "user_id": f"u{user}",
            "item_id": f"i{item}",
            "rating": stars,
            "text": f"{words[stars]} on day {item}",
        }
        for (user, item), stars in (ratings | {(0, 99): 5}).items()
    ]
    train_here(tmp_path / "run", corpus_of(tmp_path, reviews), {"train.max_steps": 2})
    model = transnets.load(tmp_path / "run")
    best = model.recommend("new", k=1).to_pylist()[0]
    assert best["item_id"] in {"i3", "i7", "i11", "i15", "i19"}
    assert model.predict("new", "i99").prediction > best["prediction"] - 0.3


def test_explanations_are_the_nearest_reviews_by_others_as_they_were_written(model, corpus):
    mine, *others = REVIEWS[REVIEWS["item_id"] == BUSY].to_dict("records")
    shown = model.explain(mine["user_id"], BUSY, k=1000).to_pylist()
    assert sorted((each["author"], each["rating"], each["text"]) for each in shown) == sorted(
        (each["user_id"], each["rating"], each["text"]) for each in others
    )
    assert model.explain(mine["user_id"], BUSY, k=2).to_pylist() == shown[:2]

    network, reviews = model.predictor.network, corpus.reviews
    user, item = (
        np.array([corpus.names(table).index(name).as_py()], np.int32)
        for table, name in (("users", mine["user_id"]), ("items", BUSY))
    )
    own = np.flatnonzero((reviews.user == user) & (reviews.item == item))
    rows = np.flatnonzero((reviews.user != user) & (reviews.item == item))
    guess = network.model.guess(network.codes("user", user, own), network.codes("item", item, own))
    codes = network.model.target_encoder(documents_of([reviews.texts[row] for row in rows], 1000))
    distances = torch.cdist(guess, codes)[0].numpy()
    plain = nearest_reviews(model.predictor, user, item, 1000, wording=False)
    np.testing.assert_allclose(plain.distances, np.sort(distances), atol=1e-3)

    compared = np.append(
        plain.rows[:SHORTLIST], np.flatnonzero((reviews.user == user) & (reviews.item != item))
    )
    rarity = model.predictor.words.rarity
    bags = np.array([np.bincount(reviews.texts[row], minlength=len(rarity)) * rarity for row in compared])
    bags /= np.linalg.norm(bags, axis=1, keepdims=True)
    alike = ((bags @ bags.T).sum(axis=1) - 1)[: min(SHORTLIST, len(rows))] / (len(bags) - 1)
    expected = plain.distances + WORDING * (1 - np.pad(alike, (0, len(rows) - len(alike))))
    np.testing.assert_allclose([each["distance"] for each in shown], np.sort(expected), atol=1e-3)
    assert len(model.explain("diner-1", "unknown item")) == 0


def test_the_train_view_shows_and_excludes_training_reviews_alone(trusting, corpus):
    model, rows = transnets.load(trusting, view="train"), corpus.reviews.rows(Split.TRAIN)
    held_out = model.test_reviews()
    assert len(held_out.to_pandas().merge(REVIEWS.astype({"rating": "float32"}))) == len(held_out) > 100
    shown = model.explain(held_out, k=100)
    training = set(zip(*pairs_of(corpus, rows).to_pydict().values(), strict=True))
    assert len(shown) > 100
    assert set(zip(shown["author"].to_pylist(), shown["item_id"].to_pylist(), strict=True)) <= training
    user, item = next(pair[:2] for pair in model.predict(held_out).to_pandas().values if not pair[3])
    assert item in model.recommend(user, k=1000)["item_id"].to_pylist()


def test_ratings_are_estimated_from_words(model):
    held_out = model.test_reviews()
    assert np.mean((model.estimate(held_out) - held_out["rating"].to_numpy()) ** 2) < 0.1
    assert model.estimate("An AWFUL meal. It was raining.") < 2.5 < 4 < model.estimate("A superb meal.") <= 5
    assert np.isnan(model.estimate(["", None, "非常好吃", "<br>", "\ud83d"])).all()
    assert model.estimate("A superb meal. \ud83d") > 4


def test_a_model_without_a_target_network_says_what_it_cannot_do(corpus, tmp_path):
    train_here(tmp_path, corpus, {"model.name": "bias"})
    model = transnets.load(tmp_path)
    assert len(model.recommend("diner-1")) == 10
    unrated = pa.table({"user_id": ["a"], "item_id": [BUSY], "text": ["a good meal"]})
    assert model.with_reviews(unrated).predict("b", BUSY) == model.predict("b", BUSY)
    for call in (
        lambda: model.explain("a", BUSY),
        lambda: model.estimate("a"),
    ):
        with pytest.raises(UserError, match="bias has no target network"):
            call()
