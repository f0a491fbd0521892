"""`compare` and `tune` from the command line, on generated reviews."""

import json
import sys

import pytest

import transnets
from tests.commands import CHECKOUT, Command
from tests.toy import corpus_of, few_reviews, shop_reviews, write_reviews
from transnets import storage
from transnets.cli import main
from transnets.config import Settings, override
from transnets.experiments.lineup import RANKERS
from transnets.experiments.space import TuneSettings, checked
from transnets.experiments.sweep import Sweep
from transnets.flags import parse, settings_parser
from transnets.runs.folder import RunFolder
from transnets.runs.watch import tracking

SMALL = ["--model.filters", "8", "--model.document_tokens", "60"]


@pytest.mark.usefixtures("ray_cluster")
def test_compare_writes_its_tables_and_trains_nothing_twice(tmp_path, corpus, mlflow_runs):
    flags = [
        "compare",
        "--data.corpus",
        corpus.url,
        "--run.dir",
        str(tmp_path),
        "--train.max_steps",
        "30",
        *SMALL,
    ]
    assert (
        main([*flags, "--compare.models", "[deepconn-test-reviews,deepconn,default]", "--run.track=mlflow"])
        == 0
    )
    client, runs = mlflow_runs()
    parent = runs.pop(tmp_path.name).info.run_id
    assert [file.path for file in client.list_artifacts(parent)] == ["comparison.json"]
    assert sorted(runs) == ["deepconn/seed-0", "default/seed-0"]
    for name, run in runs.items():
        report = RunFolder(f"{tmp_path}/models/{name}").report()
        assert (run.data.tags["mlflow.parentRunId"], run.info.status) == (parent, "FINISHED")
        assert run.data.metrics["report/test/mse"] == report["test"]["mse"]
        assert client.get_metric_history(run.info.run_id, "validation/mse")[-1].step == 30
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("models/*/*/checkpoint_*/*")}
    assert main([*flags, "--compare.models", "[mean,bias,deepconn-test-reviews,deepconn,default]"]) == 0

    assert written == {path: path.stat().st_mtime_ns for path in written} != {}
    models = json.loads((tmp_path / "comparison.json").read_text())["models"]
    assert models.pop("deepconn-test-reviews")["mse"] != models["deepconn"]["mse"]
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == sorted(models)
    for name, model in models.items():
        report = RunFolder(str(tmp_path / model["runs"][0]["run"])).report()
        assert model["mse"] == pytest.approx(report["test"]["mse"])
        assert f"| {name} " in (tmp_path / "comparison.md").read_text()
        assert f"\n{name} " in (tmp_path / "comparison.tex").read_text()
    assert (models["bias"]["departures"], models["default"]["departures"]["model.filters"]) == ({}, 8)
    best = min(models.values(), key=lambda model: model["validation_mse"])["runs"][0]["run"]
    assert transnets.load(tmp_path).predictor.files.url == f"{tmp_path}/{best}/model"


@pytest.mark.usefixtures("ray_cluster")
def test_asha_stops_a_trial_of_two_workers_by_an_earlier_jobs_and_frees_their_cores(
    tmp_path, corpus, mlflow_runs
):
    import ray

    from transnets.jobs.trials import run_trials

    changes = {"run.dir": str(tmp_path), "train.workers": 2, "train.max_steps": 10**6, "model.filters": 8}
    settings = override(Settings(), changes | {"run.track": "mlflow"})
    sweep = Sweep(settings, checked(TuneSettings(trials=2, grace_steps=4), settings))
    sweep.end(sweep.next_trial(), "finished", [{"step": 200, "mse": 0.0}])  # no real trial can match this one
    with tracking(settings) as tracker:
        run_trials(sweep, corpus, 1, tracker)

    assert (sweep.trials[1].status, sweep.trials[1].scored) == ("stopped", True)
    tracked = mlflow_runs()[1]["trials/001"].data
    assert tracked.metrics["validation/best_mse"] == sweep.trials[1].score
    assert tracked.params["model.layers"] == str(sweep.trials[1].values["model.layers"])
    bundles = [
        each for group in ray.util.placement_group_table().values() for each in group["bundles"].values()
    ]
    assert any(f"node:{ray.util.get_node_ip_address()}" in bundle for bundle in bundles)  # the trial's driver
    assert ray.get(
        ray.remote(lambda: 1).options(num_cpus=ray.cluster_resources()["CPU"]).remote(), timeout=30
    )


@pytest.mark.slow
def test_a_killed_sweep_in_a_bucket_goes_on_past_a_failed_trial(tmp_path, bucket):
    source, url = write_reviews(tmp_path / "reviews.jsonl", few_reviews(500)), f"{bucket}/all/mine"
    command = [
        sys.executable,
        CHECKOUT / "rayjobs/tune.py",
        "--run.dir",
        f"{bucket}/all",
        "--train.max_steps",
        "12",
        *SMALL,
    ]
    command += ["--tune.datasets.mine", source, "--tune.search", "grid", "--tune.parallel", "2"]
    command += ["--tune.space", "{train.learning_rate: [0.002, 1e30, 0.0001]}"]

    def statuses():
        file = f"{url}/trials.json"
        return [trial["status"] for trial in storage.read_json(file)] if storage.exists(file) else []

    with Command(*command) as job:  # leaving the block kills it
        job.until(lambda: statuses()[:2] == ["finished", "failed"])
    before = storage.read_json(f"{url}/trials.json")
    assert not storage.exists(f"{url}/result.json")
    for name in storage.names(url):
        if name.startswith(".lock"):  # rather than wait for the dead job's lease to run out
            storage.remove(f"{url}/{name}")
    with Command(*command) as job:
        assert job.wait() == 0

    trials = storage.read_json(f"{url}/trials.json")
    assert (statuses(), trials[:2]) == (["finished", "failed", "finished"], before[:2])
    assert "not finite" in trials[1]["error"]
    best = min(trials[::2], key=lambda trial: trial["validation_mse"])
    assert {n for n in range(3) if storage.exists(f"{url}/trials/00{n}/report.json")} == {0, best["number"]}
    assert storage.read_json(f"{bucket}/all/winners.json")["mine"]["trial"] == best["number"]
    assert storage.read_bytes(f"{url}/grid.png").startswith(b"\x89PNG")

    storage.copy(f"{url}/best.yaml", config := str(tmp_path / "best.yaml"))
    settings = parse(settings_parser("train", ""), ["--config", config])[0]
    assert (settings.train.learning_rate, settings.run.dir) == (best["values"]["train.learning_rate"], None)
    assert (settings.data.source, settings.model.filters) == (source, 8)


@pytest.fixture
def on_a_shop(tmp_path, ray_cluster, mlflow_runs):
    """Runs a tracked command, and returns the file that it wrote last and its run in MLflow."""

    def command(name, file, *flags):
        corpus, run = corpus_of(tmp_path, shop_reviews(100)), tmp_path / "run"
        places = ["--data.corpus", corpus.url, "--run.dir", str(run), "--run.track", "mlflow"]
        assert main([name, *places, "--train.max_steps", "10", *SMALL, *flags]) == 0
        client, runs = mlflow_runs()
        assert {each.info.status for each in runs.values()} == {"FINISHED"}
        assert [each.path for each in client.list_artifacts(runs["run"].info.run_id)] == [file]
        return run, json.loads((run / file).read_text())

    return command


@pytest.mark.slow
def test_compare_ranks_the_default_beside_the_four_baselines(on_a_shop, capsys):
    rows = ["default", *RANKERS]
    flags = "--compare.models", json.dumps(rows), "--compare.against", "sasrec", "--ranker.width", "16"
    run, found = on_a_shop("compare", "comparison.json", *flags)
    models = found["ranking"]["models"]
    assert (list(models), found["failed"]) == (rows, {})
    assert [name for name in rows if not models[name]["paired"]] == ["sasrec"]
    assert [name for name in rows if "ranker.width" in models[name]["departures"]] == ["default", "sasrec"]
    for name, model in models.items():
        report = RunFolder(f"{run}/{model['runs'][0]['run']}").report()
        assert model["ndcg@10"] == report["next_item"]["test"]["ndcg@10"], name
    assert "ndcg@10 minus sasrec" in capsys.readouterr().out


@pytest.mark.slow
def test_tune_picks_the_finished_ranker_with_the_best_recall(on_a_shop):
    run, found = on_a_shop("tune", "result.json", "--tune.metric", "recall@5", "--tune.trials", "3")
    reports = [RunFolder(f"{run}/trials/00{number}").report() for number in range(3)]
    recalls = [report["next_item"]["validation"]["recall@5"] for report in reports]
    assert recalls[found["best"]["trial"]] == max(recalls)
    assert (found["default"]["trial"], found["report"]["seconds"]) == (0, {})
    assert len(transnets.load(run).recommend("u1")) == 10
