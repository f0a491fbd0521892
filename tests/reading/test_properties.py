"""Seeded random files: what was written is what is read, and no damage goes unnoticed."""

import csv
import io
import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from transnets.errors import UserError
from transnets.reading import delimited, lines  # noqa: F401 (loaded before BLOCK is patched)

FIELDS = ["user_id", "item_id", "rating", "text"]
cells = st.text(st.sampled_from(list("ab07 \n\t,;|\"'\\{#é好😀\u2028")), max_size=8)
ratings = st.integers(-4, 20).map(lambda number: number / 2)
reviews = st.lists(st.tuples(cells, cells, ratings, cells), min_size=1, max_size=12).map(
    lambda rows: [*rows, ("u", "i", 1, "x")]
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)


def as_json(rows):
    return "".join(json.dumps(dict(zip(FIELDS, row, strict=True)), ensure_ascii=False) + "\n" for row in rows)


def as_csv(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([FIELDS, *rows])
    return text.getvalue()


def check(result, rows):
    trimmed = [(user.strip(), item.strip(), rating, text.strip()) for user, item, rating, text in rows]
    assert list(zip(*(result[field] for field in FIELDS), strict=True)) == [
        row for row in trimmed if "" not in row[:2]
    ]
    assert result.rows == len(rows)


@seeded
@given(reviews, st.integers(1, 300))
def test_json_reads_back_wherever_blocks_end(write, read, rows, block):
    with patch.object(lines, "BLOCK", block):
        check(read(write("a.jsonl", as_json(rows))), rows)


@seeded
@given(reviews, st.integers(1, 300), st.sampled_from(",;"))
def test_csv_reads_back_wherever_blocks_end(write, read, rows, block, separator):
    with patch.object(lines, "BLOCK", block):
        check(read(write("a.csv", as_csv(rows, separator))), rows)


@seeded
@given(reviews, st.sampled_from([as_json, as_csv]), st.integers(0, 999), st.binary(max_size=4), st.booleans())
def test_damage_gives_one_line_or_counted_rows(write, read, rows, spell, place, junk, skip):
    content = spell(rows).encode()
    place %= len(content)
    path = write("a", content[:place] + junk + content[place + 2 :])
    try:
        outcome = read(path, skip_bad_lines=skip)
    except UserError as error:
        outcome = str(error)
    assert outcome.isprintable() if isinstance(outcome, str) else outcome.rows >= len(rows) - 2
