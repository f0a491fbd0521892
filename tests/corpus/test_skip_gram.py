"""The paper's recipe has word vectors of its own, on the corpus that serves every recipe."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.toy import CPU, corpus_of, few_reviews, reviews_of, started
from transnets.corpus import skip_gram
from transnets.corpus.reviews import UNKNOWN, Split, Texts
from transnets.corpus.store import Corpus
from transnets.predictor.predictor import Predictor
from transnets.training import stages

PAPER = {"recipe": "paper", "train.max_steps": 2}


@pytest.fixture
def fits(monkeypatch):
    made, fit = [], skip_gram.fit_skip_gram
    monkeypatch.setattr(skip_gram, "fit_skip_gram", lambda *given: made.append(fit(*given)) or made[-1])
    return made


def test_they_are_fitted_once_and_only_for_a_network_of_the_papers_recipe(tmp_path, fits):
    corpus = corpus_of(tmp_path, few_reviews(300))
    started(tmp_path / "default", corpus)
    started(tmp_path / "mf", corpus, {"recipe": "paper", "model.name": "mf"})
    assert fits == []
    _, run = (started(tmp_path / f"paper-{seed}", corpus, PAPER | {"seed": seed}) for seed in range(2))
    stages.learn(run, Corpus(corpus.url), CPU)  # as a worker opens it
    stages.finish(run, Corpus(corpus.url))
    [vectors] = fits
    assert not np.allclose(vectors, corpus.vectors, atol=0.1)

    sent = pickle.loads(pickle.dumps(corpus.with_skip_gram(f"{run.url}/vectors")))
    assert np.array_equal(sent.vectors, vectors)
    for folder in (corpus.url, f"{run.url}/vectors"):
        shutil.rmtree(folder)
    kept = Predictor.load(run.url, "all").corpus
    assert np.array_equal(kept.vectors, vectors)
    assert kept.with_skip_gram(str(tmp_path / "update")) is kept
    assert len(fits) == 1


def test_a_run_goes_on_with_its_stored_vectors_though_a_fit_would_now_give_others(tmp_path, fits):
    corpus = corpus_of(tmp_path, few_reviews(300))
    corpus._skip_gram = stored = corpus.vectors[:, ::-1].copy()
    run = started(tmp_path / "run", corpus, PAPER)
    stages.start(run, run.settings(), Corpus(corpus.url))
    stages.learn(run, Corpus(corpus.url), CPU)
    stages.finish(run, Corpus(corpus.url))
    assert fits == []
    assert np.array_equal(Predictor.load(run.url, "all").corpus.vectors, stored)


def fitted(texts, words, budget=10**6, seed=0, splits=None):
    tokens = Texts(np.concatenate(texts).astype(np.uint16), np.cumsum([0, *map(len, texts)]))
    reviews = replace(reviews_of([0] * len(texts), [0] * len(texts), splits=splits), texts=tokens)
    return skip_gram.fit_skip_gram(reviews, words, 16, budget, seed)


def by_topic(count, length):
    """The topics take turns. Words 1 to 200 are of the first, and 201 to 400 of the second."""
    return np.random.default_rng(0).integers(1, 201, (count, length)) + np.arange(count)[:, None] % 2 * 200


@pytest.mark.parametrize(
    ("count", "length", "budget"),
    [(2000, 100, 150_000), (50_000, 2, 10**6), (2, 50_000, 10**6)],
    ids=["a sample", "pairs stay within a text", "long texts"],
)
def test_words_used_alike_get_like_vectors(count, length, budget):
    vectors = fitted(by_topic(count, length), 400, budget)[1:]
    similarity, topic = vectors @ vectors.T, np.arange(400) // 200
    alike = topic[:, None] == topic
    assert similarity[alike].min() > similarity[~alike].max()


def test_the_seed_decides_them_and_held_out_texts_do_not():
    texts, splits = by_topic(200, 20), [Split.TRAIN, Split.TRAIN, Split.VALIDATION, Split.TEST] * 50
    vectors = fitted(texts, 400, splits=splits)
    assert not np.allclose(fitted(texts, 400, seed=1, splits=splits), vectors, atol=0.1)
    texts[np.array(splits) != Split.TRAIN] = 7
    assert np.array_equal(fitted(texts, 400, splits=splits), vectors)


@pytest.mark.parametrize(
    ("texts", "lengths"),
    [([[1, UNKNOWN, 3, 9] * 500], [0, 1, 0, 1]), ([[2]], [0, 0, 1, 0]), ([[], [UNKNOWN, 9]], [0, 0, 0, 0])],
)
def test_a_word_that_was_read_has_unit_length_and_any_other_is_zero(texts, lengths):
    vectors = fitted(texts, 3)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), lengths, atol=1e-6)
