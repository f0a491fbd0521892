"""The jobs of `compare` and `tune`, with real runs that train in this process."""

import pytest

from tests.toy import corpus_of, few_reviews, shop_reviews, write_reviews
from transnets import storage
from transnets.cli import main
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.progress import stage_seconds
from transnets.runs.folder import RunFolder
from transnets.training import stages

pytestmark = pytest.mark.usefixtures("without_ray")


def test_a_row_that_fails_at_any_stage_leaves_the_others_reported(corpus, tmp_path, monkeypatch):
    def fail(stage, row):
        real = getattr(stages, stage)

        def failing(run, *arguments):
            if f"/{row}/" in run.url:
                raise MemoryError
            return real(run, *arguments)

        monkeypatch.setattr(stages, stage, failing)

    fail("start", "mf")
    fail("finish", "mean")
    flags = ["--data.corpus", corpus.url, "--run.dir", str(tmp_path), "--ranker.width", "16"]
    assert main(["compare", *flags, "--compare.models", "[mf,mean,bias,popularity]"]) == 0
    found = storage.read_json(f"{tmp_path}/comparison.json")
    assert (list(found["models"]), found["failed"]) == (
        ["bias"],
        dict.fromkeys(["mf", "mean"], "MemoryError()"),
    )
    assert found["ranking"]["models"]["popularity"]["departures"] == {}
    assert RunFolder(f"{tmp_path}/models/bias/seed-0").report()["seconds"] == stage_seconds() == {}


def test_a_comparison_with_no_test_rows_is_refused(tmp_path, refusal):
    reviews, run = few_reviews(300), tmp_path / "run"
    source, held = (
        write_reviews(tmp_path / "a.jsonl", reviews[50:]),
        write_reviews(tmp_path / "b.jsonl", reviews[:50]),
    )
    corpus = build_corpus(DataSettings(source=source, validation=held), str(tmp_path / "corpus"))
    for data in (["--data.source", source, "--data.validation", held], ["--data.corpus", corpus.url]):
        assert "--data.test" in refusal("compare", *data, "--run.dir", run)
    assert not run.exists()


def test_a_sweep_with_no_ratings_searches_the_ranker(tmp_path, refusal, capsys):
    ids = [{name: row[name] for name in ("user_id", "item_id")} for row in shop_reviews(60)]
    run = tmp_path / "run"
    flags = ["tune", "--data.corpus", corpus_of(tmp_path, ids).url, "--run.dir", str(run)]
    flags += ["--train.max_steps", "2", "--tune.trials", "1"]
    assert "mse needs ratings" in refusal(*flags, "--tune.metric", "mse")
    assert not run.exists()
    for _ in range(2):
        assert main(flags) == 0
        assert "Finalist: trial 0, validation ndcg@10" in capsys.readouterr().out
