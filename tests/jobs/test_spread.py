"""Stages whose parts go to Ray's tasks, and stages that run away from the driver."""

import os
import warnings
from contextvars import copy_context
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import ray

from tests.predictor.test_tastes import QUICK, beers
from tests.toy import corpus_of, train_here
from transnets.errors import UserError
from transnets.jobs import spread
from transnets.kernels import threads
from transnets.progress import say, stage, stage_seconds


def test_a_run_whose_parts_are_tasks_stores_the_same_model(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "FEWEST_PARTS", 1)
    corpus, sent = corpus_of(tmp_path, beers()), set()
    train = partial(train_here, corpus=corpus, changes=QUICK | {"ranker.name": "default"})

    def on_ray(function, parts):
        sent.add(function.__name__)
        return spread._map("transnet", 2, function, parts)

    (context := copy_context()).run(threads.on_cluster.set, on_ray)
    there, here = context.run(train, tmp_path / "there"), train(tmp_path / "here")
    assert sent == {"traits", "solve", "shift", "lists", "top", "codes"}
    assert there["next_item"]["test"]["ndcg@10"] == pytest.approx(
        here["next_item"]["test"]["ndcg@10"], abs=0.005
    )
    assert there["test"]["baselines"]["other_words"]["mse"] == pytest.approx(
        here["test"]["baselines"]["other_words"]["mse"], rel=1e-4
    )
    for file in Path(tmp_path, "here/model/arrays").rglob("*.npy"):
        other = np.load(str(file).replace("/here/", "/there/"))
        np.testing.assert_allclose(other, np.load(file), atol=1 if "review_codes" in file.name else 1e-3)


def test_work_on_another_node_brings_back_its_lines_its_times_and_its_errors(
    ray_cluster, corpus, monkeypatch, capsys
):
    def work():
        with stage("there"):
            say("half way")
            warnings.warn("take care", stacklevel=1)
        return os.getpid(), threads.on_cluster.get() is not None

    def fail():
        raise UserError("a mistake")

    monkeypatch.setattr(spread, "_leader", lambda: ray.nodes()[0])
    assert spread.off_driver(os.getpid, corpus, "transnet") == os.getpid()  # the corpus is too small
    monkeypatch.setattr(spread, "FEWEST_ROWS", 0)
    with stage("here"):
        stage_seconds()
    process, spreads = spread.off_driver(work, corpus, "transnet")
    assert process != os.getpid()
    assert spreads
    assert list(stage_seconds()) == ["here", "there"]
    printed = capsys.readouterr().err
    assert "half way\n" in printed
    assert "take care" in printed
    with pytest.raises(UserError, match=r"^a mistake$"):
        spread.off_driver(fail, corpus, "transnet")


def test_a_stage_starts_again_when_its_process_dies_but_not_for_ever(
    ray_cluster, corpus, monkeypatch, tmp_path
):
    def die_at_first():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return "done"

    monkeypatch.setattr(spread, "FEWEST_ROWS", 0)
    assert spread.off_driver(os.getpid, corpus, "transnet") == os.getpid()  # there is no other node
    monkeypatch.setattr(spread, "_leader", lambda: ray.nodes()[0])
    assert spread.off_driver(die_at_first, corpus, "transnet") == "done"
    monkeypatch.setattr(spread, "TRIES", 1)
    with pytest.raises(UserError, match="give the same command again"):
        spread.off_driver(partial(os._exit, 1), corpus, "transnet")
