"""The paper's recipe has word vectors of its own, on the corpus that serves every recipe."""

import pickle
import shutil

import numpy as np
import pytest

from tests.toy import CPU, corpus_of, few_reviews, started
from transnets.corpus import skip_gram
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
