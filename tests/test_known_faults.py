"""Faults that other review recommenders are known for, where no module's own tests cover them."""

import io
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from tests.corpus.samples import built, kept, review
from tests.toy import train_here
from transnets import progress
from transnets.corpus.reviews import Split
from transnets.evaluation.report import describe


def test_cold_users_and_items_stay_in_the_test_split(tmp_path):
    corpus = built(tmp_path, [review(f"u{n}", f"i{n}", "fine") for n in range(300)])
    rows = [corpus.reviews.rows(split) for split in Split]
    assert sorted(np.concatenate(rows)) == list(range(300))
    assert len(rows[Split.TEST]) == corpus.manifest.splits["test"] == pytest.approx(30, abs=12)


def test_a_duplicate_and_a_zero_in_an_amazon_file_are_counted_and_reach_no_split(tmp_path):
    good = {"user_id": "a", "parent_asin": "x", "rating": 4, "text": "fine"}
    corpus = built(tmp_path, [good, good, good | {"user_id": "b", "rating": 0}])
    assert corpus.manifest.dropped == {"repeat": 1, "rating off the scale": 1}
    assert (kept(corpus), corpus.reviews.rating.tolist()) == ([("a", "x", "fine")], [4])


def test_preparation_holds_no_document_for_each_user(tmp_path):
    users = 20_000
    rows = [review(f"u{n}", f"i{n % 10}", "fine") for n in range(2 * users)]
    built(tmp_path / "imports", rows[:50])
    peaks = []
    for count in (users, 2 * users):  # both fill a block of the reader
        tracemalloc.start()
        try:
            built(tmp_path / "small" if count == users else tmp_path, rows[:count])
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    stored = sum(file.stat().st_size for file in (tmp_path / "corpus").rglob("*"))
    assert max(peaks[1] - peaks[0], stored) < 500 * users  # a document of 1,000 tokens takes 2,000 bytes


def test_predictions_that_are_all_one_number_show_beside_the_mean(corpus, tmp_path):
    report = train_here(tmp_path, corpus, {"model.name": "mean"})
    lines = describe(report).splitlines()
    column = lines[2].index("spread")
    spreads = {line[:14].strip(): float(line[column : column + 6]) for line in lines[3:6]}
    assert spreads["mean"] == spreads["global mean"] == 0 < spreads["tuned biases"]


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_stage_shows_its_progress_rate_and_time_left(monkeypatch, terminal):
    screen, clock = io.StringIO(), SimpleNamespace(now=0)
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.Progress("tokenising", 400, "rows") as stage:
        for clock.now in (5, 10, 15, 20):
            stage.advance(100)
    if terminal:
        assert "\rtokenising: 100%" in screen.getvalue()
    else:
        assert screen.getvalue().split("\n")[:2] == [
            "tokenising: 200/400 rows [00:10, 00:10 left, 20.0 rows/s]",
            "tokenising: 400/400 rows [00:20, 00:00 left, 20.0 rows/s]",
        ]
