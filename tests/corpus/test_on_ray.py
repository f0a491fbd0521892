import errno
import time
from dataclasses import replace

import pytest

from tests.corpus.samples import kept, reviews, write
from transnets import storage
from transnets.config import DataSettings
from transnets.corpus import shards, staging
from transnets.corpus.build import build_corpus
from transnets.errors import UserError
from transnets.jobs.prepare import prepare
from transnets.jobs.tasks import on_ray

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_ray_builds_in_a_bucket_what_one_process_builds_on_disk(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 200)
    monkeypatch.setattr(staging, "GROUP_BYTES", 1)
    rows = reviews(900)
    for number in range(3):
        write(f"{bucket}/source/{number}.jsonl.gz", rows[number::3])
    data = DataSettings(source=f"{bucket}/source", dimensions=8)
    remote = prepare(data, f"{bucket}/corpora")
    local = build_corpus(replace(data, source=write(tmp_path / "all.jsonl", rows)), str(tmp_path / "corpus"))
    assert remote.manifest.digest == local.manifest.digest
    assert kept(remote) == kept(local)
    assert storage.names(remote.url) == storage.names(local.url)
    assert prepare(data, f"{bucket}/corpora").url == remote.url


def test_a_broken_line_in_a_task_is_one_plain_error(tmp_path):
    write(tmp_path / "source" / "a.jsonl", reviews(30))
    with open(write(tmp_path / "source" / "b.jsonl", reviews(30_000)), "a") as file:
        file.write('{"user_id": broken}\n')
    with pytest.raises(UserError, match=r"b\.jsonl.*30,?001") as error:
        prepare(DataSettings(source=str(tmp_path / "source")), str(tmp_path / "cache"))
    assert "\n" not in str(error.value)
    assert not list((tmp_path / "cache").rglob("*.arrow"))


def test_a_full_disk_in_a_task_reaches_the_driver_as_itself():
    def task(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"^\[Errno 28\] No space left on device$"):
        list(on_ray(task, [0]))


def test_a_long_task_reports_before_it_ends(tmp_path):
    def task(signal):
        yield from range(3)
        deadline = time.monotonic() + 20
        while not signal.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        yield signal.exists()

    results = on_ray(task, [tmp_path / "signal"])
    assert next(results) == 0
    (tmp_path / "signal").touch()
    assert list(results) == [1, 2, True]
