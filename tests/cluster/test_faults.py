"""Training on nodes that share no folder, with everything in S3, while things break."""

import json
import re
import shutil
import time

import pytest

from tests.commands import CHECKOUT, alive, flags, wait_for
from tests.outcomes import assert_same_run
from tests.toy import corpus_of, few_reviews, train_here, write_reviews
from transnets.corpus.demo import demo_reviews

pytestmark = pytest.mark.slow

TRAIN = ("python", "rayjobs/train.py")
SETTINGS = {"train.batch_size": 100, "train.max_steps": 800, "train.checkpoint_every": 70}


@pytest.fixture(scope="module", autouse=True)
def _two_workers(cluster):
    cluster.add_worker(cpus=1)
    cluster.add_worker(cpus=1)


def train(cluster, name, changes=None):
    places = {"data.source": f"{cluster.storage}/reviews.jsonl", "run.dir": f"{cluster.storage}/{name}"}
    return cluster.submit(*TRAIN, *flags(SETTINGS | places | (changes or {})))


def succeeded(job):
    assert job.wait() == "SUCCEEDED", job.logs()
    assert "Traceback" not in job.logs(), job.logs()
    return job.logs()


def refusal(job):
    assert job.wait() == "FAILED", job.logs()
    return job.logs().splitlines()[-1]


def kill_driver(cluster):
    for process in cluster.head.processes("rayjobs/train.py"):
        if process.cmdline()[0] == "python":
            return process.kill()
    pytest.fail("no job is running")


def saved_step(cluster, name):
    states = cluster.files.glob(f"{cluster.storage}/{name}/checkpoint_*/state.json")
    return max((int(re.search(r"checkpoint_(\d+)", state)[1]) for state in states), default=0)


def report(cluster, url):
    return json.loads(cluster.files.cat(f"{url}/report.json"))


def fetch(cluster, name, folder):
    cluster.files.get(f"{cluster.storage}/{name}/", f"{folder}/{name}", recursive=True)
    return folder / name


def test_the_bare_command_recovers_from_a_kill_while_preparing(cluster):
    job = cluster.submit(*TRAIN)
    job.until(lambda: cluster.files.glob(f"{cluster.storage}/corpora/*/arrays/user.npy"))
    kill_driver(cluster)
    assert job.wait() == "FAILED"
    assert not cluster.files.glob(f"{cluster.storage}/corpora/*/manifest.json")

    logs = succeeded(cluster.submit(*TRAIN))
    assert "Training on 2 workers" in logs
    run = logs.split()[-1]
    assert run.startswith(f"{cluster.storage}/runs/")
    assert report(cluster, run)["verdict"].startswith("The text helped")
    [manifest] = cluster.files.glob(f"{cluster.storage}/corpora/*/manifest.json")
    assert json.loads(cluster.files.cat(manifest))["kept"] == len(list(demo_reviews()))


def test_what_cannot_work_is_refused_with_the_reason(cluster):
    local = refusal(cluster.submit(*TRAIN, "--run.dir=/tmp/run"))
    assert "--run.dir /tmp/run is on this node only" in local
    assert "give an s3:// URL" in local
    assert "no GPU and cannot get one" in refusal(cluster.submit(*TRAIN, "--train.device=gpu"))


def test_a_job_sent_with_its_files_keeps_its_run_and_knows_it_again(cluster, tmp_path):
    for name in ("rayjobs", "transnets"):
        shutil.copytree(CHECKOUT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    write_reviews(tmp_path / "reviews.jsonl", few_reviews())
    command = (*TRAIN, "--data.source=reviews.jsonl", "--run.dir=runs/sent", "--train.max_steps=5")
    first = succeeded(cluster.submit(*command, working_dir=tmp_path))
    assert report(cluster, f"{cluster.storage}/runs/sent")["steps"] == 5

    before = cluster.files.find(cluster.storage, detail=True)
    (tmp_path / "notes.txt").write_text("Ray unpacks a folder that has changed in a new place.")
    again = succeeded(cluster.submit(*command, working_dir=tmp_path))
    assert again[again.index("transnet, default recipe") :] in first
    assert cluster.files.find(cluster.storage, detail=True) == before


def test_an_outage_a_dead_node_and_a_killed_job_change_nothing(cluster, tmp_path):
    source = write_reviews(tmp_path / "reviews.jsonl", demo_reviews())
    cluster.files.put(source, f"{cluster.storage}/reviews.jsonl")
    succeeded(train(cluster, "unbroken"))

    def train_on(job):
        step = saved_step(cluster, "broken")
        job.until(lambda: saved_step(cluster, "broken") > step)

    job = train(cluster, "broken")
    train_on(job)
    cluster.s3.stop()
    time.sleep(30)
    cluster.s3.start()
    train_on(job)
    assert "A worker failed" not in job.logs()

    assert all(node.processes("RayTrainWorker") for node in cluster.workers)
    cluster.workers[0].kill()
    assert "another job is still running" in refusal(train(cluster, "broken"))
    job.until(lambda: "Going on from the checkpoint" in job.logs())
    train_on(job)

    workers = cluster.workers[1].processes("RayTrainWorker")
    kill_driver(cluster)
    wait_for(lambda: not alive(workers), seconds=60)
    killed = saved_step(cluster, "broken")
    for path in cluster.files.find(f"{cluster.storage}/broken"):
        if "/.lock" not in path:
            cluster.files.cp_file(path, path.replace("/broken/", "/regrouped/"))
    cluster.add_worker(cpus=1)
    logs = succeeded(train(cluster, "broken"))
    assert report(cluster, f"{cluster.storage}/broken")["resumed_from_step"] == killed
    assert_same_run(fetch(cluster, "broken", tmp_path), fetch(cluster, "unbroken", tmp_path))

    assert "Training on 1 worker" in succeeded(train(cluster, "regrouped", {"train.workers": 1}))
    regrouped, unbroken = (report(cluster, f"{cluster.storage}/{name}") for name in ("regrouped", "unbroken"))
    assert (regrouped["resumed_from_step"], regrouped["steps"]) == (killed, unbroken["steps"])
    corpus = corpus_of(tmp_path, demo_reviews())
    seeds = [train_here(tmp_path / str(n), corpus, SETTINGS | {"seed": n})["test"]["mse"] for n in range(5)]
    assert abs(regrouped["test"]["mse"] - unbroken["test"]["mse"]) <= max(seeds) - min(seeds)

    written = (logs + job.logs()).encode() + b"".join(
        map(cluster.files.cat, cluster.files.find(cluster.storage))
    )
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN"):
        assert cluster.environment[key].encode() not in written
