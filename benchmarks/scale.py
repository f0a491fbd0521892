"""Prepare many short generated reviews, train on them for an epoch and serve the run, with time and memory.

    python -m benchmarks.scale FOLDER --reviews 4000000 [--stages prepare train serve] [FLAGS OF train]

The numbers of users and items do not depend on --reviews, so two sizes show what a review costs. FOLDER
keeps the reviews, the corpus and the run: delete the last two to measure them again.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.generate import Language, digits, ratings, times
from benchmarks.measure import Usage, measure, watching

FILE_ROWS = 250_000
MEAN_WORDS = 12
REQUESTS = 200
COMMAND = [sys.executable, "-m", "transnets"]
STAGES = ("prepare", "train", "serve")


def user_ids(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("A", digits(numbers, 13), "")


def generate(folder: Path, reviews: int, users: int, items: int) -> None:
    """Parquet files, over all of which each user's and each item's reviews are spread."""
    language, random = Language(), np.random.default_rng(0)
    shares = [(weights := random.lognormal(0, 1, count)) / weights.sum() for count in (users, items)]
    taste, quality = random.normal(0, 0.6, users), random.normal(0, 0.7, items)

    def write(start: int) -> None:
        random, rows = np.random.default_rng([1, start]), min(FILE_ROWS, reviews - start)
        user, item = (
            random.permutation(np.repeat(np.arange(len(each)), random.multinomial(rows, each)))
            for each in shares
        )
        columns = {
            "user_id": user_ids(user),
            "item_id": pc.binary_join_element_wise("B", digits(item, 9), ""),
            "rating": ratings(taste[user] + quality[item], random),
            "text": language.texts(3 + random.poisson(MEAN_WORDS - 3, rows), random),
            "time": times(rows, random),
        }
        pq.write_table(pa.table(columns), f"{partial}/{start // FILE_ROWS:05d}.parquet", use_dictionary=False)

    (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(write, range(0, reviews, FILE_ROWS)))
    partial.rename(folder)


def serve(run: Path, users: int) -> Usage:
    """Start the server, and ask it for some users' lists."""
    with watching([*COMMAND, "serve", str(run), "--port", "0"]) as (server, usage):
        try:
            print(line := server.stdout.readline(), end="")
            for user in user_ids(np.random.default_rng(0).integers(users, size=REQUESTS)).to_pylist():
                body, kind = json.dumps({"user_id": user}).encode(), {"Content-Type": "application/json"}
                with urlopen(Request(f"{line.split()[-1]}/recommend", body, kind)) as answer:
                    json.load(answer)
        finally:
            server.terminate()
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reviews", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    flags, training = parser.parse_known_args()
    folder = flags.folder / f"{flags.reviews}-{flags.users}-{flags.items}"
    source, corpus, run = (folder / name for name in ("reviews", "corpus", "run"))
    if not source.exists():
        generate(source, flags.reviews, flags.users, flags.items)
    data, epoch = ["--data.corpus", str(corpus)], ["--run.dir", str(run), "--train.max_epochs", "1"]
    stages = {
        "prepare": lambda: measure([*COMMAND, "prepare", *data, "--data.source", str(source)]),
        "train": lambda: measure([*COMMAND, "train", *data, *epoch, *training]),
        "serve": lambda: serve(run, flags.users),
    }
    used = {name: stages[name]() for name in flags.stages}
    print(f"\n{flags.reviews:,} generated reviews")
    for name, usage in used.items():
        print(f"{name:9}{usage}")


if __name__ == "__main__":
    main()
