import csv
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import transnets
from tests.commands import run as output_of
from tests.toy import corpus_of, few_reviews, started, train_here
from transnets.cli import main
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.errors import UserError
from transnets.reading.settings import ColumnSettings

PAIRS = [
    ("diner-3", "007"),
    ("nobody", "007"),
    ("diner-3", "7"),
    ("NA", "1e3"),
    ("diner-3", "007"),
    ("a,b", 'c"d'),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that has been moved, and whose source and corpus are gone."""
    folder, reviews = tmp_path_factory.mktemp("first"), few_reviews()
    for review in reviews[100:400:4]:
        review |= {"item_id": "007", "rating": 5}
    train_here(
        folder / "run", corpus_of(folder, reviews), {"train.max_steps": 20, "model.name": "transnet-ext"}
    )
    moved = shutil.move(folder / "run", tmp_path_factory.mktemp("second"))
    shutil.rmtree(folder)
    return str(moved)


@pytest.fixture
def pairs(tmp_path):
    with open(tmp_path / "pairs.csv", "w", newline="") as file:
        csv.writer(file).writerows([("user_id", "item_id"), *PAIRS])
    return str(tmp_path / "pairs.csv")


def test_predicting_needs_no_ray_no_pickle_and_keeps_ids_and_order(run, pairs, tmp_path):
    script = (
        "import sys, torch; from transnets.cli import main; sys.modules['ray'] = torch.load = None; "
        "sys.exit(main(sys.argv[1:]))"
    )
    subprocess.run(
        [sys.executable, "-c", script, "predict", run, pairs, "--output", tmp_path / "out.csv"], check=True
    )
    with open(tmp_path / "out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["user_id"], row["item_id"]) for row in rows] == PAIRS
    assert [row["cold"] for row in rows] == ["false", "true", "true", "true", "false", "true"]
    predictions = [float(row["prediction"]) for row in rows]
    assert all(1 <= prediction <= 5 for prediction in predictions)
    assert predictions[0] == predictions[4] > predictions[2] + 1


def test_a_run_holds_only_formats_that_cannot_execute(run):
    files = [path for path in Path(run).rglob("*") if path.is_file() and "tfevents" not in path.name]
    assert {path.suffix for path in files} == {".json", ".yaml", ".safetensors", ".npy", ".parquet"}
    assert not any(
        np.load(path, allow_pickle=False).dtype.hasobject for path in files if path.suffix == ".npy"
    )


def test_a_prediction_does_not_depend_on_the_other_pairs(run):
    model, frame = transnets.load(run), pd.DataFrame(PAIRS, columns=["user_id", "item_id"])
    singly = [model.predict(frame[row : row + 1])["prediction"][row] for row in range(len(frame))]
    assert model.predict(frame)["prediction"].to_list() == pytest.approx(singly, abs=1e-5)
    assert len(model.predict(frame[:0])) == 0


def test_refusals_name_their_cause_and_overwrite_nothing(run, pairs, corpus, tmp_path, capsys):
    def refusal(*arguments):
        capsys.readouterr()
        assert main(["predict", *map(str, arguments)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    output = tmp_path / "out.csv"
    assert "would replace what this command reads" in refusal(run, pairs, "--output", pairs)
    (tmp_path / "old.csv").touch()
    assert "exists already" in refusal(run, pairs, "--output", tmp_path / "old.csv")
    assert "is a folder" in refusal(run, pairs, "--output", tmp_path)
    assert "must end in" in refusal(run, pairs, "--output", tmp_path / "out.csv.gz")
    assert "no run at" in refusal(tmp_path / "missing", pairs, "--output", output)
    assert "unfinished" in refusal(started(tmp_path / "begun", corpus).url, pairs, "--output", output)
    assert "absent.csv" in refusal(run, tmp_path / "absent.csv", "--output", output)
    assert not output.exists()
    assert main(["predict", run, pairs, "--output", str(tmp_path / "old.csv"), "--overwrite"]) == 0
    assert len(pd.read_csv(tmp_path / "old.csv")["prediction"]) == len(PAIRS)


def test_pairs_take_the_flags_that_the_readers_messages_name(run, tmp_path):
    (tmp_path / "pairs.csv").write_text("Wer;Was\nZoë;007\n", encoding="cp1252")
    flags = ["--data.columns.user", "Wer", "--data.columns.item", "Was", "--data.encoding", "cp1252"]
    assert (
        main(["predict", run, str(tmp_path / "pairs.csv"), "--output", str(tmp_path / "out.parquet"), *flags])
        == 0
    )
    assert pd.read_parquet(tmp_path / "out.parquet")[["user_id", "item_id"]].values.tolist() == [
        ["Zoë", "007"]
    ]


@pytest.mark.parametrize("name", ["weights.safetensors", "corpus/arrays/tokens.npy", "corpus/users.parquet"])
def test_a_copy_that_was_cut_short_is_named(run, tmp_path, name):
    file = shutil.copytree(run, tmp_path / "copy") / "model" / name
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        transnets.load(tmp_path / "copy")


def test_a_model_reads_the_columns_that_it_was_trained_on_and_the_plain_ones(tmp_path):
    names = {"user": "Who", "item": "What", "rating": "Mark", "text": "Why"}
    frame = pd.DataFrame(few_reviews(300)).set_axis(list(names.values()), axis=1)
    frame.to_csv(export := tmp_path / "export.csv")
    corpus = build_corpus(DataSettings(str(export), ColumnSettings(**names)), str(tmp_path / "corpus"))
    train_here(tmp_path / "run", corpus, {"model.name": "bias"})
    model = transnets.load(tmp_path / "run")
    assert model.predict(model.predict(frame)).equals(model.predict(frame["Who"], frame["What"]))
    frame["Who"] += "'s twin"
    assert model.with_reviews(frame).added["rating"].to_pylist() == frame["Mark"].to_list()
    assert (
        len(model.with_reviews(frame.rename(columns={"Why": "x"}), {"data.columns.text": "x"}).added) == 300
    )
    assert main(["recommend", str(tmp_path / "run"), "--users", str(export), "--reviews", str(export)]) == 0


FORKS = """
import multiprocessing, sys, transnets
model = transnets.load(sys.argv[1])
def ask(user):
    return len(model.explain(model.recommend([user] * 200, 30)[:5])) > 0 and model.estimate("Good.") > 0
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(ask, ["diner-1"], callback=print, error_callback=print).wait(100)
    ask("diner-2")
"""


def test_a_model_goes_to_other_processes_or_says_why_not(trusting, model):
    grown = model.with_reviews(pd.DataFrame({"user_id": ["a"], "item_id": ["b"], "text": ["A good meal."]}))
    assert pickle.loads(pickle.dumps(grown)).predict("a", ["b", "c"]) == grown.predict("a", ["b", "c"])
    fresh, used = output_of(sys.executable, "-c", FORKS, trusting).splitlines()
    assert fresh == "True"
    assert used == "True" or "fork straight after transnets.load" in used  # as Numba's threads allow
