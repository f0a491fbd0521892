"""A real Ray cluster on one Linux machine, for tests of several nodes and of their faults.

Each node has its own network, mounts and processes, its own /tmp and home, and a read-only view of the
checkout. A bridge joins the nodes to this process, which stands for the user's laptop and hosts S3.
"""

import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import s3fs

from cluster.s3_server import MISSING, S3Server, find_weed
from tests.commands import CHECKOUT, psutil, run, titled, wait_for

BRIDGE, SUBNET = "transnets", "10.77.0"
GATEWAY, HEAD = f"{SUBNET}.1", f"{SUBNET}.10"

# Runs as a node's first process. Its arguments are the folders to keep, which may lie under /tmp.
BOOT = """
set -eu
for folder; do exec {handle}<"$folder"; handles+=("$handle"); done
mount -t tmpfs tmpfs /tmp
mount -t tmpfs tmpfs /dev/shm
for handle in "${handles[@]}"; do
  mkdir -p "$1"
  mount --no-canonicalize --bind "/proc/self/fd/$handle" "$1"
  mount -o remount,bind,ro "$1"
  shift
done
mkdir -p "$HOME"
# With this file in its home, Ray does not ask the cloud metadata addresses where it runs.
echo '{}' > "$HOME/ray_bootstrap_config.yaml"
echo booted
sleep infinity & wait
"""


def obstacle():
    """Why no cluster can be built here, or None."""
    if find_weed() is None:
        return MISSING
    if sys.platform != "linux" or not all(map(shutil.which, ["ip", "nsenter", "unshare"])):
        return "needs Linux with iproute2 and util-linux"
    if os.geteuid() or any(entry.isup for name, entry in psutil.net_if_stats().items() if name != "lo"):
        return "builds a network, so it runs only in a namespace of its own: use `make faults`"
    return None


class Node:
    def __init__(self, number, environment):
        self.address, self._link = f"{SUBNET}.{number}", f"node{number}"
        self._environment = environment | {"HOME": "/tmp/home"}
        enclose = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        self._process = subprocess.Popen(
            [*enclose, "bash", "-c", BOOT, "boot", CHECKOUT, sys.prefix],
            env=self._environment,
            stdout=subprocess.PIPE,
        )
        with self._process.stdout as output:
            assert output.readline() == b"booted\n"
        [self._first] = psutil.Process(self._process.pid).children()
        run(*f"ip link add {self._link} type veth peer name eth0 netns {self._first.pid}".split())
        run(*f"ip link set {self._link} master {BRIDGE} up".split())
        self.run(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up && ip link set lo up")

    def run(self, script):
        """Run a shell script on this node, in the checkout, and return its output."""
        enter = ["nsenter", f"--target={self._first.pid}", "--net", "--mount", "--pid"]
        return run(*enter, "bash", "-c", f'cd "$0" && {script}', CHECKOUT, env=self._environment)

    def start_ray(self, options, cpus):
        sizes = f"--num-cpus={cpus} --object-store-memory={512 << 20}"
        self.run(f"ray start {options} --node-ip-address={self.address} {sizes} </dev/null")

    def processes(self, title):
        return titled(self._first.children(recursive=True), title)

    def kill(self):
        """Pull the plug: the link goes first, so that no peer is told."""
        if self._process.poll() is None:
            subprocess.run(["ip", "link", "delete", self._link], capture_output=True)
            self._first.kill()
            self._process.wait()


class Job:
    """A job sent with `ray job submit`."""

    def __init__(self, cluster, name):
        self._client, self.name = cluster.client, name

    def logs(self):
        return self._client.get_job_logs(self.name)

    def status(self):
        return self._client.get_job_status(self.name)

    def until(self, condition):
        wait_for(lambda: condition() or self.status().is_terminal())
        assert not self.status().is_terminal(), self.logs()

    def wait(self, seconds=600):
        """SUCCEEDED, FAILED or STOPPED."""
        wait_for(lambda: self.status().is_terminal(), seconds)
        return self.status().value


class Cluster:
    """A head that takes no tasks, the workers that add_worker() starts, and `s3` holding `storage`."""

    def __init__(self, folder, cleanup):
        from ray.job_submission import JobSubmissionClient

        self._cleanup, self.workers = cleanup, []
        run(*f"ip link add {BRIDGE} type bridge".split())
        cleanup.callback(run, "ip", "link", "delete", BRIDGE)
        run(*f"ip address add {GATEWAY}/24 dev {BRIDGE}".split())
        run(*f"ip link set {BRIDGE} up".split())
        self.s3 = S3Server(folder / "s3", GATEWAY)
        cleanup.callback(self.s3.stop)
        self.s3.start()
        self.storage = self.s3.make_bucket("transnets")
        self.files = s3fs.S3FileSystem(  # this process's AWS variables name another server
            endpoint_url=self.s3.environment["AWS_ENDPOINT_URL"],
            key=self.s3.environment["AWS_ACCESS_KEY_ID"],
            secret=self.s3.environment["AWS_SECRET_ACCESS_KEY"],
            use_listings_cache=False,
        )
        token = secrets.token_hex(32)
        self.environment = self.s3.environment | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TRANSNETS_STORAGE": self.storage,
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_TOKEN": token,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Even so, `ray start` reports that reporting is off. This sends that to its own dashboard.
            "RAY_USAGE_STATS_REPORT_URL": f"http://{HEAD}:8265/nowhere",
        }
        self.head = self._add_node(10)
        self.head.start_ray(f"--head --port=6379 --dashboard-host={HEAD}", cpus=0)
        self.dashboard = f"http://{HEAD}:8265"
        self.client = JobSubmissionClient(self.dashboard, headers={"Authorization": f"Bearer {token}"})

    def _add_node(self, number):
        node = Node(number, self.environment)
        self._cleanup.callback(node.kill)
        return node

    def add_worker(self, cpus=2):
        node = self._add_node(11 + len(self.workers))
        node.start_ray(f"--address={HEAD}:6379", cpus)
        self.workers.append(node)
        return node

    def submit(self, *command, working_dir=None):
        """`ray job submit [--working-dir DIR] -- COMMAND`, without waiting for the job."""
        name = f"job-{secrets.token_hex(4)}"
        options = [f"--address={self.dashboard}", f"--submission-id={name}", "--no-wait"]
        options += [f"--working-dir={working_dir}"] if working_dir else []
        run("ray", "job", "submit", *options, "--", *command, env=self.environment)
        return Job(self, name)
