"""Where the workers' reports go: a user's callbacks, the terminal, the report and MLflow."""

import json
import sys
from pathlib import Path

import pytest

import transnets
from tests.commands import flags
from tests.toy import settings_with, train_here
from transnets.errors import UserError
from transnets.runs.watch import tracking

SMALL = {"model.filters": 8, "train.batch_size": 50, "train.validate_every": 10, "recipe": "paper"}


def test_callbacks_the_terminal_and_mlflow_hear_a_continued_run(
    ray_cluster, corpus, tmp_path, mlflow_runs, capfd
):
    from ray.train import UserCallback

    class Record(UserCallback):
        def after_report(self, run_context, metrics, checkpoint):
            saved = None
            if checkpoint:
                with checkpoint.as_directory() as folder:
                    saved = json.loads(Path(folder, "state.json").read_text())["step"]
            with open("heard.jsonl", "a") as file:
                print(json.dumps([saved, *metrics]), file=file)

    run = tmp_path / "run"
    train_here(run, corpus, SMALL | {"train.max_steps": 20})
    (run / "checkpoint_000000021").mkdir()
    (run / "checkpoint_000000021/state.json").write_text("{")  # for the workers to warn of
    capfd.readouterr()
    settings = SMALL | {"train.max_steps": 45, "train.workers": 2, "run.track": "mlflow"}
    report = transnets.train(corpus, run, settings, callbacks=[Record()]).report

    heard = [json.loads(line) for line in Path("heard.jsonl").read_text().splitlines()]
    curve = {first["step"]: first["validation/mse"] for _, first, _ in heard[1:]}
    assert curve == {second["step"]: second["validation/mse"] for _, _, second in heard[1:]}
    assert list(curve) == [30, 33, 40, 45]
    assert heard[-1][0] == report["steps"] == 45
    assert (report["resumed_from_step"], report["workers"]) == (20, 2)
    [warning] = report["warnings"]
    assert "checkpoint_000000021/state.json is damaged" in warning
    assert f"\nwarning: {warning}\nGoing on from the checkpoint at step 20\n" in capfd.readouterr().err

    client, runs = mlflow_runs()
    info, data = runs["run"].info, runs["run"].data
    assert {
        point.step: point.value for point in client.get_metric_history(info.run_id, "validation/mse")
    } == curve
    assert (info.status, data.params["model.filters"]) == ("FINISHED", "8")
    assert data.metrics["report/test/mse"] == report["test"]["mse"]
    assert json.loads(Path(client.download_artifacts(info.run_id, "report.json")).read_text()) == report


def test_what_is_no_callback_is_refused(corpus):
    with pytest.raises(UserError, match=r"must be a list of ray\.train\.UserCallback"):
        transnets.train(corpus, callbacks=[print])


def test_an_interrupted_run_is_one_run_in_mlflow_and_outlasts_its_store(mlflow_runs, capsys):
    settings = settings_with({"run.dir": "runs/first", "run.track": "mlflow"})
    with pytest.raises(KeyboardInterrupt), tracking(settings):
        raise KeyboardInterrupt
    assert mlflow_runs()[1]["first"].info.status == "KILLED"
    with tracking(settings) as tracker:
        tracker({"step": 2, "validation/ndcg@10": 0.5})
        client, runs = mlflow_runs()
        assert runs["first"].data.metrics == {"validation/ndcg_at_10": 0.5}
        client.delete_run(runs["first"].info.run_id)
        tracker({"step": 3, "validation/ndcg@10": 0.5})
    assert capsys.readouterr().err.count("warning: MLflow gets no more of this run") == 1


def test_tracking_that_cannot_work_is_refused_before_ray_starts(corpus, refusal, monkeypatch):
    command = "train", *flags({"data.corpus": corpus.url, "run.track": "mlflow"})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    assert "cannot use its tracking store" in refusal(*command)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert "pip install 'transnets[mlflow]'" in refusal(*command)
