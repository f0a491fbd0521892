import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toy import corpus_of, train_here
from transnets.corpus.reviews import Split, Texts
from transnets.kernels.bags import likeness
from transnets.predictor.biases import Biases, Shrinkage
from transnets.predictor.reader import fit_phrases, phrases_of
from transnets.predictor.stacking import stack
from transnets.predictor.words import Bags, RunningPooling, fit_words, word_rarity

WORDS = 6


@given(st.lists(st.lists(st.integers(0, WORDS - 1), max_size=8), min_size=1, max_size=20))
def test_bags_are_the_matrix_of_weighted_counts(lists):
    tokens = np.array([token for text in lists for token in text], np.uint16)
    texts, rows = Texts(tokens, np.cumsum([0, *map(len, lists)])), np.arange(len(lists))
    counts = np.array([np.bincount(text, minlength=WORDS) for text in map(texts.__getitem__, rows)])
    rarity = word_rarity(texts, rows, WORDS)
    np.testing.assert_allclose(rarity[1:] ** 2, np.log1p(len(lists) / (1 + (counts > 0).sum(0)))[1:], 1e-5)
    matrix = counts * rarity
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-30
    bags = Bags(texts, rows, rarity)
    np.testing.assert_allclose(bags.times(np.eye(WORDS)), matrix.T, atol=1e-5)
    np.testing.assert_allclose(bags.transposed_times(np.eye(len(lists))), matrix, atol=1e-5)
    cosines = matrix @ matrix.T * (1 - np.eye(len(lists)))
    alike = likeness(texts.tokens, texts.offsets, rarity)
    np.testing.assert_allclose(alike, cosines.sum(axis=1) / max(len(lists) - 1, 1), atol=1e-5)


@given(st.lists(st.lists(st.integers(0, WORDS - 1), max_size=8), min_size=2, max_size=6))
def test_texts_share_a_slot_for_each_phrase_of_known_words_that_they_share(lists):
    tokens = np.array([token for text in lists for token in text], np.uint16)
    slots = phrases_of(Texts(tokens, np.cumsum([0, *map(len, lists)])), 2**20)
    every = [{tuple(text[at : at + size]) for at in range(len(text)) for size in (1, 2, 3)} for text in lists]
    known = [{phrase for phrase in phrases if 0 not in phrase} for phrases in every]
    assert np.diff(slots.offsets).tolist() == list(map(len, known))
    assert len(set(slots[0]) & set(slots[1])) == len(known[0] & known[1])


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=20), st.randoms())
def test_a_running_pool_holds_only_its_owners_earlier_reviews(rows, dice):
    (owners, worded), each = map(np.array, zip(*rows, strict=True)), np.eye(len(rows))
    times = np.array(dice.sample(range(len(rows)), len(rows)))
    earlier = (owners[:, None] == owners) & (times[:, None] > times)
    matrix, pool = earlier / (earlier * 1 @ worded + 2)[:, None], RunningPooling(owners, worded, 4, 2, times)
    np.testing.assert_allclose([pool.left_out(line) for line in each], matrix.T, atol=1e-9)
    np.testing.assert_allclose([pool.left_out_transposed(line) for line in each], matrix, atol=1e-9)


def test_a_phrases_slot_never_moves():
    """Stored models look their weights up by it."""
    slots = phrases_of(Texts(np.array([1, 2], np.uint16), np.array([0, 2])), 2**20)[0]
    assert slots.tolist() == [key * 0x9E3779B97F4A7C15 % 2**64 >> 44 for key in (1, 1 << 16 | 2, 2)]


def test_the_phrase_layer_learns_what_single_words_cannot_say(tmp_path):
    stars = {"not bad": 5, "not good": 1, "very bad": 1, "very good": 5}
    reviews = [
        {"user_id": f"u{user}", "item_id": "i", "rating": rating, "text": f"it was {words}"}
        for user, (words, rating) in enumerate([*stars.items()] * 200)
    ]
    reviews = corpus_of(tmp_path, reviews).reviews
    said = fit_phrases(reviews, reviews.rows(Split.TRAIN)).read(reviews.texts)
    np.testing.assert_allclose(said + 3, reviews.rating, atol=0.3)


def test_the_pooled_term_leaves_a_reviews_own_words_out_and_repeats_nothing_of_the_biases(corpus):
    rows = corpus.reviews.rows(Split.TRAIN)
    biases = Biases(corpus.reviews, rows, Shrinkage(3, 3))
    layer = fit_words(biases, len(corpus.vectors))
    said = layer.read(corpus.reviews.texts)
    term = layer.effects(said, biases).left_out[rows]
    assert term.std() > 0.01
    assert np.abs(np.corrcoef([term, *biases.left_out[:, rows]])[0, 1:]).max() < 1e-3
    said[:, rows[0]] += 1
    change = np.abs(layer.effects(said, biases).left_out[rows] - term)
    assert change[0] < 1e-6 < 0.1 < change.max()


@pytest.mark.parametrize("telling", [True, False])
def test_the_word_layer_finds_what_words_say_about_an_item_beyond_a_documents_end(tmp_path, telling):
    dice = random.Random(0)
    reviews = [
        {
            "user_id": f"u{item}-{visit}",
            "item_id": f"i{item}",
            "rating": dice.randint(1, 4) + item % 2,
            "text": "well , so , it is " + ["shabby", "grand"][item % 2 if telling else dice.randrange(2)],
        }
        for item in range(1500)
        for visit in range(4)
    ]
    changes = {"train.max_steps": 2, "model.document_tokens": 4}
    report = train_here(tmp_path / "run", corpus_of(tmp_path, reviews), changes)
    assert ("The text helped" in report["verdict"]) == telling
    assert not telling or report["trust"]["word_layer"] > 0.5


def test_trust_follows_held_out_ratings_and_a_lucky_network_gets_none():
    network, words, noise = np.random.default_rng(1).normal(size=(3, 2000))
    terms, scale = {"network": network + 7, "words": words}, (-99, 99)
    noise -= np.polyval(np.polyfit(network, noise, 1), network)
    first, second = stack(terms, 0 * noise, 0.5 * network - words + noise, scale).values()
    assert (first.weight, first.centre, second.weight) == pytest.approx((0.5, 7, 0), abs=0.07)
    lucky = 0.03 * network + 2 * words + noise
    assert [each.weight for each in stack(terms, 0 * noise, lucky, scale).values()] == [0, 1]
