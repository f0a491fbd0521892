"""A finished run's calls, on one core.

python -m benchmarks.serving RUN

Each is timed twice: with the convolutions' term trusted, and without it, whatever validation chose.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import transnets
from transnets.reading.layouts import PAIR
from transnets.reading.questions import read_questions
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files
from transnets.serving.output import write_tables
from transnets.serving.recommender import Recommender

PAIRS, NEW_REVIEWS = 2_000_000, 1000
LOAD = """
import sys, time
began = time.perf_counter()
import transnets.serving.recommender
imported = time.perf_counter()
model = transnets.load(sys.argv[1])
loaded = time.perf_counter()
model.predict("a", "b")
print(f"imports {imported - began:.2f} s, load {loaded - imported:.2f} s", end=", ")
print(f"first prediction {time.perf_counter() - loaded:.2f} s")
"""


def seconds(call: Callable[[int], object], rounds: int) -> float:
    """The median, after a round to warm up. Each round gets its number."""
    times = []
    for number in range(1 + rounds):
        began = time.perf_counter()
        call(number)
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def measure(model: Recommender, folder: str) -> dict[str, str]:
    """Users and items are drawn as their reviews are, so popular ones come up often."""
    known, dice, names = model.predictor.known, np.random.default_rng(0), count()
    reviews = known.reviews
    rows, others = dice.integers(len(reviews.user), size=(2, PAIRS))
    user_ids, item_ids = (
        model.users.names.take(reviews.user[rows]),
        model.items.ids.names.take(reviews.item[rows]),
    )
    pairs = pa.table({"user_id": user_ids, "item_id": model.items.ids.names.take(reviews.item[others])})
    parquet.write_table(pairs, f"{folder}/pairs.parquet")
    csv.write_csv(pairs, f"{folder}/pairs.csv")
    users, items, own_items = (ids[:1000].to_pylist() for ids in (*pairs.columns, item_ids))
    texts = known.texts(np.arange(min(10_000, len(reviews.user))))
    new = pairs[:NEW_REVIEWS].append_column("text", texts[:NEW_REVIEWS])

    def through_files(kind: str) -> Callable[[int], object]:
        def call(_: int) -> object:
            questions = read_questions(list_files(f"{folder}/pairs.{kind}"), SourceSettings(), PAIR)
            return write_tables(map(model.predict, questions), f"{folder}/{next(names)}.{kind}")

        return call

    rates = {
        "pairs, Parquet to Parquet": (PAIRS, through_files("parquet")),
        "pairs, CSV to CSV": (PAIRS, through_files("csv")),
        "pairs that have a review": (20_000, lambda _: model.predict(user_ids[:20_000], item_ids[:20_000])),
        "explanations": (1000, lambda _: model.explain(pairs[:1000])),
        "users' top 10": (100, lambda _: model.recommend(users[:100])),
        "users' top 10 by rating": (100, lambda _: model.recommend(users[:100], by="rating")),
        "estimates": (len(texts), lambda _: model.estimate(texts)),
    }
    calls = {
        "one pair": (500, lambda n: model.predict(users[n], items[n])),
        "one pair that has a review": (500, lambda n: model.predict(users[n], own_items[n])),
        "one explanation": (500, lambda n: model.explain(users[n], items[n])),
        f"top 10 of {reviews.items:,} items": (20, lambda n: model.recommend(users[n])),
        "the same by rating": (20, lambda n: model.recommend(users[n], by="rating")),
        "top 10 of 100 candidates": (100, lambda n: model.recommend(users[n], candidates=items[:100])),
        "those by rating": (100, lambda n: model.recommend(users[n], candidates=items[:100], by="rating")),
        "one estimate": (100, lambda n: model.estimate(texts[n].as_py())),
        f"taking {NEW_REVIEWS:,} new reviews": (1, lambda _: model.with_reviews(new)),
    }
    figures = {name: f"{size / seconds(call, 1):,.0f} /s" for name, (size, call) in rates.items()}
    return figures | {
        name: f"{seconds(call, rounds) * 1e3:,.2f} ms" for name, (rounds, call) in calls.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = parser.parse_args().run
    if len(cores := os.sched_getaffinity(0)) > 1:  # libraries count the cores as they are imported
        os.sched_setaffinity(0, {min(cores)})
        os.execv(sys.executable, sys.orig_argv)
    columns = []
    for weight in (1.0, 0.0):
        model = transnets.load(run)
        model.predictor.weights["network"] = model.predictor.weights["network"]._replace(weight=weight)
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(model, folder))
    print(f"{'':32}{'with the term':>16}{'without':>16}")
    for name in columns[0]:
        print(f"{name:32}{columns[0][name]:>16}{columns[1][name]:>16}", flush=True)
    subprocess.run([sys.executable, "-c", LOAD, run], check=True)


if __name__ == "__main__":
    main()
