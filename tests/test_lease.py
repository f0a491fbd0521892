import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.commands import Command
from tests.proxy import failure, proxied
from transnets import storage
from transnets.errors import UserError
from transnets.lease import lease, leased

HOLD = """
import sys, time
from transnets import lease
lease.HEARTBEAT, lease.PATIENCE = 0.1, 0.3
with lease.lease(sys.argv[1]):
    print("held", flush=True)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _quick_heart(monkeypatch):
    monkeypatch.setattr("transnets.lease.HEARTBEAT", 0.1)


def test_a_folder_is_free_once_its_holder_is_killed(anywhere, monkeypatch):
    with Command(sys.executable, "-c", HOLD, anywhere) as holder:
        holder.until(lambda: holder.out)
        with pytest.raises(UserError, match="still running"), lease(anywhere):
            pass
    monkeypatch.setattr("transnets.lease.PATIENCE", 0.2)
    with lease(anywhere):
        storage.write_bytes(f"{anywhere}/a", b"")


def test_a_job_that_fails_frees_its_folder_at_once(anywhere, capsys):
    with pytest.raises(ZeroDivisionError), lease(anywhere):
        raise ZeroDivisionError
    with lease(anywhere):
        assert capsys.readouterr().err == ""


def test_the_first_releases_lock_runs_out_and_the_users_file_stays(bucket, monkeypatch):
    monkeypatch.setattr("transnets.lease.PATIENCE", 0.2)
    for name in (".lock", ".lockfile"):
        storage.write_bytes(f"{bucket}/run/{name}", b"a")
    with lease(f"{bucket}/run"):
        pass
    assert storage.names(f"{bucket}/run") == [".lockfile"]


def test_jobs_that_come_at_once_take_turns(anywhere):
    start, events = threading.Barrier(4), []

    def job(_):
        start.wait()
        with lease(anywhere, wait=True):
            events.append("in")
            time.sleep(0.1)
            events.append("out")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(4)))
    assert events == ["in", "out"] * 4


def test_a_claim_that_was_stored_but_answered_with_500_holds(bucket):
    stored = []

    def rule(request):
        if request.command == "PUT" and not stored:
            stored.append(request.forward()[0])
            return failure(500, "InternalError")

    with proxied(rule), lease(f"{bucket}/run"):
        storage.write_bytes(f"{bucket}/run/a", b"")
    assert (stored, storage.names(f"{bucket}/run")) == ([200], ["a"])


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_job_that_is_cut_off_in_mid_request_changes_nothing_after_a_takeover(bucket, s3_server, method):
    run, cut_off, back = f"{bucket}/run", threading.Event(), threading.Event()
    storage.write_bytes(f"{run}/a", b"kept")

    def rule(request):
        if request.command == method and request.path.endswith("/a"):
            cut_off.set()
        if cut_off.is_set() and not back.is_set():
            back.wait(60)
            return failure(503, "ServiceUnavailable")

    change = {"PUT": lambda url: storage.write_bytes(url, b"late"), "DELETE": storage.remove}[method]
    with proxied(rule), ThreadPoolExecutor(1) as pool, lease(run):
        late = pool.submit(change, f"{run}/a")
        assert cut_off.wait(60)
        with Command(sys.executable, "-c", HOLD, run, **s3_server.environment) as successor:
            successor.until(lambda: successor.out)
        back.set()
        for attempt in (late.result, lambda: change(f"{run}/a")):
            with pytest.raises(UserError, match=f"another job took over {run} "):
                attempt()
        storage.write_bytes(f"{run}-beside/b", b"")
    assert storage.read_bytes(f"{run}/a") == b"kept"
    assert any(name.startswith(".lock") for name in storage.names(run)), "the successor's claim is gone"


def test_a_worker_learns_that_its_job_lost_the_lease_and_forgets_it_afterwards(bucket, ray_cluster):
    import ray

    def on_worker(function, content):
        ray.get(ray.remote(lambda: function(f"{bucket}/run/a", content=content)).remote())

    with lease(f"{bucket}/run"):
        write, [claim] = leased(storage.write_bytes), storage.claims
        on_worker(write, b"held")
        storage.remove(claim)
        with pytest.raises(UserError, match="took over"):
            on_worker(write, b"lost")
    assert storage.read_bytes(f"{bucket}/run/a") == b"held"
    on_worker(storage.write_bytes, b"free")
