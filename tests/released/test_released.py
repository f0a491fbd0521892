"""What earlier releases stored still opens, gives the same answers, and goes on. `store.py` made it."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

from tests.released.store import COMMANDS, answers, reviews
from tests.toy import CPU, train_here
from transnets.cli import main
from transnets.config import DataSettings, flatten
from transnets.corpus.build import build_corpus
from transnets.corpus.store import Corpus
from transnets.runs.folder import RunFolder
from transnets.training import stages

STORED = Path(__file__).parent / "format-1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
PAPER = {
    "recipe": "paper",
    "model": {"name": "transnet-ext", "filters": 12, "latent": 12, "document_tokens": 40},
    "train": {"batch_size": 50, "max_steps": 200, "precision": "exact"},
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return Path.cwd()


def assert_same_weights(*files):
    torch.testing.assert_close(*map(safetensors.torch.load_file, files), atol=1e-5, rtol=0)


def test_no_path_of_the_machine_that_stored_them_is_in_them():
    for path in [path for path in STORED.rglob("*") if path.is_file()]:
        assert not re.search(rb"/(tmp|home|root|work|Users)/", path.read_bytes()), path


def test_the_corpus_opens_whole():
    corpus = Corpus(str(STORED / "corpus"))
    rows = corpus.reviews
    ids = corpus.names("users").take(rows.user), corpus.names("items").take(rows.item)
    columns = (*ids, corpus.texts(range(len(rows.user))))
    found = zip(*(column.to_pylist() for column in columns), rows.rating.tolist(), strict=True)
    assert sorted(found) == sorted(
        (each["user_id"], each["item_id"], each["text"], each["rating"]) for each in reviews() if each["text"]
    )


@pytest.mark.parametrize("run", ANSWERS)
def test_a_model_gives_the_same_answers(run):
    for view, calls in answers(STORED / run).items():
        for call, columns in calls.items():
            expected = pd.DataFrame(ANSWERS[run][view][call])
            pd.testing.assert_frame_equal(pd.DataFrame(columns), expected, atol=1e-4, obj=f"{view}, {call}")


def test_a_finished_run_gives_its_report_again(stored, capsys):
    assert main([*COMMANDS["default"].split(), "--run.dir", "default"]) == 0
    assert f"{RunFolder('default').report()['test']['mse']:.4f}" in capsys.readouterr().out


def test_a_run_that_was_cut_short_ends_as_it_would_have(stored):
    run, corpus = RunFolder("cut-short"), Corpus("corpus")
    stages.start(run, run.settings(), corpus)
    stages.learn(run, corpus, CPU)
    assert 200 <= stages.finish(run, corpus)["resumed_from_step"] < 400
    assert_same_weights("cut-short/checkpoint_000000400/weights.safetensors", "resumed.safetensors")


def test_the_same_commands_resume_a_run_and_extend_a_sweep(stored, ray_cluster):
    assert main([*COMMANDS["cut-short"].split(), "--run.dir", "cut-short"]) == 0
    assert RunFolder("cut-short").report()["steps"] == 400
    before = json.loads((stored / "sweep/trials.json").read_text())
    assert main([*COMMANDS["sweep"].split(), "--tune.trials", "3", "--run.dir", "sweep"]) == 0
    after = json.loads((stored / "sweep/trials.json").read_text())
    assert [trial["values"] for trial in after[:2]] == [trial["values"] for trial in before]
    assert sum(json.loads((stored / "sweep/result.json").read_text())["trials"].values()) == 3


def test_the_papers_recipe_learns_the_same_weights_from_the_same_file(stored):
    """The file has a rating with no text, which a corpus now keeps and the paper's protocol does not."""
    corpus = build_corpus(DataSettings(source="reviews.jsonl", dimensions=8), "new-corpus")
    assert corpus.manifest.kept == corpus.manifest.complete + 1
    released = Corpus("corpus")
    assert corpus.vocabulary == released.vocabulary
    corpus._skip_gram = released.vectors  # a new fit draws other random numbers than that release's
    train_here(stored / "again", corpus, flatten(PAPER))
    assert_same_weights("again/checkpoint_000000200/weights.safetensors", "exact.safetensors")
