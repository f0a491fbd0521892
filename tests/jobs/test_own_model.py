"""A user's own model on Ray, whose other processes cannot see its files."""

import shutil
import sys

import pyarrow.parquet as pq
import pytest

import transnets
from tests.commands import flags
from tests.toy import pairs_of
from transnets.cli import main
from transnets.models.registry import find_model

NAME = "shop_models.towers.Doubled"
MODEL = """
import shop_helpers
from transnets.models.deepconn import DeepConn

class Doubled(DeepConn):
    def encode(self, side, documents):
        return shop_helpers.double(super().encode(side, documents))
"""


def test_it_is_tuned_trained_and_scored(ray_cluster, corpus, tmp_path, monkeypatch):
    (code := tmp_path / "code/shop_models").mkdir(parents=True)
    (code / "towers.py").write_text(MODEL)
    (code.parent / "shop_helpers.py").write_text("def double(values): return 2 * values")
    monkeypatch.setattr(sys, "path", [*sys.path, str(code.parent)])
    find_model(NAME)
    shutil.rmtree(code.parent)

    settings = {"model.name": NAME, "recipe": "paper", "train.max_steps": 3, "tune.trials": 1}
    assert main(["tune", *flags(settings | {"data.corpus": corpus.url, "run.dir": tmp_path / "sweep"})]) == 0
    run, pairs = tmp_path / "sweep/trials/000", pairs_of(corpus, slice(5))
    pq.write_table(pairs, file := tmp_path / "pairs.parquet")
    assert (
        main(["score", str(run), str(file), *flags({"output": tmp_path / "scores", "allow_model": NAME})])
        == 0
    )
    expected = transnets.load(run, allow_model=NAME).predict(pairs)["prediction"].to_pylist()
    assert pq.read_table(tmp_path / "scores")["prediction"].to_pylist() == pytest.approx(expected)
