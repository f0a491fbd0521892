"""Small generated corpora, and runs on them that need no Ray."""

import json
import random
from itertools import islice

import numpy as np
import pyarrow as pa
import torch

from transnets.config import DataSettings, Settings, override, resolve
from transnets.corpus.build import build_corpus
from transnets.corpus.demo import demo_reviews
from transnets.corpus.reviews import Reviews, Texts
from transnets.kernels.documents import Documents
from transnets.predictor.predictor import Predictor
from transnets.runs.folder import RunFolder
from transnets.training import stages
from transnets.training.learner import RatingLearner

CPU = torch.device("cpu")


def write_reviews(path, reviews):
    path.write_text("".join(json.dumps(review) + "\n" for review in reviews))
    return str(path)


def corpus_of(folder, reviews):
    return build_corpus(
        DataSettings(source=write_reviews(folder / "reviews.jsonl", reviews)), str(folder / "corpus")
    )


def few_reviews(count=2000):
    return list(islice(demo_reviews(), count))


def noise_reviews(users=2500):
    """Nothing predicts a rating but its own text, and each user posts every text under three items."""
    dice = random.Random(1)
    said = {
        1: "truly awful junk",
        2: "rather poor stuff",
        3: "just so so",
        4: "quite good value",
        5: "simply superb",
    }
    for user in range(users):
        items = dice.sample(range(150), 9)
        for text in range(3):
            rating = dice.randint(1, 5)
            words = f"{said[rating]} , as I said on day {dice.randrange(10**6)}"
            for item in items[3 * text : 3 * text + 3]:
                yield {"user_id": f"u{user}", "item_id": f"i{item}", "rating": rating, "text": words}


def settings_with(changes=None):
    """Without a ranker, unless one is asked for."""
    return resolve(override(Settings(), {"ranker.name": "none"} | (changes or {})))


def learner_of(corpus, changes=None):
    return RatingLearner(Predictor.fit(settings_with(changes), corpus), CPU)


def started(folder, corpus, changes=None):
    run = RunFolder(str(folder))
    stages.start(run, settings_with(changes), corpus)
    return run


def train_here(folder, corpus, changes=None):
    run = started(folder, corpus, changes)
    stages.learn(run, corpus, CPU)
    return stages.finish(run, corpus)


def documents_of(texts, limit):
    """The slack after each text holds a real word, which must never be read."""
    tokens = np.ones((len(texts), limit), np.uint16)
    for row, text in zip(tokens, texts, strict=True):
        row[: len(text)] = text
    return Documents(torch.from_numpy(tokens), torch.tensor([len(text) for text in texts], dtype=torch.int32))


def reviews_of(users, items, lengths=None, ratings=None, splits=None):
    """Review r consists of the token r + 1 (modulo 60,000), so that a document shows where it came from."""
    count = len(users)
    lengths = np.ones(count, np.int64) if lengths is None else np.asarray(lengths, np.int64)
    texts = Texts(
        np.repeat(np.arange(count) % 60_000 + 1, lengths).astype(np.uint16), np.cumsum([0, *lengths])
    )
    return Reviews(
        np.asarray(users, np.int32),
        np.asarray(items, np.int32),
        np.asarray(np.zeros(count) if ratings is None else ratings, np.float32),
        np.zeros(count, np.int64),
        np.asarray(np.zeros(count) if splits is None else splits, np.uint8),
        texts,
        int(max(users)) + 1,
        int(max(items)) + 1,
    )


def pairs_of(corpus, rows):
    users, items = corpus.names("users"), corpus.names("items")
    return pa.table(
        {"user_id": users.take(corpus.reviews.user[rows]), "item_id": items.take(corpus.reviews.item[rows])}
    )


KINDS = ("curry", "cake", "salad", "pizza")


def shop_reviews(users=300):
    """Each user keeps to one kind of food. A third of the rows are purchases, with no rating and no text."""
    dice = random.Random(2)
    for user in range(users):
        kind = KINDS[user % 4]
        for day, number in enumerate(dice.sample(range(20), 7)):
            row = {"user_id": f"u{user}", "item_id": f"{kind}{number}", "date": f"2020-01-{1 + day:02}"}
            rating = 2 + number % 3 + dice.randint(0, 1)
            said = f"{['poor', 'fair', 'good', 'superb'][rating - 2]} {kind} , visit {day}"
            yield row | ({"rating": rating, "text": said} if day % 3 else {"rating": None, "text": ""})


def shop_catalogue():
    """Number 20 of each kind has not been had by anyone."""
    items = [(kind, number) for kind in KINDS for number in range(21)]
    return pa.Table.from_pylist(
        [
            {
                "item_id": f"{kind}{n}",
                "title": f"House {kind} {n}",
                "tags": f"{kind}, food",
                "price": f"${n}.50",
            }
            for kind, n in items
        ]
    )
