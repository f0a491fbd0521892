"""The measures, the baselines, and the ways in which held-out rows could leak."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.ranking import shuffled_texts
from tests.ranking.shop import (
    ITEMS,
    SMALL,
    TOKENS,
    about,
    learner_of,
    ranker_of,
    run,
    shop,
    texts_of,
    with_rows,
)
from transnets.corpus.reviews import Reviews, Split
from transnets.evaluation.ranking import Ranked
from transnets.ranking.baselines import CLOSED_FORM, SASREC, Popularity, Sequential, tuned
from transnets.ranking.timeline import Histories, Timeline, no_texts
from transnets.ranking.words import Words


def everyone(reviews):
    """The test rows as each method ranks them."""
    ranker = ranker_of(reviews)
    timeline, words, learner = learner_of(
        reviews, design=replace(SASREC, window=SMALL.window, negatives=64, epochs=8)
    )
    listers = {name: tuned(name, timeline) for name in CLOSED_FORM}
    listers |= {"ours": ranker, "sasrec": Sequential(timeline, words, run(learner))}
    return {name: Ranked.of(lister, timeline, Split.TEST) for name, lister in listers.items()}


def test_every_method_beats_popularity_where_there_is_taste():
    ranked = everyone(shop())
    popular = ranked.pop("popularity")
    assert {name for name, each in ranked.items() if each.against(popular)["interval"][0] > 0} == set(ranked)


def test_nothing_beats_popularity_where_users_choose_at_random():
    ranked = everyone(shop(users=600, at_random=True))
    assert all(each.against(ranked["popularity"])["interval"][0] <= 0 for each in ranked.values())
    assert ranked["ours"].figures()["ndcg@10"] > 0.85 * ranked["popularity"].figures()["ndcg@10"]


def test_the_order_of_ties_follows_neither_the_file_nor_the_items_numbers():
    reviews = shop(at_random=True)
    reviews = replace(reviews, time=0 * reviews.time, split=0 * reviews.split)
    by_item = with_rows(reviews, reviews.item.argsort(kind="stable"))
    first, second = (each.item[Timeline(each).order].reshape(-1, 7) for each in (reviews, by_item))
    np.testing.assert_array_equal(first, second)
    assert np.mean(np.diff(first) > 0) == pytest.approx(0.5, abs=0.03)


def test_test_rows_change_nothing_that_is_learnt(ranker):
    reviews, random = ranker.timeline.reviews, np.random.default_rng(1)
    test = reviews.split == Split.TEST
    item = np.where(test, random.integers(ITEMS, size=len(test)), reviews.item).astype(np.int32)
    other = replace(reviews, item=item, rating=np.where(test, 9, reviews.rating), texts=about(item))
    other = ranker_of(other, about(np.arange(len(ranker.known)), seed=1))
    np.testing.assert_array_equal(*(each.scores(Histories.of([1, 2])) for each in (ranker, other)))


def test_an_items_words_hold_no_held_out_review_and_none_of_the_learners_own_half():
    reviews = shop()
    words = Words.fit(reviews, None, TOKENS)
    half = words.half[reviews.user]
    marks = np.where(reviews.split == Split.TRAIN, 90 + half, 99)
    texts = texts_of([[*reviews.texts[row], *[mark] * (row % 5 == 0)] for row, mark in enumerate(marks)])
    marked = Words.fit(replace(reviews, texts=texts), None, TOKENS)
    assert set(marked.said.keys[marked.said.weights > 0]) & {90, 91, 99} == {90, 91}
    for own in (0, 1):
        by_others = (
            np.bincount(reviews.item[(reviews.split == Split.TRAIN) & (half != own)], minlength=ITEMS) > 0
        )
        assert not by_others.all()
        np.testing.assert_array_equal(words.topics_for_half[own].any(axis=1), by_others)


def test_a_held_out_row_is_asked_about_with_only_what_came_before_it():
    split = np.array([0, 2, 1, 0, 2, 1], np.uint8)
    each = np.arange(6, dtype=np.int32)
    timeline = Timeline(
        Reviews(0 * each, each, np.ones(6, np.float32), each.astype(np.int64), split, no_texts(6), 1, 6)
    )
    asked = timeline.before(np.array([1, 4, 2, 5]))
    assert [line[line >= 0].tolist() for line in asked.item] == [[0], [3, 2, 1, 0], [0], [3, 2, 0]]
    assert [sorted(had) for had in asked.had] == [[0, 2, 3, 5], [0, 1, 2, 3, 5], [0, 3], [0, 2, 3]]


def test_the_figures_of_a_worked_example():
    # Items 0 to 3 have 4 to 1 training rows. Users 4 to 7 then choose 0, 1, 3 and the unknown 4.
    user = np.array([0, 1, 2, 3, 0, 1, 2, 0, 1, 0, 4, 5, 6, 7], np.int32)
    item = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 0, 1, 3, 4], np.int32)
    rating = np.array([1] + [5] * 9 + [2, 4, 5, 1], np.float32)
    timeline = Timeline(
        Reviews(user, item, rating, np.zeros(14, np.int64), np.uint8(user > 3) * 2, no_texts(14), 8, 5)
    )
    ranked = Ranked.of(Popularity(timeline), timeline, Split.TEST, k=5)
    figures = ranked.figures((2, 5))
    assert (figures["recall@2"], figures["recall@5"], figures["mrr@5"]) == (0.5, 0.75, 1.75 / 4)
    assert figures["ndcg@2"] == pytest.approx((1 + 1 / np.log2(3)) / 4)
    assert (figures["coverage@2"], figures["coverage@5"]) == (0.4, 0.8)
    assert (figures["liked"]["rows"], figures["liked"]["mrr@5"]) == (2, 0.375)
    assert Ranked.of(Popularity(timeline), timeline, Split.VALIDATION).figures() is None
    with pytest.raises(ValueError, match="top 6"):
        ranked.figures((6,))


def test_repeating_each_users_rows_does_not_narrow_an_interval():
    ranks = np.random.default_rng(0).integers(1, 20, (2, 50)) * 1.0

    def interval(times):
        users = np.repeat(np.arange(50), times)
        ours, theirs = (Ranked(10, each[users], users, users >= 0, np.zeros(1)) for each in ranks)
        return ours.against(theirs)["interval"]

    assert interval(5) == pytest.approx(interval(1))


def test_ease_is_each_items_ridge_regression_on_the_others():
    reviews = shop(items=40)
    ease, chosen = tuned("ease", timeline := Timeline(reviews)), np.zeros((reviews.users, 40))
    chosen[reviews.user[timeline.training], reviews.item[timeline.training]] = 1
    others = chosen[:, 1:]
    weights = np.linalg.solve(
        others.T @ others + ease.settings["penalty"] * np.eye(39), others.T @ chosen[:, 0]
    )
    scores = ease.scores(Histories.join([Histories.of([item]) for item in range(1, 40)]))
    np.testing.assert_allclose(scores[:, 0], weights, atol=1e-5)


def test_the_texts_help_sparse_items_unless_they_are_shuffled():
    reviews = shop(users=300, length=4, items=480)
    real, control = (ranker_of(*given) for given in ((reviews, None), shuffled_texts(reviews, None)))
    real, control = (Ranked.of(each, each.timeline, Split.TEST, k=40) for each in (real, control))
    assert real.against(control, "recall", 40)["interval"][0] > 0
