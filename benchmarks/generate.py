"""Write generated reviews with the size and shape of AZ-Elec, in one gzipped file of the Amazon 2014 layout.

    python benchmarks/generate.py generated.json.gz --fraction 0.1

Words, lengths and popularity are long-tailed. The text is made-up words that say nothing of the rating, so
the file is for measuring time and memory, not accuracy.
"""

import argparse
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets import storage
from transnets.progress import Progress

REVIEWS, USERS, ITEMS = 7_824_482, 4_200_520, 475_910
MEAN_WORDS, WORDS_SIGMA = 112, 1.05  # log-normal; punctuation brings it to about 128 tokens a review
# The share of the text that the commonest so many words make up.
COVERAGE = {0: 0.0, 10: 0.25, 100: 0.54, 1_000: 0.81, 10_000: 0.96, 50_000: 0.985, 3_000_000: 1.0}
# What stands before and after a word, as JSON, and how often.
DRESSINGS = {
    ("", ""): 0.8645,
    ("", "."): 0.06,
    ("", ","): 0.04,
    ("", "'s"): 0.008,
    ("", "n't"): 0.008,
    ("", "!"): 0.005,
    ("(", ""): 0.004,
    ("", ")"): 0.004,
    ("", "..."): 0.002,
    ("$", ""): 0.002,
    ('\\"', '\\"'): 0.001,
    ("&#34;", "&#34;"): 0.001,
    ("", "<br />"): 0.0005,
}
DRESSED_WORDS = 100_000  # rarer words always stand bare
BATCH = 20_000


class Language:
    """Made-up words, the commonest ones shortest, with punctuation attached as in real text."""

    def __init__(self) -> None:
        syllables = pa.array([""] + [c + v for c in "bcdfghjklmnprstv" for v in ("a", "e", "io", "oun")])
        rest, parts = np.arange(1, max(COVERAGE) + 1), []
        while rest.any():
            parts.append(syllables.take(np.where(rest > 0, (rest - 1) % 64 + 1, 0)))
            rest = np.maximum(rest - 1, 0) // 64
        words = pc.binary_join_element_wise(*parts, "")
        dressed = [
            pc.binary_join_element_wise(before, words[:DRESSED_WORDS], after, "")
            for before, after in DRESSINGS
        ]
        self._chunks = pa.concat_arrays([*dressed, words[DRESSED_WORDS:]])
        self._dressings = np.repeat(
            np.arange(len(DRESSINGS)), np.rint(np.array([*DRESSINGS.values()]) * 2000).astype(int)
        )

    def texts(self, lengths: np.ndarray, random: np.random.Generator) -> pa.Array:
        count = lengths.sum()
        log_ranks = np.interp(random.random(count), [*COVERAGE.values()], np.log1p([*COVERAGE]))
        ranks = np.expm1(log_ranks).astype(np.int64)
        dressing = np.where(ranks < DRESSED_WORDS, random.choice(self._dressings, count), len(DRESSINGS) - 1)
        chunks = self._chunks.take(dressing * DRESSED_WORDS + ranks)
        return pc.binary_join(pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), chunks), " ")


def owners(count: int, rows: int, sigma: float, random: np.random.Generator) -> np.ndarray:
    """An owner for each row, shuffled. Each has one row; the rest go by log-normal popularity."""
    popularity = random.lognormal(0, sigma, count)
    sizes = 1 + random.multinomial(rows - count, popularity / popularity.sum())
    return random.permutation(np.repeat(np.arange(count), sizes))


def ratings(biases: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.clip(np.rint(4.5 + biases + random.normal(0, 1.6, len(biases))), 1, 5).astype(int)


def times(rows: int, random: np.random.Generator) -> np.ndarray:
    """Whole days up to July 2014, most of them late."""
    return (16_275 - np.minimum(random.exponential(700, rows), 5_500).astype(np.int64)) * 86_400


def generate(
    output: str,
    fraction: float = 1,
    seed: int = 0,
    big_item: int = 0,
    big_user: int = 0,
    long_review: int = 0,
) -> int:
    """Write the file, and return its number of rows. The awkward shapes add rows to the usual ones."""
    random, language = np.random.default_rng(seed), Language()
    rows, users, items = (max(1, round(full * fraction)) for full in (REVIEWS, USERS, ITEMS))
    user, item = owners(users, rows, 1.4, random), owners(items, rows, 1.9, random)
    # The big item's reviewers and the big user's items are all different, so none of these rows is a repeat.
    user = np.concatenate([user, np.arange(1, big_item + 1), np.full(big_user, max(users, big_item + 1))])
    item = np.concatenate([item, np.full(big_item, max(items, big_user)), np.arange(big_user)])
    order = np.argsort(item, kind="stable")  # as Amazon ships it
    user, item, rows = user[order], item[order], len(order)

    taste, quality = random.normal(0, 0.6, user.max() + 1), random.normal(0, 0.7, item.max() + 1)
    rating, time = ratings(taste[user] + quality[item], random), times(rows, random)
    words = np.ceil(random.lognormal(np.log(MEAN_WORDS) - WORDS_SIGMA**2 / 2, WORDS_SIGMA, rows)).astype(int)
    words = np.minimum(words, 6_000)
    if long_review:
        words[rows // 2] = long_review / len(language.texts(np.array([100_000]), random)[0].as_py()) * 100_000

    with (
        storage.writing(output) as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
        Progress("generating", rows, "rows") as progress,
    ):
        for start in range(0, rows, BATCH):
            part = slice(start, start + BATCH)
            size = len(user[part])
            fields = {
                '{"reviewerID": "A': digits(user[part], 13),
                '", "asin": "B': digits(item[part], 9),
                '", "reviewerName": "': language.texts(np.full(size, 2), random),
                '", "helpful": [0, 0], "reviewText": "': language.texts(words[part], random),
                '", "overall": ': digits(rating[part], 1),
                '.0, "summary": "': language.texts(np.full(size, 4), random),
                '", "unixReviewTime": ': digits(time[part], 1),
                ', "reviewTime": "': pc.strftime(pa.array(time[part], pa.timestamp("s")), "%m %d, %Y"),
            }
            lines = pc.binary_join_element_wise(*(x for pair in fields.items() for x in pair), '"}\n', "")
            packed.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
            progress.advance(size)
    return rows


def digits(numbers: np.ndarray, width: int) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", help="the .json.gz file to write, local or s3://")
    parser.add_argument("--fraction", type=float, default=1, help="of AZ-Elec's reviews, users and items")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--big-item", type=int, default=0, metavar="N", help="add an item with N reviews")
    parser.add_argument("--big-user", type=int, default=0, metavar="N", help="add a user with N reviews")
    parser.add_argument(
        "--long-review", type=int, default=0, metavar="BYTES", help="make one review this long"
    )
    options = parser.parse_args()
    if (
        options.fraction <= 0
        or min(options.seed, options.big_item, options.big_user, options.long_review) < 0
    ):
        parser.error("--fraction must be above 0, and no other value below 0")
    if storage.exists(options.output):
        parser.error(f"{options.output} exists already")
    print(f"Wrote {generate(**vars(options)):,} generated reviews to {options.output}")


if __name__ == "__main__":
    main()
