"""Local folders and buckets behind one interface. Every reader and writer gets its file system here."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
from filelock import FileLock

from transnets.errors import UserError

JOB_COPY = re.compile(r"/.*?/runtime_resources/[a-z_]+_files(/[^/]+|$)")  # where Ray unpacks a job's files


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith("file://")


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `url`, and the path within it."""
    if not is_remote(url):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(url)
    scheme, path = url.split("://", 1)
    if scheme != "s3":
        raise UserError(f"{scheme}:// is not supported: give a local path or an s3:// URL")
    if re.match("[^/]*[@:]", path):  # a secret may hold a slash
        raise UserError("an s3:// URL must not hold credentials: set the AWS_* variables instead")
    from transnets import s3  # slow to import

    return s3.connect(path), path.rstrip("/")


def absolute(url: str) -> str:
    """`url` in a form that means the same from any working directory."""
    if is_remote(url):
        return url.rstrip("/")
    return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))


def in_job_copy(url: str) -> bool:
    """Whether `url` came with a job. Every node has that copy, but the next job's lies elsewhere."""
    return JOB_COPY.match(url) is not None


def identity(url: str) -> str:
    """`url` in a form that stays the same when a job is submitted again."""
    return JOB_COPY.sub(".", url, 1) if in_job_copy(url) else url


def root() -> str:
    """Where runs and corpora go when the user names no folder."""
    return absolute(os.environ.get("TRANSNETS_STORAGE") or "~/transnets")


def exists(url: str) -> bool:
    filesystem, path = locate(url)
    return filesystem.exists(path)


def names(folder: str) -> list[str]:
    """What lies directly in `folder`, sorted. A missing folder is empty."""
    filesystem, path = locate(folder)
    try:
        entries = filesystem.ls(path, detail=False)
    except FileNotFoundError:
        return []
    if entries == [path] and filesystem.isfile(path):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in entries)


def remove(url: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    filesystem, path = locate(url)
    if not is_remote(url) and os.path.isdir(path):
        shutil.rmtree(path)  # fsspec would read brackets in the name as a pattern
    elif filesystem.isfile(path):
        filesystem.rm_file(path)
    else:
        # Some S3 servers keep listing a folder that has been emptied, so those go too, deepest first.
        for entry in sorted(filesystem.find(path, withdirs=True), reverse=True):
            filesystem.rm_file(entry)


def reading(url: str, ahead: bool = True) -> IO[bytes]:
    """From a bucket, tens of megabytes are read `ahead` of what is asked for."""
    filesystem, path = locate(url)
    return filesystem.open(path, "rb", cache_type="readahead" if ahead else "none")


@contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    """A file that appears at `url` whole, or not at all."""
    filesystem, path = locate(url)
    if is_remote(url):
        upload = filesystem.open(path, "wb")
        try:
            yield upload
        except BaseException:
            upload.discard()
            upload.closed = True
            raise
        upload.close()
        return
    partial = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with filesystem.open(str(partial), "wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # the system does not say which disk is full
            error.filename = path
        raise
    finally:
        partial.unlink(missing_ok=True)


def read_bytes(url: str) -> bytes:
    filesystem, path = locate(url)
    return filesystem.cat_file(path)


def write_bytes(url: str, content: bytes) -> None:
    with writing(url) as file:
        file.write(content)


def read_json(url: str) -> Any:
    return json.loads(read_bytes(url))


def write_json(url: str, value: Any) -> None:
    write_bytes(url, json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")


def copy(source: str, target: str) -> None:
    with reading(source) as old, writing(target) as new:
        shutil.copyfileobj(old, new, 16 << 20)


def local_file(url: str, version: str) -> Path:
    """A path on this machine with the content of `url`, for memory mapping.

    A remote file is fetched once a node, however many processes ask at once. `version` must differ
    whenever the content does, and the file's name must be unique within a version.
    """
    if not is_remote(url):
        return Path(absolute(url))
    cache = Path(os.environ.get("TRANSNETS_CACHE") or Path.home() / ".cache" / "transnets") / version
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / url.rsplit("/", 1)[-1]
    with FileLock(f"{path}.lock"):
        if not path.exists():
            copy(url, str(path))
    return path
