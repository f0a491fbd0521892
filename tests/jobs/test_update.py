"""A run from an older run and some changes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import transnets
from tests.toy import CPU, corpus_of, few_reviews, shop_reviews, train_here
from transnets.cli import main
from transnets.config import override
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.runs.folder import RunFolder
from transnets.training import stages

NEW = pd.DataFrame(list(shop_reviews(320))[-140:])


@pytest.fixture
def update(monkeypatch):
    """`transnets.update`, which trains in this process."""

    def train(settings):
        run, corpus = RunFolder(settings.run.dir), Corpus(settings.data.corpus)
        stages.start(run, settings, corpus)
        stages.learn(run, corpus, CPU)
        return run, stages.finish(run, corpus)

    monkeypatch.setattr("transnets.jobs.update.train", train)
    return transnets.update


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rows_of(corpus):
    reviews = corpus.reviews
    columns = corpus.names("users").take(reviews.user), corpus.names("items").take(reviews.item)
    texts, ratings = corpus.texts(np.arange(len(reviews.user))), np.nan_to_num(reviews.rating)
    return sorted(zip(*(each.to_pylist() for each in (*columns, texts)), ratings, reviews.split, strict=True))


def test_new_rows_and_items_join_and_everything_keeps_its_number(shop, tmp_path, update):
    before, late = files(shop), pd.DataFrame({"item_id": ["late"], "title": ["House cake late"]})
    run = update(shop, NEW, tmp_path / "next", catalogue=late)
    assert files(shop) == before
    old, new = Corpus(f"{shop}/model/corpus"), Corpus(f"{run.folder}/corpus")
    assert new.names("users")[:300] == old.names("users")
    assert new.table("catalogue")[:84] == old.table("catalogue")
    assert (new.vocabulary[:-1], new.manifest.kept) == (old.vocabulary, old.manifest.kept + len(NEW))
    top = transnets.load(run).recommend("u317", k=20)["item_id"].to_pylist()
    assert all(item.startswith(("cake", "late")) for item in top[:5])
    assert "late" in top
    ours = run.report["next_item"]["test"]
    assert ours["ndcg@10"] > ours["baselines"]["popularity"]["ndcg@10"]
    assert ours["ndcg@10"] == pytest.approx(ours["baselines"]["parent"]["ndcg@10"], rel=0.3)
    assert "the older run" in repr(run)
    with pytest.raises(UserError, match="with other changes"):
        update(shop, NEW[1:], tmp_path / "next")
    with pytest.raises(UserError, match="must lie apart"):
        update(shop, NEW, shop / "next")


def test_an_updated_corpus_has_the_rows_and_splits_of_one_prepared_anew(tmp_path, update):
    rows = few_reviews(900)
    for name in ("old", "whole"):
        (tmp_path / name).mkdir()
    train_here(tmp_path / "run", corpus_of(tmp_path / "old", rows[:800]), {"train.max_steps": 5})
    corrected = rows[0] | {"rating": 1, "text": "Second thoughts."}
    run = update(tmp_path / "run", pd.DataFrame([corrected, *rows[800:]]), tmp_path / "next")
    whole = corpus_of(tmp_path / "whole", [corrected, *rows[1:]])
    assert rows_of(Corpus(f"{run.folder}/corpus")) == rows_of(whole)
    assert run.report["test"]["baselines"]["parent"]["mse"] == pytest.approx(
        run.report["test"]["mse"], rel=0.2
    )


def test_a_forgotten_user_leaves_no_name_text_word_or_embedding(tmp_path, update):
    secret = [
        {"user_id": "secret", "item_id": f"restaurant-{n}", "rating": 1, "text": f"zyzzyva {n}"}
        for n in range(9)
    ]
    corpus = corpus_of(tmp_path, [*few_reviews(600), *secret, secret[0] | {"item_id": "copy"}, *secret * 9])
    settings = {"recipe": "paper", "model.name": "transnet-ext", "train.max_steps": 5}
    train_here(tmp_path / "run", corpus, settings)
    run = update(
        tmp_path / "run", new_run=tmp_path / "next", forget=["secret"], settings={"train.max_steps": 1}
    )
    for path, content in files(run).items():
        content = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else content
        assert b"secret" not in content.replace(str(tmp_path).encode(), b""), path
        assert b"zyzzyva" not in content, path
    old, new = (
        safetensors.torch.load_file(tmp_path / f"{name}/model/weights.safetensors")
        for name in ("run", "next")
    )
    moved = (old["user_ids.table"] - new["user_ids.table"]).abs().amax(dim=1)
    number = corpus.names("users").index("secret").as_py()
    assert torch.nonzero(moved > 0.02).tolist() == [[number]]  # the others went on from their old weights
    assert not new["user_ids.table"][number].any()
    assert transnets.load(run).predict("secret", "restaurant-1").cold


def test_a_pair_that_was_learnt_is_never_held_out_and_an_undated_row_is_the_newest(shop, tmp_path, update):
    first = next(shop_reviews())
    again = pd.DataFrame([first | {"date": "2021-01-01"}, {"user_id": "u1", "item_id": "pizza3"}])
    model = transnets.load(update(shop, again, tmp_path / "next"))
    tested = {(row["user_id"], row["item_id"]) for row in model.test_reviews().to_pylist()}
    assert (("u1", "pizza3") in tested, (first["user_id"], first["item_id"]) in tested) == (True, False)


def test_a_catalogue_with_fewer_columns_leaves_the_others(shop, tmp_path, update):
    run = update(
        shop, new_run=tmp_path / "next", catalogue=pd.DataFrame({"item_id": ["cake1"], "stock": [3]})
    )
    top = transnets.load(run).recommend("u0", where={"stock": 3})
    assert top["title"].to_pylist() == ["House cake 1"]


def test_an_update_can_go_on_once_the_older_run_is_deleted(shop, tmp_path, update):
    run = RunFolder(update(shutil.copytree(shop, tmp_path / "old"), NEW, tmp_path / "next").folder)
    shutil.rmtree(tmp_path / "old")
    corpus = Corpus(f"{run.url}/corpus")
    stages.start(run, override(run.settings(), {"train.max_steps": 60}), corpus)
    stages.learn(run, corpus, CPU)
    ranked = stages.finish(run, corpus)["next_item"]
    assert (ranked["steps"], list(ranked["test"]["baselines"])) == (60, ["popularity"])
    assert ranked["test"]["ndcg@10"] > 3 * ranked["test"]["baselines"]["popularity"]["ndcg@10"]


def test_ratings_and_a_catalogue_may_come_to_a_run_on_purchases_alone(tmp_path, update):
    rows = pd.DataFrame(shop_reviews())
    corpus = corpus_of(tmp_path, rows[["user_id", "item_id"]][:1000].to_dict("records"))
    train_here(tmp_path / "run", corpus, {"ranker.name": "default", "train.max_steps": 5})
    late = pd.DataFrame({"item_id": ["late"], "title": ["Sushi platter"]})
    with pytest.warns(UserWarning, match="1 new items have no word"):
        transnets.load(tmp_path / "run").with_catalogue(late)
    model = transnets.load(update(tmp_path / "run", rows[1000:], tmp_path / "next", catalogue=late))
    assert model.predict("u1", "cake2").prediction > model.predict("u1", "cake0").prediction + 1
    assert model.search("sushi", k=1)["item_id"].to_pylist() == ["late"]


def test_the_command_updates_a_released_run_and_repeats_itself(tmp_path, ray_cluster, capsys):
    shutil.copytree(Path(__file__).parents[1] / "released/format-1/default", tmp_path / "run")
    pd.DataFrame({"user_id": ["new"], "item_id": ["i1"], "rating": [5]}).to_csv(tmp_path / "new.csv")
    command = ["update", tmp_path / "run", "--reviews", tmp_path / "new.csv", "--run.dir", tmp_path / "next"]
    for _ in range(2):
        assert main(list(map(str, command))) == 0
        report = json.loads((tmp_path / "next/report.json").read_text())
        assert f"{report['test']['baselines']['parent']['mse']:.4f}" in capsys.readouterr().out
    assert not transnets.load(tmp_path / "next").predict("new", "i1").cold
