"""`transnets.train` and `transnets.prepare`, on files, data frames and Ray Datasets."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import transnets
from tests.commands import Command, snapshot
from tests.toy import few_reviews, train_here, write_reviews
from transnets.config import DataSettings
from transnets.corpus import frames
from transnets.corpus.build import build_corpus, in_process
from transnets.errors import UserError
from transnets.evaluation.report import describe
from transnets.flags import from_mapping
from transnets.reading.settings import ColumnSettings

SMALL = {"data.dimensions": 8}


@pytest.fixture
def without_ray(monkeypatch):
    """The tasks of a preparation run in this process."""
    monkeypatch.setattr("transnets.jobs.prepare.on_ray", in_process)
    for name in ("start_ray", "require_shared"):
        monkeypatch.setattr(f"transnets.jobs.prepare.{name}", lambda *_: None)


def content(corpus):
    manifest = corpus.manifest
    return manifest.digest, manifest.rows, manifest.dropped, manifest.scale


def copies(folder):
    return list(Path(folder).rglob(".frame-*"))


def test_a_file_a_frame_and_a_dataset_give_one_corpus(ray_cluster, tmp_path, monkeypatch):
    import ray.data

    good = {"Customer": "7", "asin": "007", "overall": 4, "reviewText": "Good", "Day": "01/02/2016"}
    changes = [
        {},
        {"Customer": "007", "asin": "1e3"},
        {"Customer": "NA", "Day": "28/02/2016"},  # the only date that shows its order
        {"overall": 2, "Day": "02/02/2016"},
        {"overall": 0},
        {"Customer": "unknown"},
        {"Customer": None},
    ]
    rows = [good | change for change in changes]
    rows.append({name: value for name, value in good.items() if name != "reviewText"})
    columns = {"user": "Customer", "time": "Day"}
    source = write_reviews(tmp_path / "reviews.jsonl", rows)
    data = DataSettings(source, ColumnSettings(**columns), dimensions=8)
    expected = build_corpus(data, str(tmp_path / "file"))
    reasons = ("anonymous author", "empty id", "rating off the scale", "repeat")
    assert content(expected)[1:] == (8, dict.fromkeys(reasons, 1) | {"repeat": 2}, [1, 5])

    settings = SMALL | {"data": {"columns": columns}}
    # Each block has its own types and columns.
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset = dataset.map(lambda row: row | {"Customer": 7} if row["Customer"] == "7" else row)
    corpus = transnets.prepare(dataset, tmp_path / "dataset", settings)
    assert content(corpus) == content(expected)
    assert sorted(corpus.names("users").to_pylist()) == ["007", "7", "NA"]

    monkeypatch.setattr("transnets.jobs.prepare.on_ray", in_process)
    monkeypatch.setattr(frames, "PART_ROWS", 3)
    monkeypatch.setattr(frames, "GROUP_BYTES", 10**6)
    for name, frame in {"pandas": pd.DataFrame(rows), "arrow": pa.Table.from_pylist(rows)}.items():
        assert content(transnets.prepare(frame, tmp_path / name, settings)) == content(expected)
    assert copies(tmp_path) == []


def test_a_frame_is_known_by_its_rows(without_ray, anywhere, monkeypatch):
    frame = pd.DataFrame(few_reviews(60))
    monkeypatch.setattr(frames, "PART_ROWS", 16)
    monkeypatch.setattr(frames, "GROUP_BYTES", 2000)
    assert transnets.prepare(frame, anywhere, SMALL).manifest.kept == 60
    before = snapshot(anywhere)
    monkeypatch.setattr(frames, "PART_ROWS", 25)
    transnets.prepare(frame[::-1].assign(unused=object()), anywhere, SMALL)
    with pytest.raises(UserError, match="from the data frame, which has changed since"):
        transnets.prepare(frame.assign(rating=np.roll(frame.rating, 1)), anywhere, SMALL)
    assert snapshot(anywhere) == before


def test_a_finished_run_is_returned_for_its_own_reviews_only(without_ray, tmp_path):
    frame, settings = pd.DataFrame(few_reviews(300)), SMALL | {"train.max_steps": 1, "ranker.name": "none"}
    corpus = transnets.prepare(frame, settings=SMALL)
    report = train_here(tmp_path / "run", corpus, settings)
    for reviews in (frame, corpus, Path(write_reviews(tmp_path / "reviews.jsonl", few_reviews(300)))):
        if isinstance(reviews, Path):
            transnets.prepare(reviews, settings=SMALL)
        run = transnets.train(reviews, tmp_path / "run", settings)
        assert (os.fspath(run), run.report) == (str(tmp_path / "run"), report)
    assert str(run) == f"{describe(report)}\nThe run is in {run.folder}"
    with pytest.raises(UserError, match=r"on other data: .* of 300 reviews, not .* of 299"):
        transnets.train(frame[1:], run, settings)
    assert copies(os.environ["TRANSNETS_STORAGE"]) == []


def test_a_killed_jobs_copy_is_cleared_and_a_live_ones_is_not(tmp_path):
    old, new = (tmp_path / f".frame-{int(time.time()) - age}-{'a' * 32}" for age in (100_000, 100))
    for folder in (old, new):
        folder.mkdir()
    with frames.scratch(str(tmp_path)):
        assert copies(tmp_path) == [new]


FRAME = pd.DataFrame(few_reviews(20))


@pytest.mark.parametrize(
    ("reviews", "settings", "message"),
    [
        (FRAME, {"train": {"max_step": 5}}, "did you mean --train.max_steps?"),
        (FRAME, {"workers": 2}, "did you mean --train.workers?"),
        (FRAME, {"train.workers": "two"}, "--train.workers"),
        (FRAME, {"train.workers": 0}, "--train.workers must be at least 1"),
        (FRAME, {"data.split": "time"}, "the data frame starts with none"),
        (FRAME, "settings.yaml", "must be a mapping"),
        (FRAME.drop(columns="user_id"), {}, "the data frame is in no known layout"),
        (FRAME.assign(date="01/02/2016"), {}, "the data frame has the date '01/02/2016'"),
        (FRAME[:0], {}, "no reviews in the data frame"),
        (FRAME.to_dict(), {}, "not dict"),
        ("absent.jsonl", {}, "there is no file or folder"),
    ],
    ids=lambda value: "frame" if isinstance(value, pd.DataFrame) else str(value)[:30],
)
def test_a_mistake_is_named_and_leaves_nothing(without_ray, tmp_path, reviews, settings, message):
    with pytest.raises(UserError) as error:
        transnets.train(reviews, tmp_path / "run", settings)
    assert message in str(error.value)
    assert not (tmp_path / "run").exists()
    assert copies(os.environ["TRANSNETS_STORAGE"]) == []


def test_settings_take_pythons_own_values():
    values = {"data.scale": (1, 10), "seed": np.int64(3), "run.dir": Path("a"), "data.columns.text": "007"}
    settings = from_mapping(values | {"data.columns.time": "", "data.anonymous": ["0"]})
    assert (settings.data.scale, settings.seed, settings.run.dir) == ([1, 10], 3, "a")
    assert (settings.data.columns, settings.data.anonymous) == (ColumnSettings(text="007", time=""), ["0"])


SCRIPT = """
import os, pandas, ray, transnets
ray.init(address="local", num_cpus=2, include_dashboard=False)
context = ray.data.DataContext.get_current()
before = repr(context)
dataset = ray.data.read_json(os.path.abspath("reviews.jsonl"))
dataset = dataset.map(lambda row: row | {"rating": 6 - row["rating"]})
run = transnets.train(dataset, "run", {"train.max_steps": 5, "train.workers": 1})
assert ray.data.DataContext.get_current() is context and repr(context) == before
assert dataset.count() == 400
frame = dataset.to_pandas()
assert transnets.train(frame, "run", {"train.max_steps": 5}) == run
transnets.load(run)
print(run)
"""


@pytest.mark.slow
def test_a_script_trains_on_its_own_ray_and_keeps_it_as_it_was(tmp_path):
    write_reviews(tmp_path / "reviews.jsonl", few_reviews(400))
    with Command(sys.executable, "-c", SCRIPT, cwd=tmp_path, HOME=str(tmp_path)) as job:
        assert job.wait() == 0, job.err
        assert "transnet, default recipe: 5 steps" in job.out
        assert job.out.endswith(f"The run is in {tmp_path / 'run'}\n")
