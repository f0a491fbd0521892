import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler
from urllib.parse import unquote

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

from tests.proxy import failure, proxied, serving
from transnets import storage
from transnets.errors import UserError
from transnets.flags import parse, settings_parser
from transnets.reading.sources import list_files

LARGE = bytes(range(256)) * 4096 * 60  # 60 MiB: more than one part of an upload, or one block of a read


@pytest.fixture(params=["", "s3://", "local://"], ids=["disk", "s3", "fsspec"])
def folder(request, tmp_path):
    """local:// stands for file systems such as sftp://, which have real folders and no atomic uploads."""
    top = request.getfixturevalue("bucket") if request.param == "s3://" else f"{request.param}{tmp_path}"
    return f"{top}/top"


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


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://", "not a valid bucket"),
        ("gz://a/b", "unknown"),
        ("gs://a/b", "install gcsfs"),
        ("memory://a", "are stored"),
        ("zip://a.csv::b.zip", "are stored"),
    ],
)
def test_a_wrong_url_is_refused(url, message, s3_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(UserError, match=message):
        storage.exists(url)


SECRET_URLS = [
    "s3://key:hush@bucket/a",
    "s3://key:hu/hush@bucket/a",
    "http://hush@HOST/a",
    "http://HOST/a.csv?X-Amz-Signature=hush",
    "ftp://me:hush@HOST/a",
    "simplecache::http://hush@HOST/a",
]


@pytest.mark.parametrize(
    "command",
    [
        "train --data.source URL",
        "train --data.corpus URL",
        "train --run.dir URL",
        "train --config URL",
        "prepare --data.source URL",
        "tune --data.source URL",
        "compare --run.dir URL",
        "predict URL pairs.csv",
    ],
)
def test_credentials_in_a_url_are_refused_unseen(refusal, command, silent_port, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.csv").write_text("user_id,item_id\na,b\n")
    host = f"127.0.0.1:{silent_port.getsockname()[1]}"
    for url in SECRET_URLS:
        line = refusal(*command.replace("URL", url.replace("HOST", host)).split())
        assert "must not hold credentials" in line
        assert "hush" not in line
    assert storage.names(storage.root()) == []


@pytest.mark.parametrize(
    "url",
    [
        "abfs://box@me.dfs.core.windows.net/a",
        "sftp://me@host:22/a",
        "hf://datasets/a/b@main/c",
        "s3://a/b=1/c?/d=2",
    ],
)
def test_a_user_a_revision_or_a_glob_is_no_credential(url):
    assert storage.absolute(url) == url


class Hosted(LocalFileSystem):
    """As with sftp:// and abfs://, a path leaves out a part of its URL."""

    @classmethod
    def _strip_protocol(cls, path):
        return re.sub(r"^hosted://[^/]*", "", path)


@pytest.mark.parametrize("ending", ["", "/", "/*.csv", "/a.csv"])
def test_a_listed_file_keeps_its_host(tmp_path, ending):
    fsspec.register_implementation("hosted", Hosted)
    (tmp_path / "a.csv").write_text("a")
    top = f"hosted://me@host:22{tmp_path}"
    assert [file.url for file in list_files(top + ending)] == [f"{top}/a.csv"]


def test_a_web_server_gives_files_and_settings_and_takes_none(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 7")
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as address:
        assert storage.local_file(f"{address}/a.yaml", "v1").read_text() == "seed: 7"
        assert [file.url for file in list_files(f"{address}/a.yaml")] == [f"{address}/a.yaml"]
        assert parse(settings_parser("train", ""), ["--config", f"{address}/a.yaml"])[0].seed == 7
        with pytest.raises(UserError, match="can only be read"):
            storage.write_bytes(f"{address}/b", b"")


def test_a_folders_marker_is_no_file(bucket):
    """The S3 console and Hadoop write these empty keys. SeaweedFS hides some, so the listing is made up."""
    keys = ["run/", "run/a"]

    def rule(request):
        if "list-type" in request.path:
            listed = "".join(f"<Contents><Key>{key}</Key><Size>0</Size></Contents>" for key in keys)
            return 200, f"<ListBucketResult>{listed}</ListBucketResult>".encode(), {}

    with proxied(rule):
        assert storage.names(f"{bucket}/run") == ["a"]
        keys.pop()
        assert storage.names(f"{bucket}/run") == []


@pytest.mark.parametrize(
    "answer",
    [
        failure(400, "RequestTimeout"),
        failure(429, "TooManyRequests"),
        (429, b"wait", {}),
        failure(503, "SlowDown"),
    ],
    ids=["timeout", "429", "429 as text", "503"],
)
def test_a_passing_failure_of_any_request_is_tried_again(bucket, answer):
    storage.exists(bucket)
    failed = set()

    def rule(request):
        if request.command != "HEAD" and (request.command, request.path) not in failed:
            failed.add((request.command, request.path))
            return answer

    with proxied(rule):
        storage.write_bytes(f"{bucket}/a", b"a")
        assert (storage.names(bucket), storage.read_bytes(f"{bucket}/a")) == (["a"], b"a")
        storage.remove(f"{bucket}/a")
    assert ({method for method, _ in failed}, storage.names(bucket)) == ({"PUT", "GET", "DELETE"}, [])


def test_an_uploads_parts_are_of_one_size_as_r2_demands(bucket):
    sizes = []
    with (
        proxied(lambda request: sizes.append(len(request.body)) if "partNumber" in request.path else None),
        storage.writing(f"{bucket}/a") as file,
    ):
        file.write(LARGE)
        file.write(LARGE[: 51 << 20])
    assert len(sizes) == 3
    assert sizes[0] == sizes[1] > sizes[2]


def test_a_policy_limited_to_a_prefix_is_enough(bucket):
    def rule(request):
        if not re.search(r"^/[\w-]+/top/|prefix=top/", unquote(request.path)):
            return failure(403, "AccessDenied")

    with proxied(rule):
        filesystem, path = storage.locate(f"{bucket}/top")
        PyFileSystem(FSSpecHandler(filesystem)).create_dir(f"{path}/run/.ray")  # as Ray Train and Tune do
        storage.write_bytes(f"{bucket}/top/run/a", b"a")
        assert storage.names(f"{bucket}/top") == ["run"]
        storage.remove(f"{bucket}/top/run")
    assert storage.names(f"{bucket}/top") == []


def test_a_denied_write_names_its_path_before_ray_starts(bucket, refusal, corpus):
    with proxied(lambda request: request.command == "PUT" and failure(403, "AccessDenied")):
        assert f"(AccessDenied): {bucket}/run/" in refusal(
            "train", "--run.dir", f"{bucket}/run", "--data.corpus", corpus.url
        )


@pytest.mark.slow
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
    monkeypatch.setattr("transnets.s3.RetryingS3.retries", 3)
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


@pytest.mark.parametrize("key", ["", "of-another-account"])
@pytest.mark.parametrize("rights", [["s3:GetObject"], ["s3:GetObject", "s3:ListBucket"]])
def test_a_public_bucket_needs_no_credentials(bucket, rights, key):
    storage.write_bytes(f"{bucket}/a", b"a")
    filesystem, name = storage.locate(bucket)
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    statement = {"Effect": "Allow", "Principal": "*", "Action": rights, "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    filesystem.call_s3("put_bucket_policy", Bucket=name, Policy=policy)
    result = look(f"{bucket}/a", AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=key)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_with_credentials_no_metadata_service_is_asked(bucket, silent_port):
    result = look(
        f"{bucket}/a",
        AWS_EC2_METADATA_DISABLED="false",
        AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://127.0.0.1:{silent_port.getsockname()[1]}",
    )
    assert (result.stdout, result.stderr) == ("False\n", "")
    with pytest.raises(BlockingIOError):
        silent_port.accept()
