"""What a job finds on a cluster whose nodes share no folder."""

import json
import shutil

import pytest

from tests.commands import CHECKOUT, wait_for

pytestmark = pytest.mark.slow

SURVEY = """
import ray, sys, torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
from transnets import errors, storage
from transnets.jobs.worker import NodeTorchConfig
from transnets.jobs.paths import persistent_path, require_shared
from transnets.jobs.placement import capacity
from transnets.jobs.session import start_ray

def refusal(url):
    try:
        require_shared(url, "--run.dir")
    except errors.UserError as error:
        return str(error)

def loop():
    import transnets
    total = torch.ones(1)
    torch.distributed.all_reduce(total)
    name = f"{storage.root()}/workers/{ray.util.get_node_ip_address()}"
    storage.write_json(name, [total.item(), transnets.MARK])

start_ray()
TorchTrainer(
    loop,
    torch_config=NodeTorchConfig(),
    scaling_config=ScalingConfig(num_workers=2, resources_per_worker={"CPU": 1.5}),
    run_config=RunConfig(storage_path=storage.root()),
).fit()
places = {"local": "/tmp/runs/a", "bucket": storage.root(), "mounted": "%s"}
found = {name: refusal(url) for name, url in places.items()}
size = {"nodes": len(capacity().limit), "cpus": sum(node.cpus for node in capacity().now)}
assert "transnets.jobs.private_ray" not in sys.modules
storage.write_json(persistent_path("survey.json"), found | size)
"""


@pytest.fixture(scope="module", autouse=True)
def _two_workers(cluster):
    cluster.add_worker()
    cluster.add_worker()


def copy_package(folder, mark):
    shutil.copytree(
        CHECKOUT / "transnets", folder / "transnets", ignore=shutil.ignore_patterns("__pycache__")
    )
    with open(folder / "transnets/__init__.py", "a") as file:
        file.write(f"MARK = {mark!r}\n")


def test_a_job_with_a_working_dir_trains_across_nodes_and_keeps_its_output(cluster, tmp_path):
    copy_package(tmp_path, "uploaded")
    (tmp_path / "survey.py").write_text(SURVEY % CHECKOUT)
    job = cluster.submit("python", "survey.py", working_dir=tmp_path)
    assert job.wait() == "SUCCEEDED", job.logs()
    for node in cluster.workers:
        assert json.loads(cluster.files.cat(f"{cluster.storage}/workers/{node.address}")) == [2, "uploaded"]
    found = json.loads(cluster.files.cat(f"{cluster.storage}/survey.json"))
    assert "--run.dir /tmp/runs/a is on this node only" in found.pop("local")
    assert found == {"bucket": None, "mounted": None, "nodes": 3, "cpus": 4}


HEAD_ONLY = """
mkdir /tmp/mine && cp -r transnets /tmp/mine && echo 'MARK = "head only"' >> /tmp/mine/transnets/__init__.py
cat > ~/ray_bootstrap_config.yaml <<END
{max_workers: 5, head_node_type: head,
 available_node_types: {head: {max_workers: 0}, gpu: {max_workers: 9, resources: {CPU: 8, GPU: 4}}}}
END
cat > /tmp/mine/job.py <<END
import ray
from transnets.jobs.placement import capacity
from transnets.jobs.session import start_ray
start_ray()
mark = ray.get(ray.remote(lambda: __import__("transnets").MARK).remote())
print(mark, *(sum(nodes.gpus * nodes.number for nodes in groups) for groups in capacity("auto")))
END
"""


def test_a_bare_job_sends_its_code_to_the_workers_and_knows_the_autoscalers_limit(cluster):
    cluster.head.run(HEAD_ONLY)
    job = cluster.submit("python", "/tmp/mine/job.py")
    assert job.wait() == "SUCCEEDED", job.logs()
    cluster.head.run("echo '{}' > ~/ray_bootstrap_config.yaml")
    assert job.logs().splitlines()[-1] == "head only 0 20"


SHARED_OUT = """
import collections, json, ray, transnets
from ray.util.state import list_tasks
from benchmarks.scale import Path, generate
from transnets import storage
generate(Path("/tmp/reviews"), 300_000, 20_000, 2000)
for file in Path("/tmp/reviews").iterdir():
    storage.copy(str(file), f"{storage.root()}/reviews/{file.name}")
run = transnets.train(storage.root() + "/reviews", settings={"train.max_steps": 20, "train.workers": 2})
tasks = list_tasks(limit=10_000, filters=[("job_id", "=", ray.get_runtime_context().get_job_id())])
address = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
ran = collections.defaultdict(list)
for task in tasks:
    ran[task.name].append(address.get(task.node_id))
storage.write_json(storage.root() + "/shares.json", {"tasks": ran, "seconds": run.report["seconds"]})
"""


def test_every_worker_node_takes_a_share_of_each_stage_and_the_head_takes_none(cluster, tmp_path):
    copy_package(tmp_path, "uploaded")
    shutil.copytree(CHECKOUT / "benchmarks", tmp_path / "benchmarks")
    job = cluster.submit("python", "-c", SHARED_OUT, working_dir=tmp_path)
    assert job.wait(900) == "SUCCEEDED", job.logs()
    found = json.loads(cluster.files.cat(f"{cluster.storage}/shares.json"))
    workers = {node.address for node in cluster.workers}
    assert set(found["tasks"]["lead"]) <= workers
    for name in ("solve", "lists", "top", "codes"):
        assert set(found["tasks"][name]) == workers, name
    assert {"preparing", "closed-form fits", "training", "saving"} <= set(found["seconds"])
    assert "word layer: 12" in job.logs()


OUTLAST = """
import time, ray
from transnets import storage
from transnets.jobs.placement import capacity
from transnets.jobs.session import start_ray
start_ray()
storage.write_bytes(storage.root() + "/started", b"")
while len(capacity().now) == 3:
    time.sleep(0.5)
print("a node is gone", flush=True)
storage.write_bytes(storage.root() + "/ended", b"")
"""


def test_a_job_outlasts_a_dead_node_and_a_paused_s3(cluster):
    job = cluster.submit("python", "-c", OUTLAST)
    wait_for(lambda: cluster.files.exists(f"{cluster.storage}/started") or job.status().is_terminal())
    assert cluster.workers[0].processes("raylet")
    with cluster.s3.paused():
        cluster.workers[0].kill()
        wait_for(lambda: "a node is gone" in job.logs().splitlines() or job.status().is_terminal())
        assert job.status() == "RUNNING", job.logs()
    assert job.wait() == "SUCCEEDED", job.logs()
    assert cluster.files.exists(f"{cluster.storage}/ended")
