"""`make cluster-up` and `make cluster-down`."""

import os
import re
import subprocess
import sys

import pytest

from cluster.s3_server import MISSING, find_weed
from tests.commands import CHECKOUT, alive, listening, psutil, run, wait_for

READ = "import sys; from transnets import storage; print(storage.read_json(sys.argv[1])['verdict'])"


@pytest.mark.skipif(find_weed() is None, reason=MISSING)
def test_the_local_cluster_takes_a_job_on_loopback_beside_another_ray_and_stops_whole(ray_cluster, tmp_path):
    fresh = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}

    def local(action):
        return run(sys.executable, "-m", "cluster.local", action, tmp_path, cwd=CHECKOUT, env=fresh)

    def shell(script, *arguments):
        return subprocess.run(
            ["bash", "-c", f'source "$0/env" && {script}', tmp_path, *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    try:
        assert "ray job submit" in local("up")
        server = psutil.Process(int((tmp_path / "pid").read_text()))
        local("up")
        assert (tmp_path / "pid").read_text() == str(server.pid)
        job = shell("ray job submit -- python rayjobs/train.py --train.max_steps 400")
        assert job.returncode == 0, job.stdout + job.stderr
        folder = re.findall(r"The run is in (s3://transnets/runs/\S+)", job.stdout)[-1]
        assert shell('python -c "$1" "$2"', READ, f"{folder}/report.json").stdout.startswith(
            "The text helped"
        )
        assert shell("RAY_AUTH_TOKEN=stale ray job list").returncode != 0
        family = [server, *server.children(recursive=True)]
        assert listening(family) == {"127.0.0.1"}
    finally:
        local("down")
    wait_for(lambda: not alive(family), seconds=20)
    assert "not running" in local("down")
