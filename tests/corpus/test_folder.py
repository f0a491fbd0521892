import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.corpus.samples import files, reviews, write
from transnets import storage
from transnets.config import DataSettings
from transnets.corpus.build import build, build_corpus, in_process
from transnets.corpus.request import plan
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.jobs.prepare import prepare

STAGES = 6


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "source" / "a.jsonl", reviews(200))
    return DataSettings(source=str(tmp_path / "source"), corpus=str(tmp_path / "corpus"), dimensions=8)


def before_stage(number, action):
    stages = iter(range(STAGES))

    def flat_map(function, items):
        if next(stages) == number:
            action()
        return in_process(function, items)

    return flat_map


def test_a_finished_corpus_is_reused_untouched_and_without_ray(data, tmp_path):
    digest = build_corpus(data, data.corpus).manifest.digest
    stamps = {path: path.stat().st_mtime_ns for path in (tmp_path / "corpus").rglob("*")}
    script = (
        "import sys; from transnets.config import DataSettings; from transnets.jobs.prepare import prepare\n"
        f"data = DataSettings(source={data.source!r}, corpus={data.corpus!r}, dimensions=8)\n"
        "print(prepare(data, 'unused').manifest.digest, {'ray', 'torch', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [digest, "set()"]
    assert stamps == {path: path.stat().st_mtime_ns for path in (tmp_path / "corpus").rglob("*")}


def test_another_corpus_is_refused_by_its_difference(data, tmp_path):
    build_corpus(data, data.corpus)
    with pytest.raises(UserError, match=r"prepared with --data\.seed 0, not 3"):
        prepare(replace(data, seed=3), "unused")
    other = write(tmp_path / "source" / "b.jsonl", reviews(9))
    with pytest.raises(UserError, match=r"prepared without .*b\.jsonl"):
        prepare(data, "unused")
    with pytest.raises(UserError, match=r"a\.jsonl, which is not in --data\.source"):
        prepare(replace(data, source=other), "unused")
    write(tmp_path / "source" / "a.jsonl", reviews(201))
    with pytest.raises(UserError, match=r"a\.jsonl, which has changed"):
        prepare(data, "unused")


def test_without_a_source_only_chosen_settings_must_match(data):
    build_corpus(data, data.corpus)
    assert prepare(DataSettings(corpus=data.corpus), "unused").vectors.shape[1] == 8
    with pytest.raises(UserError, match=r"--data\.dimensions 8, not 16"):
        prepare(DataSettings(corpus=data.corpus, dimensions=16), "unused")
    with pytest.raises(UserError, match=r"give --data\.source"):
        prepare(DataSettings(), "unused")


@pytest.mark.parametrize("target", ["source", "source/a.jsonl", ".", "source/a.jsonl/below", "app"])
def test_the_users_files_are_never_written_over(data, tmp_path, target):
    write(tmp_path / "app" / "manifest.json", [{"name": "an app"}])
    before = files(tmp_path)
    with pytest.raises(UserError, match="corpus"):
        plan(replace(data, corpus=str(tmp_path / target)), "unused")
    assert files(tmp_path) == before


def test_the_cache_has_a_folder_for_each_request_even_inside_the_source(data, tmp_path):
    cache, data = str(tmp_path / "source" / "cache"), replace(data, corpus=None)
    first = build(plan(data, cache), in_process)
    second = build(plan(replace(data, seed=1), cache), in_process)
    assert first.url != second.url
    assert second.manifest.rows == 200
    assert plan(data, cache).manifest == first.manifest


def test_corpora_inside_the_source_are_not_read_back(data, tmp_path):
    first = build_corpus(data, str(tmp_path / "source" / "first"))
    assert build_corpus(data, first.url).manifest == first.manifest
    assert build_corpus(data, str(tmp_path / "source" / "second")).manifest == first.manifest


@pytest.mark.parametrize("stage", range(STAGES))
def test_an_interrupted_corpus_is_never_read_and_is_redone(data, tmp_path, stage):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_corpus(replace(data, seed=5), data.corpus, before_stage(stage, interrupt))
    with pytest.raises(UserError, match="unfinished"):
        Corpus(data.corpus)
    build_corpus(data, data.corpus)
    build_corpus(data, str(tmp_path / "clean"))
    assert files(tmp_path / "corpus") == files(tmp_path / "clean")


def test_a_full_disk_is_one_line_and_frees_the_staged_files(data, tmp_path):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match=r"cannot prepare .*corpus: .*No space left"):
        build_corpus(data, data.corpus, before_stage(2, fill))
    assert not list(tmp_path.rglob("*.arrow"))


def test_a_killed_jobs_leavings_are_cleared(data, tmp_path):
    leavings = [
        ".lock",
        ".preparing/dead.claim",
        ".preparing/dead/rows-0-0.arrow",
        "train/part-00007.parquet",
    ]
    for name in [*leavings, f"arrays/.{'0' * 32}.partial"]:
        write(tmp_path / "corpus" / name, [])
    build_corpus(data, data.corpus)
    build_corpus(data, str(tmp_path / "clean"))
    assert files(tmp_path / "corpus") == files(tmp_path / "clean")


def test_later_jobs_wait_for_the_first_and_write_no_corpus(data, anywhere, monkeypatch):
    waiting, later = threading.Semaphore(0), []
    monkeypatch.setattr("transnets.lease.HEARTBEAT", 0.1)
    monkeypatch.setattr("transnets.lease.say", lambda line: "to end" in line and waiting.release())

    def arrive():
        for each in (data, replace(data, seed=1)):
            later.append(pool.submit(build_corpus, each, anywhere, lambda *_: pytest.fail("it built")))
            assert waiting.acquire(timeout=60)

    with ThreadPoolExecutor(2) as pool:
        first = build_corpus(data, anywhere, before_stage(2, arrive))
    assert later[0].result().manifest == first.manifest
    with pytest.raises(UserError, match=r"prepared with --data\.seed 0, not 1"):
        later[1].result()
    assert [name for name in storage.names(anywhere) if name.startswith(".")] == []


def test_the_tasks_of_a_job_that_lost_its_folder_write_nothing(data, bucket, monkeypatch):
    def flat_map(function, items):
        [claim] = storage.claims
        storage.remove(claim)
        with monkeypatch.context() as worker:
            worker.setattr(storage, "claims", [])
            return list(in_process(function, items))

    with pytest.raises(UserError, match="another job took over"):
        build_corpus(data, f"{bucket}/corpus", flat_map)
    filesystem, path = storage.locate(f"{bucket}/corpus")
    assert filesystem.find(path) == [f"{path}/.preparing/unfinished"]
