"""`make cluster-up` and `make cluster-down`."""

import subprocess
import sys

import pytest

from cluster.s3_server import MISSING, find_weed
from tests.cluster.machines import CHECKOUT, psutil, run, wait_for

JOB = "from transnets import storage; storage.write_bytes(storage.root() + '/a', b'from a job')"
READ = "from transnets import storage; print(storage.read_bytes(storage.root() + '/a'))"


@pytest.mark.skipif(find_weed() is None, reason=MISSING)
def test_the_local_cluster_takes_a_job_on_loopback_and_stops_whole(tmp_path):
    def local(action):
        return run(sys.executable, "-m", "cluster.local", action, tmp_path, cwd=CHECKOUT)

    def shell(script, *arguments):
        return subprocess.run(
            ["bash", "-c", f'source "$0/env" && {script}', tmp_path, *arguments],
            capture_output=True,
            text=True,
        )

    try:
        assert "ray job submit" in local("up")
        server = psutil.Process(int((tmp_path / "pid").read_text()))
        local("up")
        assert (tmp_path / "pid").read_text() == str(server.pid)
        result = shell('ray job submit -- python -c "$1" && python -c "$2"', JOB, READ)
        assert result.stdout.splitlines()[-1] == "b'from a job'", result.stdout + result.stderr
        assert shell("RAY_AUTH_TOKEN=stale ray job list").returncode != 0
        family = [server, *server.children(recursive=True)]
        pids = {process.pid for process in family}
        listening = [s for s in psutil.net_connections("tcp") if s.status == "LISTEN" and s.pid in pids]
        assert {s.laddr.ip.removeprefix("::ffff:") for s in listening} - {"::1"} == {"127.0.0.1"}
    finally:
        local("down")
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), seconds=20)
    assert "not running" in local("down")
