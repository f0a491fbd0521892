"""What a job does when Ray Train gives up, and what it asks of Ray besides."""

import json
from dataclasses import replace
from functools import partial

import pytest
import ray.train
import torch

import transnets
from tests.toy import settings_with, started
from transnets import s3
from transnets.jobs import fit
from transnets.jobs.controller import CallbackFailed
from transnets.jobs.placement import Placement
from transnets.jobs.session import launching
from transnets.jobs.train import Job
from transnets.training import stages

TWO, ONE = Placement(2, 1, False), Placement(1, 1, False)
NO_START = ray.train.ControllerError(TimeoutError())


@pytest.mark.parametrize(
    ("failures", "room", "launched", "raised"),
    [
        ([ray.train.ControllerError(CallbackFailed(KeyError()))], False, [TWO], KeyError),
        ([ray.train.WorkerGroupError("", {})], True, [TWO], ray.train.WorkerGroupError),
        ([NO_START] * 5, True, [TWO] * 3, TimeoutError),
        ([NO_START] * 5, False, [TWO, *[ONE] * 5], StopIteration),
    ],
)
def test_only_a_lack_of_room_is_waited_out(failures, room, launched, raised, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "_has_room", lambda _: room)
    run, failures, seen = started(tmp_path, corpus, {"recipe": "paper"}), iter(failures), []

    def launch(placement):
        seen.append(placement)
        raise next(failures)

    with pytest.raises(raised):
        fit._supervise(run, launch, TWO, lambda _: ONE)
    assert seen == launched


@pytest.mark.usefixtures("ray_cluster")
def test_room_is_what_can_be_reserved_now():
    whole = Placement(1, ray.cluster_resources()["CPU"], False)
    assert not fit._has_room(replace(whole, workers=2))
    assert fit._has_room(replace(whole, workers=2, elastic=True))
    assert fit._has_room(whole)  # so the question itself holds nothing


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.slow
def test_a_callbacks_error_ends_the_job_and_is_not_retried(corpus, tmp_path):
    class Broken(ray.train.UserCallback):
        def after_report(self, run_context, metrics, checkpoint):
            with open(tmp_path / "started", "a") as file:
                file.write("x" * bool(metrics[0].get("started")))
            raise TimeoutError("my own")

    with pytest.raises(Exception, match="my own"):
        transnets.train(corpus, tmp_path / "run", {"recipe": "paper"}, callbacks=[Broken()])
    assert (tmp_path / "started").read_text() == "x"


@pytest.mark.usefixtures("ray_cluster")
def test_the_s3_client_tells_a_worker_from_the_driver():
    assert (s3._in_worker(), ray.get(ray.remote(s3._in_worker).remote())) == (False, True)


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize(("variables", "threads"), [({}, 3), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_a_submitted_job_takes_every_core_unless_it_was_given_a_number(
    variables, threads, corpus, tmp_path, monkeypatch, request
):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": {"env_vars": variables}}))
    monkeypatch.setattr("transnets.jobs.train.usable_cores", lambda: 3)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    settings = settings_with({"data.corpus": corpus.url, "run.dir": str(tmp_path)})
    with Job(settings, lambda _: None).working():
        assert torch.get_num_threads() == threads


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_a_run_waits_for_the_cores_that_another_job_holds(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "1")
    run, notices = started(tmp_path, corpus, {"recipe": "paper", "train.max_steps": 1}), []
    held = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    assert held.wait()

    def listen(report):
        if "notice" in report:
            notices.append(report["notice"])
            ray.util.remove_placement_group(held)

    with launching():
        fit.fit(run, corpus, run.settings(), [listen], alone=False)
    assert notices[0] == "The cluster has no room for 1 worker with 1 CPU thread; still waiting"
    assert stages.trained(run)
