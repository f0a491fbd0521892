"""A run with everything in a bucket."""

import json
import os
import socket
import sys
import urllib.request
from contextlib import closing, suppress

import pytest
import torch

from tests.commands import Command, snapshot, wait_for
from tests.toy import few_reviews, train_here, write_reviews
from transnets import storage
from transnets.cli import main
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.training.checkpoints import Checkpoints, State
from transnets.training.logbook import Logbook


def test_a_run_in_a_bucket_is_the_run_on_disk_and_holds_no_key(bucket, s3_server, corpus, tmp_path, capfd):
    source, settings = f"{bucket}/reviews.jsonl", {"train.max_steps": 12, "train.checkpoint_every": 5}
    storage.copy(write_reviews(tmp_path / "reviews.jsonl", few_reviews()), source)
    remote = build_corpus(DataSettings(source=source), f"{bucket}/corpus")
    report = train_here(f"{bucket}/run", remote, settings | {"data.source": source})
    assert report["test"] == train_here(tmp_path / "run", corpus, settings)["test"]
    kept = {f"checkpoint_{step:09d}" for step in (12, report["best_step"])}
    others = {"model", "report.json", "run.json", "settings.yaml", "tensorboard"}
    assert set(storage.names(f"{bucket}/run")) == kept | others | {"test_predictions.npy", "checksums.json"}

    storage.write_bytes(f"{bucket}/pairs.csv", b"user_id,item_id\ndiner-1,restaurant-1\n")
    for run, output in [(f"{bucket}/run", f"{bucket}/out.csv"), (tmp_path / "run", tmp_path / "out.csv")]:
        assert main(["predict", str(run), f"{bucket}/pairs.csv", f"--output={output}"]) == 0
    assert storage.read_bytes(f"{bucket}/out.csv") == (tmp_path / "out.csv").read_bytes()

    written = b"".join(content for content, _ in snapshot(bucket).values()) + str(capfd.readouterr()).encode()
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert s3_server.environment[key].encode() not in written


def test_a_checkpoint_is_on_the_disk_before_its_mark_and_before_the_last_one_goes(tmp_path, monkeypatch):
    checkpoints, old, new = Checkpoints(str(tmp_path)), *(tmp_path / f"checkpoint_{n:09d}" for n in (1, 2))
    checkpoints.save(State(step=1), {"weights": {"a": torch.ones(1)}})
    unmarked, marked = set(), set()

    def fsync(descriptor):
        assert (old / "state.json").exists()
        (marked if (new / "state.json").exists() else unmarked).add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    checkpoints.save(State(step=2), {"weights": {"a": torch.ones(1)}})
    checkpoints.prune(State(step=2))
    assert not old.exists()
    assert {path.stat().st_ino for path in new.glob("*.safetensors")} <= unmarked
    assert {path.stat().st_ino for path in (new / "state.json", new, tmp_path)} <= marked


# TensorBoard reads S3 through boto3 if it can import that, and otherwise through s3fs.
@pytest.mark.parametrize("prelude", ["", "sys.modules['boto3'] = None"], ids=["as installed", "s3fs"])
def test_tensorboard_follows_a_live_run_in_order_through_an_outage_and_a_resume(
    bucket, s3_server, monkeypatch, prelude
):
    monkeypatch.setattr("transnets.training.logbook.INTERVAL", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def shown():
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=first/tensorboard&tag=loss/source"
        with suppress(OSError), urllib.request.urlopen(url, timeout=60) as answer:
            return [(step, value) for _, step, value in json.load(answer)]

    program = f"import sys\n{prelude}\nfrom tensorboard.main import run_main\nrun_main()"
    options = ["--load_fast=false", "--reload_interval=1", "--host=127.0.0.1", f"--port={port}"]
    command = [sys.executable, "-c", program, f"--logdir={bucket}/runs", *options]
    with Command(*command, FSSPEC_S3='{"use_listings_cache": false}'):
        with closing(Logbook(f"{bucket}/runs/first", 0, ["validation/mse"])) as logbook:
            logbook.log(1, {"loss/source": 9})
            wait_for(lambda: shown() == [(1, 9)], seconds=90)
            with s3_server.paused():  # if logging waited for the bucket, this block would never end
                for step in (2, 3):
                    logbook.log(step, {"loss/source": 8})
            wait_for(lambda: shown() == [(1, 9), (2, 8), (3, 8)], seconds=90)
        with closing(Logbook(f"{bucket}/runs/first", 1, ["validation/mse"])) as resumed:
            resumed.log(2, {"loss/source": 7})
            wait_for(lambda: shown() == [(1, 9), (2, 7)], seconds=90)
