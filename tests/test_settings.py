"""What a user gives is what runs."""

import pytest

from tests.toy import corpus_of, few_reviews, settings_with, started, train_here, write_reviews
from transnets.cli import main
from transnets.config import DataSettings, resolve
from transnets.corpus.build import build_corpus
from transnets.corpus.request import plan
from transnets.errors import UserError
from transnets.experiments.lineup import CompareSettings, lineup
from transnets.flags import parse, settings_parser


def parsed(*arguments):
    return parse(settings_parser("train", ""), list(map(str, arguments)))[0]


def test_a_stored_file_repeats_its_run_and_yields_to_another_recipe(corpus, tmp_path):
    run = started(tmp_path, corpus, {"model.layers": 3})
    config = ("--config", tmp_path / "settings.yaml")
    assert resolve(parsed(*config)) == run.settings()
    paper = settings_with({"recipe": "paper", "model.layers": 3})
    assert resolve(parsed(*config, "--recipe", "paper")) == paper
    assert lineup(parsed(*config), CompareSettings())["transnet"] == [paper]


@pytest.mark.parametrize(
    ("value", "text"), [("[head,body]", ["head", "body"]), ("body", "body"), ("", ""), ("4", "4")]
)
def test_the_text_is_one_column_or_several(value, text):
    assert parsed("--data.columns.text", value).data.columns.text == text


def test_a_value_that_starts_like_a_comment_is_text():
    data = parsed("--data.source", "#1.csv", "--data.columns.rating", "# stars").data
    assert (data.source, data.columns.rating) == ("#1.csv", "# stars")


@pytest.mark.parametrize("flag", ["--data.source", "--data.corpus", "--run.dir"])
def test_an_empty_path_is_refused(flag):
    with pytest.raises(UserError, match=f"{flag} is empty"):
        resolve(parsed(flag, ""))


def test_a_flag_that_a_corpus_contradicts_is_refused_even_at_its_default(tmp_path):
    source = write_reviews(tmp_path / "reviews.jsonl", few_reviews(40))
    url = build_corpus(DataSettings(source=source, seed=5), str(tmp_path / "corpus")).url
    assert parsed("--data.corpus", url).data.corpus == url
    with pytest.raises(UserError, match=r"--data\.seed 5, not 0"):
        parsed("--data.corpus", url, "--data.seed", 0)


def test_a_run_inside_its_source_is_not_read_as_reviews(corpus, tmp_path):
    write_reviews(tmp_path / "reviews.jsonl", few_reviews(40))
    train_here(tmp_path / "run", corpus, {"train.max_steps": 1})
    request = plan(DataSettings(source=str(tmp_path)), str(tmp_path / "cache"))
    assert [file.url for file in request.files] == [str(tmp_path / "reviews.jsonl")]


def test_a_finished_run_prints_its_report_after_its_source_is_gone(tmp_path, capsys):
    corpus, source = corpus_of(tmp_path, few_reviews(400)), tmp_path / "reviews.jsonl"
    report = train_here(tmp_path / "run", corpus, {"data.source": str(source), "train.max_steps": 1})
    source.unlink()
    run = ["--run.dir", str(tmp_path / "run"), "--train.max_steps", "1", "--ranker.name", "none"]
    assert main(["train", "--data.source", str(source), *run]) == 0
    assert f"{report['test']['mse']:.4f}" in capsys.readouterr().out

    copy = str(tmp_path / "run" / "model" / "corpus")
    assert main(["train", "--data.corpus", copy]) == 2
    assert "without the shards" in capsys.readouterr().err
    assert main(["train", "--data.corpus", corpus.url, "--run.dir", corpus.url]) == 2
    assert "a folder of its own" in capsys.readouterr().err
