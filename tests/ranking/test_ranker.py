from dataclasses import replace

import numpy as np
import pytest

from tests.ranking.shop import (
    DEPARTMENTS,
    ITEMS,
    OWN_WORDS,
    about,
    learner_of,
    ranker_of,
    shop,
    texts_of,
    with_rows,
)
from transnets.corpus.reviews import NO_TIME, Split
from transnets.evaluation.ranking import Ranked
from transnets.ranking.baselines import tuned
from transnets.ranking.blend import COLUMNS
from transnets.ranking.items import Tally, trained_table, trends
from transnets.ranking.ranker import Ranker
from transnets.ranking.timeline import Histories, Timeline, no_texts
from transnets.ranking.words import Words
from transnets.stored import Reader, Writer

USERS = np.arange(40)


def rows(ranker, users, items, texts=None):
    count = len(items)
    texts = about(items) if texts is None else texts
    return ranker.add(np.array(users), np.array(items), np.full(count, 5.0), np.full(count, NO_TIME), texts)


def test_users_get_their_own_department_and_nothing_that_they_have_had(ranker):
    items, scores = ranker.top(ranker.timeline.of_users(USERS), 10)
    assert np.mean(items % DEPARTMENTS == USERS[:, None] % DEPARTMENTS) > 0.9
    assert (np.diff(scores) <= 0).all()
    reviews = ranker.timeline.reviews
    assert not any(np.isin(items[user], reviews.item[reviews.user == user]).any() for user in USERS)


def test_rows_counted_some_at_a_time_make_the_same_ranker(ranker, monkeypatch):
    def tables():
        words = Words.fit(ranker.timeline.reviews, None, len(ranker.lexicon.basis))
        vectors = np.ones((len(words.topics), 2), np.float32)
        return trained_table(ranker.timeline, words, vectors) | trends(ranker.timeline, len(vectors))

    whole = tables()
    monkeypatch.setattr("transnets.ranking.items.COUNTED_ROWS", 333)
    monkeypatch.setattr("transnets.ranking.words.HASHED_ROWS", 333)
    assert len(ranker.timeline.training) > 1000
    assert whole["levels"].any()
    for name, table in tables().items():
        np.testing.assert_allclose(table, whole[name], atol=1e-4, err_msg=name)


def test_a_text_with_no_token_is_none_of_an_items_reviews(ranker):
    reviews = ranker.timeline.reviews
    markup = replace(reviews, texts=no_texts(len(reviews.user)), complete=len(reviews.user))
    words = Words.fit(markup, None, len(ranker.lexicon.basis))
    table = trained_table(Timeline(markup), words, np.ones((len(words.topics), 2), np.float32))
    assert (len(words.topics_for_half), table["tallies"][:, Tally.TEXTS].sum()) == (1, 0)


def test_the_shortlist_holds_the_exact_top(ranker, monkeypatch):
    monkeypatch.setattr("transnets.ranking.ranker.SHORTLIST", 80)
    asked = ranker.timeline.of_users(USERS)
    items, scores = ranker.top(asked, 10, repeats=True)
    every = np.where(ranker.known, ranker.scores(asked), -np.inf)
    assert np.mean(scores >= np.sort(every)[:, -10, None] - 1e-4) >= 0.99
    np.testing.assert_allclose(scores, np.take_along_axis(every, items, axis=1), atol=1e-4)


def test_candidates_exclusions_and_the_mask_all_apply(ranker):
    asked, allowed = Histories.join([Histories.of([0]), Histories.of([8])]), np.arange(len(ranker.known)) != 3
    limits = {
        "candidates": np.array([0, 1, 3, 8, 16]),
        "exclude": [np.array([16]), np.array([])],
        "allowed": allowed,
    }
    items, scores = ranker.top(asked, 4, **limits)
    assert [sorted(line) for line in items.tolist()] == [[-1, -1, 1, 8], [-1, 0, 1, 16]]
    assert ((items < 0) == (scores == -np.inf)).all()
    assert sorted(ranker.top(asked, 3, repeats=True, **limits).items[0]) == [0, 1, 8]
    assert (ranker.top(asked, 1000).items >= 0).sum() == 2 * (ranker.known.sum() - 1)
    assert ranker.top(asked[:0], 3).items.shape == (0, 3)


def test_a_batch_answers_as_its_queries_do_alone(ranker):
    parts = [ranker.timeline.of_users([3]), Histories.of([]), Histories.of([1, 9], texts=about([1, 9]))]
    parts.append(Histories.of(np.arange(100)))
    together = ranker.top(Histories.join(parts), 5)
    np.testing.assert_allclose(together.scores, [ranker.top(part, 5).scores[0] for part in parts], atol=1e-4)


def test_a_visitor_gets_popular_items_until_they_have_seen_one(ranker):
    counts = np.bincount(ranker.timeline.reviews.item, minlength=len(ranker.known))
    assert counts[ranker.top(ranker.timeline.of_users([-1]), 10).items].mean() > 1.4 * counts.mean()
    assert (ranker.top(Histories.of([5, 13]), 10).items % DEPARTMENTS == 5).all()


def test_similar_items_and_wishes_stay_in_the_department(ranker):
    asked = np.arange(DEPARTMENTS)
    similar = ranker.similar(asked, 10).items
    assert (similar % DEPARTMENTS == asked[:, None]).all()
    assert (similar != asked[:, None]).all()
    wished = ranker.search(texts_of([[1 + 3 * OWN_WORDS, 2 + 3 * OWN_WORDS], [0, 99], []]), 5).items
    assert (wished[0] % DEPARTMENTS == 3).all()
    assert (wished[1:] == -1).all()


def test_the_reason_is_the_event_of_the_same_department(ranker):
    reasons = ranker.reasons(Histories.of([1, 2, 3]), [17, 18, 19], 2)
    assert reasons.items[:, 0].tolist() == [1, 2, 3]
    assert (reasons.weights[:, 0] > 0).all()
    asked, reviews = ranker.timeline.of_users([4]), ranker.timeline.reviews
    reasons = ranker.reasons(asked, ranker.top(asked, 1).items[0], 1)
    assert (reviews.user[reasons.rows], reviews.item[reasons.rows]) == (4, reasons.items)
    assert ranker.reasons(Histories.of([]), [1], 2).items.tolist() == [[-1, -1]]


def test_an_item_of_another_department_has_no_reason(ranker):
    items = np.flatnonzero(ranker.known)
    for asked in (Histories.of([3]), ranker.timeline.of_users([3])):
        found = ranker.reasons(asked, items, 1).items[:, 0] >= 0
        assert found[items % DEPARTMENTS != 3].mean() < 0.02 < 0.8 < found[items % DEPARTMENTS == 3].mean()


def test_exported_vectors_rank_much_as_the_ranker_does(ranker):
    products = ranker.user_vectors(ranker.timeline.of_users(USERS)) @ ranker.item_vectors().T
    assert np.mean((-products).argsort(axis=1)[:, :10] % DEPARTMENTS == USERS[:, None] % DEPARTMENTS) > 0.6


def test_items_known_only_by_their_words_go_to_their_departments(ranker):
    new = np.arange(len(ranker.known), len(ranker.known) + DEPARTMENTS)
    asked = ranker.timeline.of_users(USERS)
    reviewed = rows(ranker, 1000 + np.arange(5 * len(new)), np.repeat(new, 5))
    for each, cold in ((ranker, new - DEPARTMENTS), (ranker.describe(new, about(new)), new), (reviewed, new)):
        assert (
            np.mean(each.top(asked, 1, candidates=cold).items[:, 0] % DEPARTMENTS == USERS % DEPARTMENTS)
            > 0.9
        )
        assert (each.similar(cold, 3).items % DEPARTMENTS == cold[:, None] % DEPARTMENTS).all()
        assert len(each.item_vectors()) == len(each.known)
    assert (ranker.top(asked, 1, candidates=new).items == -1).all()


def test_added_rows_join_the_history_and_change_no_other_item(ranker):
    had = ranker.timeline.of_users([0]).item[0, 2]
    newer = rows(rows(ranker, [0, 900], [had, 6]), [900, 900], [14, 502], no_texts(2))
    asked = newer.timeline.of_users([0, 900])
    assert (asked.item[0, 0], len(asked.had[0])) == (had, 7)
    assert asked.item[1, :4].tolist() == [502, 14, 6, -1]
    assert asked.texts[asked.text[1, 2]].tolist() == about([had, 6])[1].tolist()
    assert (newer.top(asked, 3).items[1] % DEPARTMENTS == 6).all()
    assert newer.known[len(ranker.known) :].sum() == 1
    others, visitor = np.setdiff1d(np.arange(ITEMS), [had, 6, 14]), Histories.of([1])
    np.testing.assert_allclose(newer.scores(visitor)[0, others], ranker.scores(visitor)[0, others], atol=1e-4)
    assert len(ranker.timeline.of_users([900]).had[0]) == 0


def test_a_row_that_replaces_itself_changes_no_count_history_or_score(ranker):
    reviews = with_rows(ranker.timeline.reviews, ranker.timeline.training)
    again = ranker.add(reviews.user, reviews.item, reviews.rating, reviews.time, reviews.texts)
    np.testing.assert_allclose(
        again.items.take(USERS)["tallies"], ranker.items.take(USERS)["tallies"], atol=1e-4
    )
    scores = (each.scores(each.timeline.of_users(USERS)) for each in (again, ranker))
    np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.parametrize("item", [0, 500])
def test_an_old_row_counts_but_not_as_recent(ranker, item):
    def gains(time):
        added = ranker.add(np.array([900]), np.array([item]), np.ones(1), np.array([time]), no_texts(1))
        features = added.features(added.queries(Histories.of([1])), np.array([[item]], np.int32))
        sums = added.items.take(np.array([item]))["tallies"] - ranker.items.take(np.array([item]))["tallies"]
        return sums[0, [Tally.ROWS, Tally.LATEST, Tally.LATELY]].tolist(), features[
            0, 0, COLUMNS["trends"]
        ].sum()

    old, undated, new = gains(0), gains(NO_TIME), gains(2**40)
    assert (old[0], new[0], undated) == ([1, 0, 0], [1, 1, 1], new)
    assert item < ITEMS or old[1] == 0 < new[1]


def test_with_no_catalogue_in_training_entries_count_for_new_items_alone():
    ranker, items = ranker_of(shop()), np.arange(ITEMS + DEPARTMENTS)
    described, asked = ranker.describe(items, about(items)), ranker.timeline.of_users(USERS)
    trained = np.flatnonzero(ranker.known)
    np.testing.assert_allclose(*(each.scores(asked)[:, trained] for each in (described, ranker)), atol=1e-4)
    first = described.top(asked, 1, candidates=items[ITEMS:]).items[:, 0]
    assert np.mean(first % DEPARTMENTS == USERS % DEPARTMENTS) > 0.9


def test_a_saved_ranker_answers_the_same(ranker, tmp_path):
    ranker.save(files := Writer(str(tmp_path)), "ranker")
    files.seal("model.json", {"format": 2})
    loaded = Ranker.load(
        Reader.of(str(tmp_path), "model.json", "the model", 2), "ranker", ranker.timeline.reviews
    )
    for pair in ((ranker, loaded), (rows(ranker, [0], [400]), rows(loaded, [0], [400]))):
        np.testing.assert_array_equal(*(each.top(each.timeline.of_users(USERS), 5).scores for each in pair))


def test_training_can_start_from_a_ranker_with_fewer_items(ranker):
    reviews = replace(ranker.timeline.reviews, items=ITEMS + 40)
    warm, cold = (
        learner_of(reviews, about(np.arange(ITEMS), seed=1), start=start)[2] for start in (ranker, None)
    )
    assert len(warm.model.ids) == ITEMS + 40
    assert warm.validate() > 1.2 * cold.validate()


@pytest.mark.parametrize("missing", ["everything", "some", "validation"])
def test_rows_need_only_a_user_and_an_item(missing):
    reviews = shop()
    if missing == "validation":
        reviews = replace(reviews, split=np.where(reviews.split == Split.TEST, reviews.split, 0))
    else:
        gone = np.random.default_rng(0).random((3, len(reviews.user))) < (
            1 if missing == "everything" else 0.5
        )
        texts = texts_of([[] if lost else reviews.texts[row] for row, lost in enumerate(gone[0])])
        rating, time = np.where(gone[1], np.nan, reviews.rating), np.where(gone[2], NO_TIME, reviews.time)
        reviews = replace(reviews, texts=texts, rating=rating, time=time)
    ranker = ranker_of(reviews)
    ours, popular = (
        Ranked.of(each, ranker.timeline, Split.TEST)
        for each in (ranker, tuned("popularity", ranker.timeline))
    )
    assert ours.against(popular)["interval"][0] > 0


@pytest.mark.parametrize("kept", [slice(0, None, 7), slice(0, 2), slice(0, 1)])
def test_a_corpus_with_hardly_a_sequence_still_gives_a_ranker(kept):
    reviews = shop(users=30)
    ranker = ranker_of(reviews := with_rows(reviews, np.arange(len(reviews.user))[kept]))
    items = ranker.top(ranker.timeline.of_users([-1]), 100).items[0]
    assert set(items[items >= 0]) == set(reviews.item)


def test_a_new_item_borrows_from_the_trained_item_with_its_exact_words():
    brands = [
        [*about([item])[0], 100 + item // DEPARTMENTS * 2, 101 + item // DEPARTMENTS * 2]
        for item in range(ITEMS)
    ]
    timeline, words, learner = learner_of(
        replace(shop(), texts=no_texts(2800)), texts_of(brands + brands[:40])
    )
    learner.model.topics.data *= 0.01  # or the topics would tell as much
    vectors = Ranker.of(timeline, words, learner.model).item_vectors()[:, :-1]
    nearest = (vectors[ITEMS:] @ vectors[:ITEMS].T).argmax(axis=1)
    assert np.mean(nearest == np.arange(40)) > 0.9
