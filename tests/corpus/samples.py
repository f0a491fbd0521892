"""Small generated review files, and a corpus read back as plain rows."""

import gzip
import json
import random

import pyarrow.parquet as pq

from transnets import storage
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus

WORDS = [f"w{number}" for number in range(60)]


def review(user, item, text, rating=4, day=None):
    row = {"user_id": user, "item_id": item, "rating": rating, "text": text}
    return row if day is None else row | {"time": 1_400_000_000 + 86_400 * day}


def reviews(count, seed=0):
    """Rows with repeats and copies among them."""
    draw = random.Random(seed)
    return [
        review(
            f"u{draw.randrange(count // 3)}",
            f"i{draw.randrange(40)}",
            "Great, thanks!" if draw.random() < 0.2 else " ".join(draw.choices(WORDS, k=draw.randint(1, 20))),
            draw.randint(1, 5),
            draw.randrange(200),
        )
        for _ in range(count)
    ]


def write(url, rows):
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    storage.write_bytes(str(url), gzip.compress(content) if str(url).endswith(".gz") else content)
    return str(url)


def built(folder, rows, **settings):
    source = write(folder / "reviews.jsonl", rows)
    return build_corpus(DataSettings(source=source, dimensions=8, **settings), str(folder / "corpus"))


def shard_rows(corpus, kind):
    rows = []
    for shard in corpus.manifest.shards[kind]:
        with storage.reading(f"{corpus.url}/{shard['path']}") as file:
            table = pq.ParquetFile(file).read()
        assert len(table) == shard["rows"] > 0
        rows += table.to_pylist()
    return rows


def kept(corpus):
    """Each kept row as (user id, item id, text), in the corpus's order."""
    users, items = corpus.names("users").to_pylist(), corpus.names("items").to_pylist()
    rows = zip(corpus.reviews.user, corpus.reviews.item, shard_rows(corpus, "texts"), strict=True)
    return [(users[user], items[item], row["text"]) for user, item, row in rows]


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
