"""New reviews, without retraining."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import transnets
from tests.toy import few_reviews, pairs_of, train_here
from transnets.corpus.reviews import Split
from transnets.errors import UserError
from transnets.predictor.stacking import Weight

REVIEWS = pd.DataFrame(few_reviews())
BUSY = REVIEWS["item_id"].mode()[0]
PAIRS = pd.concat([REVIEWS[:150], REVIEWS[:300].assign(item_id=REVIEWS["item_id"].values[:-301:-1])])


def frame(*rows):
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "text"])


def in_corpus_order(corpus, rows):
    return pairs_of(corpus, rows).to_pandas().merge(REVIEWS)


def test_the_train_view_with_the_other_reviews_is_the_default_view(trusting, model, corpus):
    """Documents are shuffled in another order, and the word layer is fitted anew; all else is equal."""
    others = in_corpus_order(corpus, corpus.reviews.rows(Split.VALIDATION, Split.TEST))
    grown, whole = transnets.load(trusting, view="train").with_reviews(others), transnets.load(trusting)
    for each in (grown, whole):
        each.predictor = replace(each.predictor, weights={"network": Weight(0.0)})
    pd.testing.assert_frame_equal(grown.predict(PAIRS), whole.predict(PAIRS), atol=1e-4)
    assert set(grown.explain("x", BUSY, k=99)["text"]) == set(model.explain("x", BUSY, k=99)["text"])


def test_a_review_that_replaces_itself_changes_nothing(model, corpus):
    """The last row keeps its place in both histories, so documents encoded anew equal the stored ones."""
    last = in_corpus_order(corpus, [corpus.manifest.kept - 1])
    pairs = pd.concat(
        [PAIRS, last, PAIRS.assign(user_id=last["user_id"][0]), PAIRS.assign(item_id=last["item_id"][0])]
    )
    grown = model.with_reviews(last.assign(text=last["text"].str.upper()))  # or it would be dropped as known
    pd.testing.assert_frame_equal(grown.predict(pairs), model.predict(pairs), atol=1e-4)


def test_a_pairs_own_review_and_rating_do_not_reach_its_prediction(model):
    user, item, _, _ = REVIEWS.iloc[0]
    sibling = REVIEWS["item_id"][1]
    before = model.predict(user, [item, sibling])["prediction"].to_numpy()
    hated, loved = (
        model.with_reviews(frame((user, item, *review)))
        .predict(user, [item, sibling])["prediction"]
        .to_numpy()
        for review in ((1, "An awful meal. I can't stand hot curry."), (5, "A superb meal."))
    )
    assert abs(hated[0] - loved[0]) < 0.01 < 0.1 < abs(hated[1] - loved[1])  # the mean holds one 2,000th
    assert abs(before[0] - loved[0]) < 0.05


def test_a_new_user_and_a_new_item_can_be_given_as_raw_reviews(model):
    said = {"gem": "A superb meal.", "dive": "An awful meal."}
    unrated = [(f"guest-{n}", item, None, text) for item, text in said.items() for n in range(12)]
    grown = model.with_reviews(frame(*unrated).drop(columns="rating"))
    gem, dive = (grown.predict("diner-1", item) for item in said)
    assert (gem.cold, dive.cold, grown.predict("guest-0", BUSY).cold) == (False, False, False)
    assert gem.prediction > dive.prediction + 1
    assert model.predict("diner-1", "gem").cold
    (shown,) = grown.explain("diner-1", "gem", k=1).to_pylist()
    assert (shown["text"], shown["rating"]) == ("A superb meal.", None)
    assert "gem" in grown.recommend("diner-1", k=1000)["item_id"].to_pylist()
    assert "gem" not in grown.recommend("guest-0", k=1000)["item_id"].to_pylist()


def test_a_rating_without_text_counts_but_is_never_shown(model):
    grown = model.with_reviews(frame(*[(f"guest-{n}", BUSY, 1, "") for n in range(30)]))
    assert grown.predict("x", BUSY).prediction < model.predict("x", BUSY).prediction - 0.3
    assert grown.explain("x", BUSY, k=99)["text"] == model.explain("x", BUSY, k=99)["text"]


def test_reviews_add_up_the_last_of_a_pair_stays_and_unusable_rows_are_counted(model, tmp_path):
    frame(("a", "new", 1, "first"), ("b", "new", 9, "too high"), ("", "new", 2, "whose")).to_csv(
        tmp_path / "a.csv"
    )
    with pytest.warns(
        UserWarning, match="of 3 new reviews, 2 were dropped: 1 for empty id, 1 for rating off"
    ):
        grown = model.with_reviews(tmp_path / "a.csv")
    with pytest.warns(UserWarning, match="1 for repeat"):
        grown = grown.with_reviews(
            frame(("a", "new", 2, "typo"), ("c", "new", 3, "other"), ("a", "new", 4, "second"))
        )
    grown = grown.with_reviews(frame())
    shown = grown.explain("x", "new").to_pydict()
    assert sorted(zip(shown["author"], shown["rating"], shown["text"], strict=True)) == [
        ("a", 4, "second"),
        ("c", 3, "other"),
    ]


def test_an_item_known_by_ratings_alone_is_not_taken_for_one_with_no_review(model):
    grown = model.with_reviews(frame(*[(f"guest-{n}", "new", 4, "") for n in range(5)]))
    top = grown.recommend("diner-1", candidates=["new", "unknown"]).to_pandas().set_index("item_id")
    trusting = grown.predict("diner-1", ["new", "unknown"])["prediction"].to_numpy()
    np.testing.assert_allclose(top["prediction"][["new", "unknown"]], trusting, atol=1e-4)
    grown.predictor.weights = grown.predictor.weights | {"network": Weight(0.0)}
    gaps = np.abs(grown.predict("diner-1", ["new", "unknown"])["prediction"].to_numpy() - trusting)
    assert gaps[0] < 1e-6 < 0.01 < gaps[1]


def test_copies_and_unreadable_ratings_are_dropped_and_counted(model):
    user, _, _, text = REVIEWS.iloc[0]
    reviews = frame(
        ("a", "red", "1", "An awful meal."),
        ("a", "blue", "1", "an  AWFUL meal."),
        ("b", "blue", "N/A", "An awful meal."),
        (user, "blue", "5", text.upper()),
        ("c", "blue", None, "非常好吃"),
        ("d", "blue", "so-so", "A superb meal."),
        ("a", "green", "2", ""),
        ("a", "pink", "2", ""),
    )
    with pytest.warns(UserWarning, match="3 were dropped: 1 for .* rating, 2 for copy"):
        added = model.with_reviews(reviews).added
    assert added["item_id"].to_pylist() == ["red", "blue", "blue", "green", "pink"]
    assert added["rating"].to_pylist() == [1, None, None, 2, 2]


def test_a_known_review_keeps_the_rating_or_the_text_that_its_replacement_lacks(model):
    (first, second) = REVIEWS[:2].to_dict("records")
    reviews = pd.DataFrame(
        [first | {"rating": None, "text": "A poor meal."}, second | {"rating": 1, "text": ""}]
    )
    added = model.with_reviews(reviews).added.drop("time").to_pylist()
    assert added == [first | {"text": "A poor meal."}, second | {"rating": 1}]


@pytest.mark.parametrize("name", ["stars", "Score", "overall"])
def test_ratings_under_another_name_do_not_pass_for_no_ratings(model, name):
    with pytest.raises(UserError, match=f"may have its ratings in '{name}'"):
        model.with_reviews(frame(("a", "b", 1, "Fine.")).rename(columns={"rating": name}))


@pytest.mark.parametrize("name", ["transnet-ext", "mf", "deepconn", "narre"])
def test_every_model_takes_new_ids(corpus, tmp_path, name):
    train_here(tmp_path, corpus, {"recipe": "paper", "model.name": name, "train.max_steps": 2})
    grown = transnets.load(tmp_path).with_reviews(
        frame(*[(f"u{n}", f"i{n}", None, "Fine.") for n in range(3)])
    )
    top = grown.recommend("u2", k=1000).to_pandas()
    assert {"i0", "i1"} < set(top["item_id"])
    np.testing.assert_allclose(top["prediction"], grown.predict(top)["prediction"], atol=1e-4)
