"""`transnets train` on a folder that is already in use, on disk and in a bucket."""

import pytest

from tests.commands import flags, snapshot
from tests.toy import corpus_of, few_reviews, started, train_here, write_reviews
from transnets import storage
from transnets.cli import main
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.evaluation.report import describe
from transnets.lease import lease

SHORT = {"train.max_steps": 2, "ranker.name": "default"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("thesis.tex", "did not write, such as 'thesis.tex'"),
        (".ray/auth_token", "did not write, such as '.ray'"),
        ("run.json", "run.json is not the record of a run"),
    ],
)
def test_the_users_files_are_left_alone(refusal, anywhere, name, message):
    storage.write_json(f"{anywhere}/{name}", {"mine": True})
    before = snapshot(anywhere)
    assert message in refusal("train", "--run.dir", anywhere)
    assert snapshot(anywhere) == before


def test_other_settings_and_other_data_are_refused_by_name(refusal, anywhere, corpus, tmp_path):
    started(anywhere, corpus, {"ranker.name": "default"})
    before, other = snapshot(anywhere), corpus_of(tmp_path, few_reviews(300))
    same = ("train", "--run.dir", anywhere, "--data.corpus", corpus.url)
    assert "with --seed 0, not 1;" in refusal(*same, "--seed=1")
    assert "with --recipe default, not paper;" in refusal(*same, "--recipe=paper")
    assert "with --train.max_steps None, not 5;" in refusal(*same, "--train.max_steps=5")
    line = refusal(*same, "--data.corpus", other.url)
    assert f"other data: the corpus {corpus.url} of 2,000 reviews, not the present {other.url} of 300" in line
    assert snapshot(anywhere) == before


def test_a_live_job_keeps_its_folder(refusal, anywhere, corpus):
    with lease(anywhere):
        line = refusal("train", "--run.dir", anywhere, "--data.corpus", corpus.url)
        assert f"another job is still running in {anywhere};" in line
        assert all(name.startswith(".lock") for name in storage.names(anywhere))


def test_a_finished_run_prints_its_report_and_changes_nothing(anywhere, corpus, capsys):
    report = train_here(anywhere, corpus, SHORT)
    before = snapshot(anywhere)
    capsys.readouterr()
    free = {"train.workers": 3, "train.checkpoint_every": 7, "train.device": "cpu"}
    assert main(["train", *flags(SHORT | free | {"run.dir": anywhere, "data.corpus": corpus.url})]) == 0
    assert capsys.readouterr() == (f"\n{describe(report)}\nThe run is in {anywhere}\n", "")
    assert snapshot(anywhere) == before


def test_a_source_sent_with_the_job_is_known_by_its_content(refusal, tmp_path, monkeypatch, capsys):
    def unpack(package, reviews):
        folder = tmp_path / "session/runtime_resources/working_dir_files" / package
        folder.mkdir(parents=True)
        monkeypatch.chdir(folder)
        return write_reviews(folder / "reviews.jsonl", reviews)

    reviews = few_reviews(300)
    settings = SHORT | {"run.dir": str(tmp_path / "run"), "data.corpus": str(tmp_path / "corpus")}
    source = unpack("first", reviews)
    corpus = build_corpus(DataSettings(source=source), settings["data.corpus"])
    report = train_here(tmp_path / "run", corpus, settings | {"data.source": source})

    command = ["train", "--data.source=reviews.jsonl", *flags(settings)]
    unpack("second", reviews)
    assert main(command) == 0
    assert describe(report) in capsys.readouterr().out
    unpack("of the same size", reviews[::-1])
    assert "./reviews.jsonl, which has changed since" in refusal(*command)
