import math
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from transnets.jobs.paths import persistent_path, require_shared
from transnets.jobs.placement import capacity, room
from transnets.jobs.session import PACKAGE, launching, start_ray, usable_cores


def python(code, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, timeout=300
    )


def test_importing_the_session_does_not_import_ray():
    result = python("import sys, transnets.jobs.session; print('ray' in sys.modules)")
    assert result.stdout == "False\n"


def test_a_second_start_keeps_the_session(ray_cluster):
    import ray

    before = ray.get_runtime_context().get_session_name()
    start_ray()
    assert ray.get_runtime_context().get_session_name() == before


def test_workers_reach_the_bucket(ray_cluster, bucket):
    import ray

    from transnets import storage

    ray.get(ray.remote(storage.write_bytes).remote(f"{bucket}/a", b"from a worker"))
    assert storage.read_bytes(f"{bucket}/a") == b"from a worker"


def test_one_machine_shares_every_folder_and_cannot_grow(ray_cluster, tmp_path):
    require_shared(str(tmp_path / "run"), "--run.dir")
    [node], limit = capacity()
    assert limit == (node,) == ((usable_cores(), 0, 1),)


def test_kuberays_autoscaler_is_asked_for_whatever_a_job_needs(ray_cluster, monkeypatch):
    monkeypatch.setenv("RAY_CLUSTER_NAME", "transnets")
    assert room(capacity().limit, 1) == usable_cores()
    monkeypatch.setenv("RAY_enable_autoscaler_v2", "true")
    assert [room(capacity(device).limit, 1, gpu=True) for device in ("auto", "gpu")] == [0, math.inf]


def test_launching_leaves_ray_and_the_environment_as_they_were(ray_cluster):
    from ray.train.v2.api import data_parallel_trainer

    before = dict(os.environ), dict(vars(data_parallel_trainer))
    with launching():
        assert dict(os.environ) != before[0]
        assert dict(vars(data_parallel_trainer)) != before[1]
    assert (dict(os.environ), dict(vars(data_parallel_trainer))) == before


@pytest.fixture
def job_copy(tmp_path, monkeypatch):
    folder = tmp_path / "session_1/runtime_resources/working_dir_files/_ray_pkg_1"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", "/home/me")
    return folder


@pytest.mark.parametrize(
    ("root", "url", "expected"),
    [
        ("s3://b/all", "runs/a", "s3://b/all/runs/a"),
        ("/mnt/all", "../a", "/mnt/all/a"),
        ("out", "runs/a", "/home/me/transnets/runs/a"),
        ("out", "out/runs/a", "/home/me/transnets/runs/a"),
        ("out", "out", "/home/me/transnets"),
    ],
)
def test_outputs_leave_a_jobs_temporary_copy(job_copy, monkeypatch, capsys, root, url, expected):
    monkeypatch.setenv("TRANSNETS_STORAGE", root)
    assert persistent_path(url) == expected
    assert expected in capsys.readouterr().err


def test_other_outputs_stay(job_copy, tmp_path, monkeypatch, capsys):
    assert persistent_path("s3://b/run/") == "s3://b/run"
    assert persistent_path("/mnt/run") == "/mnt/run"
    monkeypatch.chdir(tmp_path)
    assert persistent_path("runs/a") == str(tmp_path / "runs/a")
    assert capsys.readouterr().err == ""


PRIVATE_RUN = """
import os, ray
from transnets.jobs.session import start_ray
start_ray()
import psutil, transnets
assert ray.get(ray.remote(lambda: __import__("transnets").__file__).remote()) == transnets.__file__
assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN
family = psutil.Process().children(recursive=True)
assert not any("dashboard/dashboard.py" in " ".join(p.cmdline()) for p in family)
# Ray's two agents take a minute to give up on a cluster that was killed.
agents = [process for process in family if "gent" in " ".join(process.cmdline()[:3])]
print(*[process.pid for process in family if process not in agents])
print(*[process.pid for process in agents], flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_private_ray_on_an_untidy_machine_is_silent_and_dies_with_its_process(tmp_path):
    import ray  # noqa: F401, I001 (it brings psutil)
    import psutil

    home, long = tmp_path / "home", tmp_path / ("long" * 25)
    for folder in (home, long / "ray", tmp_path / "transnets"):
        folder.mkdir(parents=True)
    (long / "ray/ray_current_cluster").write_text("127.0.0.1:1")
    (tmp_path / "transnets/__init__.py").write_text("raise ImportError('another checkout')")
    result = python(PRIVATE_RUN, cwd=tmp_path, HOME=str(home), TMPDIR=str(long))
    assert (result.returncode, result.stderr) == (-9, "")
    pids, agents = (set(map(int, line.split())) for line in result.stdout.splitlines())
    for process in psutil.process_iter():
        if process.pid in agents:
            process.kill()
    _, left = psutil.wait_procs([p for p in psutil.process_iter() if p.pid in pids], timeout=30)
    assert len(pids) >= len(agents) == 2
    assert [process for process in left if process.status() != "zombie"] == []
    assert list(Path(home).iterdir()) == []


OWN_INIT = """
import ray
from transnets.jobs.session import start_ray
ray.init(log_to_driver=False, logging_level="critical")
start_ray()
"""


def test_a_ray_started_by_the_caller_must_have_the_same_code(ray_cluster, tmp_path):
    import ray

    shutil.copytree(PACKAGE, tmp_path / "mine/transnets", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "mine/transnets/more.py").write_text("CHANGED = True")
    result = python(
        f"import sys; sys.path.insert(0, {str(tmp_path / 'mine')!r}){OWN_INIT}",
        cwd=PACKAGE.parent,
        **{name: value for name, value in os.environ.items() if name.startswith("RAY_")},
        RAY_ADDRESS=ray.get_runtime_context().gcs_address,
    )
    assert "UserError: Ray's workers cannot import this copy of transnets" in result.stderr


@pytest.mark.parametrize(("scheme", "remedy"), [("", "check the address"), ("http://", "ray job submit")])
def test_a_wrong_ray_address_is_refused_at_once(scheme, remedy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{closed.getsockname()[1]}"
        result = python("from transnets.jobs.session import start_ray; start_ray()", RAY_ADDRESS=address)
    assert result.stderr.splitlines()[-1].startswith("transnets.errors.UserError")
    assert remedy in result.stderr.splitlines()[-1]
