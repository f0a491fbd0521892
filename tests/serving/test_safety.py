"""Wrong answers, losses and leaks that a stored run must not lead to."""

import os
import pickle
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

import transnets
from tests.toy import corpus_of, few_reviews, train_here, write_reviews
from transnets import stored
from transnets.cli import main
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.runs.folder import RunFolder
from transnets.training import stages

QUICK = {"train.max_steps": 3, "train.batch_size": 100}
REVIEWS = pd.DataFrame(few_reviews())


def flip(path, place=0.6):
    content = bytearray(path.read_bytes())
    content[int(len(content) * place)] ^= 1
    path.unlink()
    path.write_bytes(content)


def use(model):
    pairs = REVIEWS[:: len(REVIEWS) // 20]
    model.with_reviews(pairs[:1].assign(user_id="new")).predict(pairs)
    return (
        model.explain(pairs).to_dict(),
        model.recommend(pairs["user_id"]).to_dict(),
        model.estimate("Fine."),
    )


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_nothing_that_a_user_has_had_is_recommended(tmp_path, recipe):
    first, *others = few_reviews(600)
    user = first["user_id"]
    items = sorted(
        {each["item_id"] for each in others} - {e["item_id"] for e in others if e["user_id"] == user}
    )
    items = [item for item in items if item != first["item_id"]]
    rows = [
        {"text": first["text"]},
        {"text": ""},
        {"text": "Odd.", "rating": "so-so"},
        {"text": "", "rating": None},
    ]
    extra = [first | row | {"item_id": item} for row, item in zip(rows, items, strict=False)]
    train_here(tmp_path / "run", corpus_of(tmp_path, [first, *others, *extra]), QUICK | {"recipe": recipe})
    new = pd.DataFrame([first | {"item_id": item, "text": "Twice said."} for item in items[4:6]])
    with pytest.warns(UserWarning, match="1 for copy"):
        model = transnets.load(tmp_path / "run").with_reviews(new)
    for candidates in (None, [first["item_id"], *items]):
        offered = set(model.recommend(user, k=9999, candidates=candidates)["item_id"].to_pylist())
        assert items[6] in offered
        assert offered.isdisjoint([first["item_id"], *items[:6]])


@pytest.mark.parametrize("held", [0, stored.HELD_BYTES])
@pytest.mark.parametrize("how", ["replaced", "repointed"])
def test_a_loaded_model_stays_itself(trusting, tmp_path, monkeypatch, how, held):
    monkeypatch.setattr(stored, "HELD_BYTES", held)
    train_here(other := tmp_path / "other", corpus_of(tmp_path, few_reviews(900)[::-1]), QUICK)
    run = tmp_path / "run"
    shutil.copytree(trusting, run) if how == "replaced" else run.symlink_to(trusting)
    model = transnets.load(run)
    pickled = pickle.dumps(model)
    shutil.rmtree(run) if how == "replaced" else run.unlink()
    shutil.copytree(other, run) if how == "replaced" else run.symlink_to(other)
    assert use(model) == use(transnets.load(trusting))
    if how == "replaced":
        with pytest.raises(UserError, match="no longer holds the model"):
            pickle.loads(pickled)


@pytest.mark.parametrize("held", [0, stored.HELD_BYTES])
def test_a_flipped_bit_in_any_file_of_a_model_is_named_or_harmless(trusting, tmp_path, monkeypatch, held):
    monkeypatch.setattr(stored, "HELD_BYTES", held)
    expected, refused = use(transnets.load(trusting)), 0
    for path in sorted(shutil.copytree(trusting, tmp_path / "run").glob("model/**/*.*")):
        if path.name == "checksums.json":
            continue
        whole = path.read_bytes()
        flip(path)
        try:
            found, message = use(transnets.load(tmp_path / "run")), path.name
        except UserError as error:
            found, message, refused = expected, str(error), refused + 1
        assert (found, path.name in message) == (expected, True)
        path.write_bytes(whole)
    assert refused > 25


@pytest.mark.parametrize("file", ["arrays/tokens.npy", "arrays/rating.npy", "train/part-00000.parquet"])
def test_a_damaged_corpus_does_not_train(corpus, tmp_path, refusal, file):
    flip(shutil.copytree(corpus.url, tmp_path / "corpus") / file)
    assert f"{file} is damaged" in refusal("train", "--data.corpus", tmp_path / "corpus")
    with pytest.raises(UserError, match=f"{file} is damaged"):
        train_here(tmp_path / "run", Corpus(str(tmp_path / "corpus")), QUICK)


@pytest.mark.parametrize("file", ["report.json", "test_predictions.npy", "model/arrays/base_item.npy"])
def test_a_damaged_model_or_report_is_made_again(corpus, tmp_path, file):
    report, run = train_here(tmp_path, corpus, QUICK), RunFolder(str(tmp_path))
    whole = (tmp_path / file).read_bytes()
    flip(tmp_path / file)
    assert run.report() is None
    stages.finish(run, corpus)
    assert run.report()["test"] == report["test"]
    assert file == "report.json" or (tmp_path / file).read_bytes() == whole


def test_chained_new_reviews_keep_what_earlier_calls_gave_and_the_latest_call_wins(model):
    pair = {"user_id": ["a"], "item_id": ["b"]}
    calls = [
        {"rating": 1, "date": "2020-02-02"},
        {"text": "A poor meal."},
        {"rating": 2, "date": "2019-01-01"},
    ]
    expected = [(1, ""), (1, "A poor meal."), (2, "A poor meal."), (3, "A poor meal.")]
    for given, (rating, text) in zip([*calls, {"rating": 3}], expected, strict=True):
        model = model.with_reviews(pd.DataFrame(pair | {"rating": np.nan, "text": ""} | given))
        assert model.added.select(["rating", "text"]).to_pylist() == [{"rating": rating, "text": text}]


def test_an_undated_correction_beats_a_dated_review_beside_it(model):
    rows = {
        "user_id": "a",
        "item_id": "b",
        "rating": [4, 1],
        "text": ["", "Poor."],
        "date": [None, "2020-02-02"],
    }
    with pytest.warns(UserWarning, match="1 for repeat"):
        (added,) = model.with_reviews(pd.DataFrame(rows)).added.to_pylist()
    assert (added["rating"], added["text"]) == (4, "Poor.")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "command", ["predict RUN IN", "recommend RUN --users IN", "predict RUN --user a --item b --reviews IN"]
)
def test_an_output_cannot_replace_an_input(trusting, tmp_path, refusal, command, link):
    REVIEWS[:5].to_csv(source := tmp_path / "in.csv")
    before, output = source.read_bytes(), tmp_path / "out.csv" if link else source
    if link:
        link(source, output)
    arguments = [{"RUN": trusting, "IN": source}.get(word, word) for word in command.split()]
    assert "would replace what this command reads" in refusal(*arguments, "--output", output, "--overwrite")
    assert source.read_bytes() == before


def test_scores_cannot_replace_their_input_through_a_link(trusting, tmp_path, refusal):
    (tmp_path / "scores").mkdir()
    REVIEWS[:5].to_parquet(tmp_path / "scores/part-000000.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "scores")
    for pairs, output in ("scores", "link"), ("link", "scores"):
        line = refusal("score", trusting, tmp_path / pairs, "--output", tmp_path / output, "--overwrite")
        assert "holds the pairs themselves" in line


def test_earlier_scores_stay_until_the_new_ones_are_whole(trusting, tmp_path, ray_cluster):
    (tmp_path / "pairs").mkdir()
    for name in "ab":
        REVIEWS[:5].to_csv(tmp_path / f"pairs/{name}.csv")
    command = [
        "score",
        *map(str, (trusting, tmp_path / "pairs", "--output", tmp_path / "out")),
        "--overwrite",
    ]
    assert main(command) == 0
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    (tmp_path / "pairs/b.csv").write_text("other,columns\n1,2\n")
    assert main(command) == 2
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
    (tmp_path / "pairs/b.csv").unlink()
    assert main(command) == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["_SUCCESS", "part-000000.parquet"]


@pytest.mark.parametrize(("mode", "closed"), [(0o600, 0o077), (0o640, 0o007), (0o644, 0)])
def test_what_holds_reviews_is_no_more_open_than_its_source(tmp_path, mode, closed):
    os.chmod(source := write_reviews(tmp_path / "reviews.jsonl", few_reviews(600)), mode)
    train_here(tmp_path / "run", build_corpus(DataSettings(source=source), str(tmp_path / "corpus")), QUICK)
    assert main(["explain", str(tmp_path / "run"), "--test", "2", "--output", str(tmp_path / "why.csv")]) == 0
    for name in (
        "corpus",
        "corpus/texts/part-00000.parquet",
        "run",
        "run/model/weights.safetensors",
        "why.csv",
    ):
        assert (tmp_path / name).stat().st_mode & 0o044 == 0o044 & ~closed, name


def test_overwriting_keeps_a_files_permissions(trusting, tmp_path):
    (output := tmp_path / "out.csv").touch(0o600)
    assert (
        main(["predict", str(trusting), "--user", "a", "--item", "b", "--output", str(output), "--overwrite"])
        == 0
    )
    assert (stat.S_IMODE(output.stat().st_mode), output.stat().st_size > 0) == (0o600, True)


def test_settings_that_cannot_fit_in_memory_are_refused_at_once(refusal, monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**22, "SC_PAGE_SIZE": 4096}.get)
    assert "this machine has 16" in refusal("train", "--model.latent", 4096, "--model.layers", 100)
