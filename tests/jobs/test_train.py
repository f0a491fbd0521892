"""`python rayjobs/train.py` on one machine, with a real Ray and real faults."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.commands import TRAIN, Command, alive, flags, listening, titled, wait_for
from tests.outcomes import assert_same_run, noise, saved_step
from transnets.cli import main
from transnets.config import Settings, resolve
from transnets.runs.folder import RunFolder
from transnets.training import stages
from transnets.training.checkpoints import Checkpoints

TWO_WORKERS = {
    "train.workers": 2,
    "train.batch_size": 50,
    "train.max_steps": 600,
    "train.checkpoint_every": 35,
    "model.dropout": 0.5,
}


def two_workers(corpus, run, changes=None):
    return *TRAIN, *flags(TWO_WORKERS | {"data.corpus": corpus.url, "run.dir": run} | (changes or {}))


def addresses_until_the_end(job):
    addresses = set()
    wait_for(lambda: addresses.update(listening(job.family())) or not job.running(), seconds=600)
    return addresses


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    with Command(*two_workers(corpus, run)) as job:
        assert addresses_until_the_end(job) == {"127.0.0.1"}
        assert job.wait() == 0
        assert "Training on 2 workers" in job.err
    return run


def test_the_command_with_no_data_learns_from_the_text_quietly_and_on_loopback(tmp_path):
    with Command(*TRAIN, "--train.max_epochs=25", cwd=tmp_path, HOME=str(tmp_path)) as job:
        assert addresses_until_the_end(job) == {"127.0.0.1"}
        assert job.wait() == 0
        [run] = Path(os.environ["TRANSNETS_STORAGE"], "runs").iterdir()
        report = json.loads((run / "report.json").read_text())
        assert report["test"]["baselines"]["biases"]["interval"][1] < 0
        assert report["parts"]["network"]["interval"][1] < 0
        assert report["test"]["mse"] < 0.9 * report["test"]["baselines"]["biases"]["mse"]
        assert f"{report['verdict']}\n\nWhat users chose next" in job.out
        assert job.out.endswith(f"The run is in {run}\n")
        assert noise(job.err) == []
        wait_for(lambda: not job.family(), seconds=120)
    assert not list(run.glob("*snapshot*"))
    assert not (tmp_path / ".ray").exists()


def test_a_killed_worker_and_then_a_killed_job_change_nothing(corpus, unbroken, tmp_path):
    with Command(*two_workers(corpus, tmp_path)) as job:
        job.until(lambda: saved_step(tmp_path) >= 70)
        titled(job.family(), "RayTrainWorker")[-1].kill()
        job.until(lambda: "Going on from the checkpoint" in job.err)
        restarted = saved_step(tmp_path)
        job.until(lambda: saved_step(tmp_path) > restarted)
        workers = titled(job.family(), "RayTrainWorker")
        job.process.kill()
        wait_for(lambda: not alive(workers), seconds=60)
        assert job.err.count("A worker failed") == 1
        assert noise(job.err) == []
    killed = saved_step(tmp_path)
    with Command(*two_workers(corpus, tmp_path)) as job:
        assert job.wait() == 0
    assert json.loads((tmp_path / "report.json").read_text())["resumed_from_step"] == killed
    assert_same_run(tmp_path, unbroken)


def test_too_many_workers_are_refused(ray_cluster, corpus, tmp_path, capsys):
    most = {"train.workers": 5000, "train.batch_size": 5000}
    assert main(["train", *flags(most | {"data.corpus": corpus.url, "run.dir": tmp_path})]) == 2
    [line] = noise(capsys.readouterr().err)
    assert line.startswith("error: --train.workers 5000 is more than the cluster can ever hold")
    assert set(os.listdir(tmp_path)) <= {".lock"}


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_gpu_that_torch_cannot_use_is_passed_over(corpus, tmp_path):
    settings = flags({"data.corpus": corpus.url, "run.dir": tmp_path, "train.max_steps": 2})
    with Command(*TRAIN, *settings, RAY_OVERRIDE_RESOURCES='{"GPU": 1}') as job:
        assert job.wait() == 0
        [line] = noise(job.err)
    assert line.startswith("warning: Ray counts a GPU, but torch cannot use it: ")
    assert json.loads((tmp_path / "report.json").read_text())["device"] == "cpu"


def cause_of_stopping(job, run):
    """Its one line, given that nothing was tried again and that a good checkpoint is left."""
    assert job.wait() == 2
    [line] = noise(job.err)
    assert "A worker failed" not in job.err
    wait_for(lambda: not titled(job.family(), "RayTrainWorker"), seconds=60)
    weights = Checkpoints(str(run)).load(saved_step(run), "weights")
    assert all(tensor.isfinite().all() for tensor in weights.values())
    return line


@pytest.mark.slow
def test_a_loss_that_is_not_finite_stops_both_workers(corpus, tmp_path):
    wild = {"train.learning_rate": 1e30, "train.checkpoint_every": 1}
    with Command(*two_workers(corpus, tmp_path, wild)) as job:
        line = cause_of_stopping(job, tmp_path)
    assert line.startswith(f"error: the loss is not finite at step {saved_step(tmp_path) + 1};")


# The disk is mounted for this command alone, so what it holds is copied out at the end.
ON_SMALL_DISK = (
    'mount -t tmpfs -o "size=$0" tmpfs disk || exit; "$@"; code=$?; cp -r disk/run run; exit $code'
)


@pytest.mark.slow
def test_a_full_disk_stops_both_workers_and_the_run_goes_on_elsewhere(corpus, unbroken, tmp_path):
    enclose = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*enclose, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "disk").mkdir()
    checkpoint = sum(file.stat().st_size for file in max(unbroken.glob("checkpoint_*")).iterdir())
    stages.start(RunFolder(str(tmp_path / "empty")), resolve(Settings()), corpus)
    at_start = sum(512 * file.stat().st_blocks for file in (tmp_path / "empty").rglob("*") if file.is_file())
    command = [*enclose, "bash", "-c", ON_SMALL_DISK, str(at_start + checkpoint * 3 // 2)]
    with Command(*command, *two_workers(corpus, "disk/run"), cwd=tmp_path) as job:
        line = cause_of_stopping(job, tmp_path / "run")
    assert "No space left on device" in line
    assert "/disk/run/checkpoint_" in line
    with Command(*two_workers(corpus, tmp_path / "run")) as job:
        assert job.wait() == 0
    assert_same_run(tmp_path / "run", unbroken)
