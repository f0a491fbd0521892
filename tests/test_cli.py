"""What the command line does before Ray starts."""

import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

from tests.commands import flags, run
from tests.toy import corpus_of, few_reviews, train_here, write_reviews
from transnets import storage
from transnets.cli import COMMANDS, main

WRONG = {
    "fit": "no command 'fit'",
    "train --train.max_step 5": "--train.max_step; did you mean --train.max_steps?",
    "train --workers 2": "did you mean --train.workers?",
    "train --train.workers two": "--train.workers",
    "train --train.workers 0": "--train.workers must be at least 1, not 0",
    "train --train.workers 501": "--train.workers 501 is more than the 500 examples",
    "train --train.learning_rate .nan": "--train.learning_rate",
    "train --seed": "--seed",
    "train --recipe best": "--recipe",
    "train --model.name transnett": "transnett",
    "train --config absent.yaml": "absent.yaml",
    "train --config typo.yaml": "did you mean --train.patience?",
    "train --config broken.yaml": "the --config file is not valid YAML",
    "train --data.source absent.jsonl": "absent.jsonl",
    "train --data.source absent/*.jsonl": "absent/*.jsonl",
    "train --data.source typo.yaml": "typo.yaml",
    "train --data.source nfs4://host/reviews": "unknown scheme",
    "train --data.corpus absent": "absent does not exist",
    "train --run.dir typo.yaml": "typo.yaml is a file",
    "train --run.dir typo.yaml/run": "typo.yaml/run is a file, or lies under one",
    "train --run.dir .": "holds files that this command did not write",
    "train --data.source reviews.jsonl --data.corpus .": "holds",
    "prepare": "--data.source",
    "prepare --data.source absent.jsonl": "absent.jsonl",
    "predict absent": "give either a file of pairs, or --user with --item",
    "predict absent --user a": "give either",
    "explain absent reviews.jsonl --test 3": "or --test",
    "explain absent --test 3 --view all": "the training split alone",
    "recommend absent": "give either --user, or --users",
    "recommend absent --users typo.yaml --users=reviews.jsonl": "--users is given twice",
    "recommend absent --user -x7": "as --user=-x",
    "predict reviews.jsonl typo.yaml": "no run at",
    "recommend absent --user a --k 0": "--k must be at least 1",
    "estimate absent --text fine --reviews reviews.jsonl": "no setting --reviews",
    "evaluate absent": "no run at",
    "score absent reviews.jsonl": "output",
    "score absent reviews.jsonl --output out": "no run at",
    "predict absent reviews.jsonl --output out.csv": "absent",
}


@pytest.mark.parametrize("command", WRONG)
def test_a_mistake_is_named_in_one_line_and_leaves_nothing(refusal, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_reviews(tmp_path / "reviews.jsonl", few_reviews(50))
    Path("typo.yaml").write_text("train: {patiense: 3}\n")
    Path("broken.yaml").write_text("train: {patience: [3\n")
    assert WRONG[command] in refusal(*command.split())
    assert sorted(os.listdir()) == ["broken.yaml", "reviews.jsonl", "typo.yaml"]
    assert not os.path.exists(os.environ["TRANSNETS_STORAGE"])


@pytest.mark.parametrize("flag", ["--run.dir", "--data.source", "--data.corpus"])
@pytest.mark.parametrize("secret", ["hunter2", "hunter2/more"])
def test_credentials_in_a_url_are_refused_and_not_repeated(refusal, flag, secret):
    line = refusal("train", flag, f"s3://me:{secret}@bucket/folder")
    assert "must not hold credentials" in line
    assert "hunter2" not in line


def test_a_corpus_too_small_to_split_is_refused(refusal, tmp_path):
    corpus = corpus_of(tmp_path, few_reviews(5))
    line = refusal("train", "--data.corpus", corpus.url, "--run.dir", tmp_path / "run")
    assert "too small to train on: of its 5 reviews" in line
    assert not (tmp_path / "run").exists()


def test_a_config_may_lie_in_a_bucket(bucket, refusal):
    storage.write_bytes(f"{bucket}/best.yaml", b"# a comment\ntrain: {workers: 0}")
    assert "--train.workers must be at least 1" in refusal("train", "--config", f"{bucket}/best.yaml")
    assert "absent.yaml" in refusal("train", f"--config={bucket}/absent.yaml")


def test_help_lists_every_command(capsys):
    assert main([]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[3:]] == list(COMMANDS)


def test_the_version_is_the_packages(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"transnets {importlib.metadata.version('transnets')}\n"


IMPORTS = """
import sys
from transnets.cli import main
for arguments in (["--sed=1"], ["--data.source=absent"], [*sys.argv[1:], "--seed=1"], sys.argv[1:]):
    status = main(["train", *arguments])
    print("status", status, *sorted({"ray", "torch"} & sys.modules.keys()))
"""


def test_neither_a_refusal_nor_a_finished_run_imports_ray(corpus, tmp_path):
    settings = {
        "data.corpus": corpus.url,
        "run.dir": str(tmp_path),
        "train.max_steps": 1,
        "ranker.name": "none",
    }
    train_here(tmp_path, corpus, settings)
    lines = run(sys.executable, "-c", IMPORTS, *flags(settings)).splitlines()
    statuses = [line.removeprefix("status ") for line in lines if line.startswith("status")]
    assert statuses == ["2", "2 torch", "2 torch", "0 torch"]
