"""Jobs on Ray's own autoscaler, whose fake provider starts each node as processes on this machine."""

import json
import secrets
import socket
import sys
from pathlib import Path

import pytest

from tests.commands import TRAIN, Command, flags, titled
from tests.outcomes import saved_step
from transnets import storage
from transnets.training.checkpoints import Checkpoints

pytestmark = pytest.mark.slow

RAY = Path(sys.executable).with_name("ray")
HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # the fake provider's own id for it
STORE = 100 << 20
# By its class, as Ray's wheel lacks the defaults file of the provider type "fake_multinode".
PROVIDER = {
    "type": "external",
    "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    "use_node_id_as_ip": True,
    "disable_node_updaters": True,
    "disable_launch_config_check": True,
    "launch_multiple": True,
}
CONFIG = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": 60,
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "spot": {"resources": {"CPU": 1, "object_store_memory": STORE}, "node_config": {}, "max_workers": 2},
    },
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup", "worker_start_ray")},
}
SETTINGS = {
    "train.workers": 2,
    "train.max_steps": 10**6,
    "train.checkpoint_every": 500,
    "train.batch_size": 16,
    "model.filters": 8,
}


def test_a_job_grows_a_cluster_from_zero_shrinks_after_a_loss_and_grows_again(corpus, bucket, tmp_path):
    """Ray's own helper for such a cluster would stop every other Ray on the machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # As on a head that `ray up` has started. With this file there, Ray also asks no cloud where it runs.
    config = tmp_path / "ray_bootstrap_config.yaml"
    config.write_text(json.dumps(CONFIG | {"provider": PROVIDER | {"gcs_address": f"127.0.0.1:{port}"}}))
    variables = {
        "HOME": str(tmp_path),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    variables |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_idle_worker_killing_time_threshold_ms": "30000",
    }
    fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    fake |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    options = {"port": port, "num-cpus": 0, "object-store-memory": STORE, "autoscaling-config": config}
    start = RAY, "start", "--head", "--block", "--dashboard-port=0", *flags(options)
    source, run = f"{bucket}/reviews.jsonl", f"{bucket}/run"
    storage.copy(f"{corpus.url}/../reviews.jsonl", source)
    train = *TRAIN, *flags(SETTINGS | {"data.source": source, "run.dir": run})

    def trains_on(workers):
        step = saved_step(run)

        def latest():
            state = Checkpoints(run).latest() if saved_step(run) > step else None
            return state and state.execution["workers"] == workers

        job.until(latest)

    with Command(*start, cwd=tmp_path, **variables, **fake) as head:
        head.until(lambda: "--block" in head.out)
        assert len(titled(head.family(), "raylet/raylet")) == 1
        with Command(*train, RAY_ADDRESS=f"127.0.0.1:{port}", **variables) as job:
            trains_on(2)
            [autoscaler] = titled(head.family(), "autoscaler/v2/monitor.py")
            autoscaler.suspend()  # the cloud has no machine to give
            lost = titled(autoscaler.children(), "raylet/raylet")[-1]
            [node] = [part[10:] for part in lost.cmdline() if part.startswith("--node_id=")]
            notice = {
                "address": f"127.0.0.1:{port}",
                "node-id": node,
                "reason": "DRAIN_NODE_REASON_PREEMPTION",
            }
            with Command(RAY, "drain-node", *flags(notice), "--reason-message=spot", **variables) as drain:
                assert drain.wait() == 0
            job.until(lambda: "so a checkpoint was saved" in job.err)
            lost.kill()
            trains_on(1)
            assert "going on with up to 2 workers" in job.err
            autoscaler.resume()
            trains_on(2)
