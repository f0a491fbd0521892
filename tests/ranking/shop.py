"""A generated shop whose users stay in one department, and whose texts name it."""

from dataclasses import replace

import numpy as np
import torch

from transnets.config import TrainSettings
from transnets.corpus.reviews import Reviews, Texts
from transnets.ranking.fitting import fit_ranker
from transnets.ranking.network import Design
from transnets.ranking.timeline import Timeline
from transnets.ranking.words import Words
from transnets.training.ranking import RankingLearner

DEPARTMENTS, ITEMS, TOKENS = 8, 320, 200
OWN_WORDS = 10  # department d has the tokens from 1 + 10d on. Those from 100 on are anyone's
SMALL = Design(width=32, window=8, negatives=64, epochs=3)
CPU = torch.device("cpu")


def texts_of(lists):
    tokens = np.array([token for tokens in lists for token in tokens], np.uint16)
    return Texts(tokens, np.cumsum([0, *map(len, lists)]))


def about(items, seed=0):
    """Four words of each item's department, and four of no meaning."""
    random = np.random.default_rng(seed)
    own = (
        1
        + np.asarray(items)[:, None] % DEPARTMENTS * OWN_WORDS
        + random.integers(OWN_WORDS, size=(len(items), 4))
    )
    return texts_of(np.hstack([own, random.integers(100, TOKENS, own.shape)]))


def shop(users=400, length=7, at_random=False, items=ITEMS):
    """A row a day for each user. The last is for testing, and the one before it for validation.

    `at_random`, all users draw from one skewed distribution instead.
    """
    random = np.random.default_rng(0)
    appeal = np.tile(-0.7 * np.log(1 + random.permutation(items)), (users, 1))
    if not at_random:
        appeal = appeal / 2 + 6 * (np.arange(items) % DEPARTMENTS == np.arange(users)[:, None] % DEPARTMENTS)
    item = (-appeal - random.gumbel(size=appeal.shape)).argsort(axis=1)[:, :length].ravel().astype(np.int32)
    user, place = np.divmod(np.arange(users * length, dtype=np.int32), length)
    time = 86_400 * (random.integers(300, size=users)[user] + place)
    split = (place - length + 3).clip(0).astype(np.uint8)
    rating = random.integers(1, 6, len(user)).astype(np.float32)
    return Reviews(user, item, rating, time, split, about(item), users, items)


def learner_of(reviews, catalogue=None, design=SMALL, start=None):
    timeline, words = Timeline(reviews), Words.fit(reviews, catalogue, TOKENS, start and start.lexicon)
    return (
        timeline,
        words,
        RankingLearner(timeline, words, design, TrainSettings(precision="exact"), 0, CPU, start),
    )


def run(learner, stop=None):
    for step, batch in enumerate(learner.batches(0, stop or learner.order.planned_steps)):
        learner.update(batch, step)
    return learner.model


def ranker_of(reviews, catalogue=None):
    timeline, words, learner = learner_of(reviews, catalogue)
    return fit_ranker(timeline, words, run(learner))


def with_rows(reviews, rows):
    arrays = {name: getattr(reviews, name)[rows] for name in ("user", "item", "rating", "time", "split")}
    return replace(reviews, texts=reviews.texts.take(rows), **arrays)
