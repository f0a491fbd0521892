"""Local folders and fsspec's URLs behind one interface. Every reader and writer gets its file system here."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec
from filelock import FileLock

from transnets.errors import UserError

JOB_COPY = re.compile(r"/.*?/runtime_resources/[a-z_]+_files(/[^/]+|$)")  # where Ray unpacks a job's files
# A password, which may hold a slash; a token in place of a user; or a query, as in a signed link.
CREDENTIALS = re.compile(r"://[^/]*:.*@|https?://[^/]*@|s3a?://[^/]*[@:]|\?[^/]*=", re.IGNORECASE)

claims: list[str] = []  # the files of the leases under which this process works: see `transnets.lease`


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith("file://")


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `url`, and the path within it."""
    if not is_remote(url):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(url)
    scheme, path = absolute(url).split("://", 1)
    if scheme in ("s3", "s3a"):
        from transnets import s3  # slow to import

        return s3.connect(path, require_lease), path
    if scheme == "memory" or "::" in path:  # no worker sees the one, and no listing keeps the other
        raise UserError(f"cannot use {url}: give the URL at which the files are stored")
    try:
        filesystem, path = fsspec.url_to_fs(f"{scheme}://{path}")
    except ImportError as error:  # fsspec names the package
        raise UserError(f"{scheme}:// needs another package: {error}") from None
    except Exception as error:  # its words may quote a secret from the file system's own settings
        known = scheme.split("::")[0] in fsspec.available_protocols()
        reason = f"{type(error).__name__}; check its address and credentials" if known else "unknown scheme"
        raise UserError(f"cannot use {url}: {reason}") from None
    filesystem.invalidate_cache()  # other processes write where we read
    return filesystem, path


def url_of(path: str, source: str) -> str:
    """The URL of a `path` that was listed under `source`. Paths lack the host or account that URLs name."""
    url, own = absolute(source), locate(source)[1]
    shared = len(os.path.commonprefix([url[::-1], own[::-1]]))  # noqa: RUF071 (characters are meant)
    return url[: len(url) - shared] + path[len(own) - shared :]


def absolute(url: str) -> str:
    """`url` in a form that means the same from any working directory, and is safe to show and to store."""
    if not is_remote(url):
        return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
    if CREDENTIALS.search(url):
        raise UserError(
            "a URL must not hold credentials or a ?query, as it is shown and stored: leave them out, "
            "and give credentials in variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for s3://"
        )
    return url if url.endswith("://") else url.rstrip("/")


def require_lease(url: str) -> None:
    """Refuse to change `url` if it lies in a folder that another job has taken over from this one."""
    for claim in set(claims):
        folder = claim.rpartition("/")[0]
        if f"{url}/".startswith(f"{folder}/") and not exists(claim):
            raise UserError(f"another job took over {folder} while this one was cut off, so this one stops")


def within(url: str, place: str) -> bool:
    """Whether `url` is the file `place`, or lies in that folder, under any name that a link gives it."""
    inner, outer = (
        absolute(each) if is_remote(each) else os.path.realpath(absolute(each)) for each in (url, place)
    )
    if os.path.exists(inner) and os.path.exists(outer) and os.path.samefile(inner, outer):
        return True
    return f"{inner}/".startswith(f"{outer}/")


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
    """What lies directly in `folder`, sorted. A missing folder is empty, and its marker in S3 is no file."""
    filesystem, path = locate(folder)
    try:
        entries = filesystem.ls(path, detail=False)
    except FileNotFoundError:
        return []
    if entries == [path] and filesystem.isfile(path):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in entries if entry != f"{path}/")


def remove(url: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    filesystem, path = locate(url)
    require_lease(url)
    if not is_remote(url) and os.path.isdir(path):
        shutil.rmtree(path)  # fsspec would read brackets in the name as a pattern
    elif filesystem.isfile(path):
        filesystem.rm_file(path)
    else:
        # Some S3 servers keep listing a folder that has been emptied, so those go too, deepest first.
        for entry, info in sorted(filesystem.find(path, withdirs=True, detail=True).items(), reverse=True):
            is_real_folder = info["type"] == "directory" and not filesystem.async_impl
            with suppress(FileNotFoundError):
                (filesystem.rmdir if is_real_folder else filesystem.rm_file)(entry)


def reading(url: str, ahead: bool = True) -> IO[bytes]:
    """From a bucket, tens of megabytes are read `ahead` of what is asked for."""
    filesystem, path = locate(url)
    return filesystem.open(path, "rb", cache_type="readahead" if ahead else "none")


def make_folder(path: Path) -> int:
    """Make a local folder, no more open than the one that it lies in. Returns its permissions."""
    if not path.is_dir():
        path.mkdir(make_folder(path.parent), exist_ok=True)
    return path.stat().st_mode & 0o777 | 0o700


@contextmanager
def writing(url: str, mode: int | None = None) -> Iterator[IO[bytes]]:
    """A file that appears at `url` whole, or not at all. Without a `mode`, it is as open as its folder."""
    if is_remote(url):
        with _uploading(url) as upload:
            yield upload
        return
    partial = Path(path := absolute(url)).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        inherited = make_folder(partial.parent) & 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode or inherited)) as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # the system does not say which disk is full
            error.filename = path
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _uploading(url: str) -> Iterator[IO[bytes]]:
    """Object stores, which are fsspec's asynchronous file systems, show a file only once it is closed."""
    filesystem, path = locate(url)
    folder = path.rpartition("/")[0]
    target = path if filesystem.async_impl else f"{folder}/.{uuid.uuid4().hex}.partial"
    try:
        if target != path:
            filesystem.makedirs(folder, exist_ok=True)
        upload = filesystem.open(target, "wb")
    except NotImplementedError:
        raise UserError(f"cannot write {url}: this kind of URL can only be read") from None
    try:
        yield upload
        require_lease(url)
    except BaseException:
        if target == path:
            upload.discard()
            upload.closed = True
        else:
            upload.close()
            filesystem.rm_file(target)
        raise
    upload.close()
    if target != path:
        filesystem.mv(target, path)


def sync(folder: str) -> None:
    """Return once a local folder and the files in it would outlast a power cut."""
    if not is_remote(folder):
        top = Path(absolute(folder))
        for path in (*top.iterdir(), top, top.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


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
    cache = Path(os.environ.get("TRANSNETS_CACHE") or Path.home() / ".cache" / "transnets")
    (cache / version.partition("/")[0]).mkdir(0o700, parents=True, exist_ok=True)  # it holds reviews
    make_folder(cache / version)
    path = cache / version / url.rsplit("/", 1)[-1]
    with FileLock(f"{path}.lock"):
        if not path.exists():
            copy(url, str(path))
    return path
