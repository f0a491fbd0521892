import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from transnets import storage
from transnets.errors import UserError

LARGE = bytes(range(256)) * 4096 * 60  # 60 MiB: more than one part of an upload, or one block of a read


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return str(tmp_path / "top") if request.param == "local" else request.getfixturevalue("bucket") + "/top"


def test_files_are_written_listed_read_and_removed(folder):
    assert (storage.names(folder), storage.exists(folder)) == ([], False)
    storage.write_json(f"{folder}/b/c.json", {"é": [1, 2.5]})
    storage.write_bytes(f"{folder}/a", b"")
    storage.copy(f"{folder}/b/c.json", f"{folder}/bb")
    assert storage.names(folder) == ["a", "b", "bb"]
    assert storage.read_bytes(f"{folder}/a") == b""
    assert storage.read_json(f"{folder}/bb") == {"é": [1, 2.5]}
    for name in ("a", "b", "never there"):
        storage.remove(f"{folder}/{name}")
    assert storage.names(folder) == ["bb"]
    assert not storage.exists(f"{folder}/b")
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(f"{folder}/a")


@pytest.mark.parametrize("name", ["run [1]", "run*", "ü +%20#"])
def test_a_name_is_never_a_pattern(folder, name):
    for each in (name, "run 1"):
        storage.write_bytes(f"{folder}/{each}/{each}", each.encode())
    assert storage.read_bytes(f"{folder}/{name}/{name}") == name.encode()
    storage.remove(f"{folder}/{name}")
    assert storage.names(folder) == ["run 1"]


@pytest.mark.parametrize("size", [10, len(LARGE)])
def test_a_broken_write_leaves_the_old_file(folder, size):
    def write():
        with storage.writing(f"{folder}/a") as file:
            file.write(LARGE[:size])
            raise KeyboardInterrupt

    storage.write_bytes(f"{folder}/a", b"old")
    with pytest.raises(KeyboardInterrupt):
        write()
    assert (storage.names(folder), storage.read_bytes(f"{folder}/a")) == (["a"], b"old")


def test_a_node_fetches_each_version_once(bucket, monkeypatch):
    url, copy, fetches = f"{bucket}/histories", storage.copy, []
    monkeypatch.setattr(storage, "copy", lambda *files: (fetches.append(files), copy(*files)))
    storage.write_bytes(url, LARGE)
    with ThreadPoolExecutor(4) as pool:
        whole = list(pool.map(lambda _: storage.local_file(url, "v1").read_bytes() == LARGE, range(4)))
    assert (whole, len(fetches)) == ([True] * 4, 1)
    storage.write_bytes(url, b"new")
    assert storage.local_file(url, "v2").read_bytes() == b"new"


@pytest.mark.parametrize("url", ["gs://bucket/a", "s3://key:hush@bucket/a", "s3://"])
def test_a_wrong_url_is_refused(url, s3_server):
    with pytest.raises(UserError) as caught:
        storage.exists(url)
    assert "hush" not in str(caught.value)


def test_reads_and_writes_outlast_a_30_second_outage(bucket, s3_server, ray_cluster):
    import ray

    storage.write_bytes(f"{bucket}/old", LARGE)
    with storage.reading(f"{bucket}/old") as opened, ThreadPoolExecutor(4) as pool:
        s3_server.stop()
        written = pool.submit(storage.write_bytes, f"{bucket}/new", LARGE)
        reads = [pool.submit(opened.read), pool.submit(storage.read_bytes, f"{bucket}/old")]
        names = pool.submit(storage.names, bucket)
        first_contact = ray.remote(storage.exists).remote(f"{bucket}/old")
        time.sleep(30)
        s3_server.start()
        written.result()
        assert [read.result() == LARGE for read in reads] == [True, True]
    assert "old" in names.result()
    assert ray.get(first_contact)
    assert len(storage.read_bytes(f"{bucket}/new")) == len(LARGE)


def test_an_outage_that_lasts_ends_in_one_line(bucket, s3_server, monkeypatch):
    storage.write_bytes(f"{bucket}/a", b"a")
    monkeypatch.setattr("transnets.s3.PatientS3.retries", 3)
    with storage.reading(f"{bucket}/a") as opened:
        s3_server.stop()
        with pytest.raises(UserError, match="no answer from 127"):
            opened.read()


LOOK = """
import sys
from transnets import errors, storage
try:
    print(storage.exists(sys.argv[1]))
except errors.UserError as error:
    sys.exit(str(error))
"""


def look(url, **variables):
    """In a new process, because a client reads the AWS variables once."""
    command = [sys.executable, "-c", LOOK, url]
    environment = os.environ | {"AWS_SHARED_CREDENTIALS_FILE": os.devnull, "AWS_CONFIG_FILE": os.devnull}
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=45)


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.mark.parametrize(
    ("suffix", "variables", "message"),
    [
        ("-not", {}, "there is no bucket"),
        ("", {"AWS_SECRET_ACCESS_KEY": "hush"}, "refused to list"),
        ("", {"AWS_ACCESS_KEY_ID": "hush"}, "refused to list"),
        ("", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
        ("", {"AWS_ENDPOINT_URL": "http://127.0.0.1:{port}"}, "no answer from 127.0.0.1:"),
        ("", {"AWS_ENDPOINT_URL": "me:hush@127.0.0.1:{port}"}, "AWS_ENDPOINT_URL"),
    ],
)
def test_a_wrong_set_up_fails_soon_in_one_line(bucket, silent_port, suffix, variables, message):
    port = silent_port.getsockname()[1]
    result = look(f"{bucket}{suffix}/a", **{k: v.format(port=port) for k, v in variables.items()})
    [line] = result.stderr.splitlines()
    assert message in line
    for secret in ("hush", os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in line


def test_with_credentials_no_metadata_service_is_asked(bucket, silent_port):
    result = look(
        f"{bucket}/a",
        AWS_EC2_METADATA_DISABLED="false",
        AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://127.0.0.1:{silent_port.getsockname()[1]}",
    )
    assert (result.stdout, result.stderr) == ("False\n", "")
    with pytest.raises(BlockingIOError):
        silent_port.accept()
