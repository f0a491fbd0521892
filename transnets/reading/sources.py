"""From what the user typed to the files that it names."""

import hashlib
import json
import os
import re
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from glob import has_magic
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from transnets import storage
from transnets.errors import UserError

# What lies beside data without being data: hidden files, markers such as _SUCCESS, notes and checksums.
NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|(readme|licen[cs]e)(\.txt)?$)|\.(md|pdf|crc|md5|sha\d+)$"
    r"|(^|/|yelp_academic_dataset_)(tip|checkin|photos)\.json(\.\w+)?$"  # Yelp's, beside its reviews
    r"|(^|/)((dataset_(infos?|dict)|state)\.json|cache-[0-9a-f]{16}\w*\.arrow)$",  # Hugging Face's
    re.IGNORECASE,
)
# The names of files that may lie among reviews without holding any. Their columns decide.
BESIDE = re.compile(
    r"(^|/)(meta_[^/]*|[^/]*catalog(ue)?|metadata|items|products|movies|(yelp_academic_dataset_)?(business|user))"
    r"(\.[^/]*)?$",
    re.IGNORECASE,
)
DELTA_LOG = re.compile(r"/_delta_log(/|$)")
PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)+/?$")  # the end of a path to one part of a table
RECORD = re.compile(r"/(manifest|run|compare|tune)\.json$")  # of a corpus, a run, a comparison or a sweep
UNFINISHED = re.compile(r"/\.preparing(/|$)")  # in a corpus that has no record yet
LARGEST_RECORD = 64 << 20  # bytes
# What file systems call the fact that changes with a file's content, the surest first.
STAMPS = ("ETag", "etag", "generation", "blob_id", "Content-MD5", "Last-Modified", "last_modified", "mtime")
READ_AHEAD = 8 << 20  # bytes from a bucket at a time, and so the cost of a look at a file's start
WEB = ("http://", "https://")

type Listing = dict[str, dict[str, Any]]  # path -> what the file system says of it


@dataclass(frozen=True)
class SourceFile:
    url: str
    size: int  # bytes as stored
    stamp: str  # changes when the content does: the modification time in nanoseconds, an ETag or a hash


def list_files(source: str, output: str | None = None) -> list[SourceFile]:
    """The files of a file, a folder (at any depth) or a glob, sorted.

    Given the folder of a job's `output`, it leaves that out, and any other corpus or run among the files.
    """
    if not source.strip():
        raise UserError("the path to read is empty: give a file, a folder or a glob")
    filesystem, path = storage.locate(source)
    try:
        root, pattern = _literal_start(filesystem, path)
        files, seen = _walk(filesystem, root, pattern)
        names = sorted(name for name in files if not NOT_DATA.search(name[len(root) :]))
        tables = {name[: log.start()] for name in seen if (log := DELTA_LOG.search(name))}
        if above := PARTITIONS.search(root):
            with suppress(PermissionError):
                if filesystem.isdir(f"{root[: above.start()]}/_delta_log"):
                    tables.add(root[: above.start()])
        for table in tables:
            current = _delta_files(filesystem, table)
            names = [name for name in names if name in current or not name.startswith(f"{table}/")]
        if not names:
            raise UserError(f"no file matches {source}" if pattern else f"there are no files in {source}")
        if output is not None:
            ours = _our_records(filesystem, {name: seen[name] for name in seen if name != root}, root, names)
            names = [name for name in names if not f"{name}/".startswith(ours)]
        remote = storage.is_remote(source)
        listed = [_remote_file(source, name, files[name]) if remote else _local_file(name) for name in names]
    except FileNotFoundError, NotADirectoryError:
        raise UserError(f"there is no file or folder {source}") from None
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror or error}") from None
    if output is not None and not storage.within(source, output):
        listed = [file for file in listed if not storage.within(file.url, output)]
    if not listed:
        raise UserError(f"{source} holds only a prepared corpus, or a run; did you mean --data.corpus?")
    return listed


def _literal_start(filesystem: AbstractFileSystem, path: str) -> tuple[str, str]:
    """The start of `path` that is no pattern, and the rest. A name that exists is none, brackets or not."""
    if has_magic(path) and not filesystem.exists(path):
        parts = path.split("/")
        for end, part in enumerate(parts):
            if has_magic(part) and not filesystem.exists("/".join(parts[: end + 1])):
                return "/".join(parts[:end]) + "/", "/".join(parts[end:])
    return path, ""


def _walk(filesystem: AbstractFileSystem, root: str, pattern: str) -> tuple[Listing, Listing]:
    """The files that are meant, and all that was seen on the way to them."""
    if pattern:  # fsspec's own glob would take brackets in `root` for a part of the pattern
        depth = None if "**" in pattern else pattern.count("/") + 1
        seen = filesystem.find(root, maxdepth=depth, withdirs=True, detail=True)
        fits = re.compile(re.escape(root) + glob_translate(pattern)).match
        matches = {name: info for name, info in seen.items() if fits(name) and name != root[:-1]}
    else:
        seen, matches = {}, {root: filesystem.info(root)}
    files: Listing = {}
    for name, info in matches.items():
        is_folder = info["type"] != "file" and filesystem.isdir(name)
        files |= filesystem.find(name, detail=True) if is_folder else {name: info}
    return {name: info for name, info in files.items() if not name.endswith("/")}, seen | files


def _delta_files(filesystem: AbstractFileSystem, table: str) -> set[str]:
    """A Delta table's folder also holds the files of its earlier versions."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory() as copy:  # so that only fsspec needs the way to a bucket
        os.mkdir(f"{copy}/_delta_log")
        for entry in filesystem.ls(f"{table}/_delta_log", detail=True):
            if entry["type"] == "file" and (name := entry["name"].rpartition("/")[2]):
                filesystem.get_file(entry["name"], f"{copy}/_delta_log/{name}")
        try:
            delta = DeltaTable(copy)
            delta.to_pyarrow_dataset()  # refuses what changes a file's meaning, as deletion vectors do
            return {
                f"{table}/{unquote(path)}" for path in pa.table(delta.get_add_actions())["path"].to_pylist()
            }
        except DeltaError as error:
            reason = " ".join(str(error).replace(copy, table).split())
            raise UserError(
                f"cannot read the Delta table {table}, so export it as Parquet: {reason}"
            ) from None


def _our_records(
    filesystem: AbstractFileSystem, seen: Listing, root: str, names: list[str]
) -> tuple[str, ...]:
    """The folders that we wrote, known by their records' content. Another program's hides only itself."""
    ours = {name[: mark.start() + 1] for name in seen if (mark := UNFINISHED.search(name))}
    for name, info in seen.items():
        if name.startswith(tuple(ours)) or not RECORD.search(name) or info["size"] > LARGEST_RECORD:
            continue
        folder = name[: name.rindex("/") + 1]
        with suppress(ValueError, RecursionError, IsADirectoryError), filesystem.open(name) as file:
            match json.load(file):
                case {"format": int(), "settings": dict()} as record if record.keys() & {"corpus", "digest"}:
                    if folder != root or name in names:  # a glob may pick the user's files from beside ours
                        ours.add(folder)
                case dict(record) if not _holds_rows(record):
                    ours.add(f"{name}/")
    return tuple(ours)


def _holds_rows(record: dict[str, Any]) -> bool:
    """Whether a JSON object may be a review, or have some inside it."""
    return bool(re.search(r'"(user|reviewer|customer)_?id"', json.dumps(record), re.IGNORECASE))


def _remote_file(source: str, path: str, info: dict[str, Any]) -> SourceFile:
    url = storage.url_of(path, source)
    stamp = next((str(info[name]).strip('"') for name in STAMPS if info.get(name)), None)
    return SourceFile(url, info["size"], stamp) if stamp and info["size"] is not None else _hashed(url)


def _local_file(path: str) -> SourceFile:
    status = os.stat(path)  # follows links, and keeps the nanoseconds that a listing rounds away
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path} is not a regular file: save it to one first")
    if storage.in_job_copy(path):  # unpacked anew for each job, so its time says nothing
        return _hashed(path)
    return SourceFile(path, status.st_size, str(status.st_mtime_ns))


def _hashed(url: str) -> SourceFile:
    digest = hashlib.sha256()
    with open_file(url) as file:
        while content := file.read(READ_AHEAD):
            digest.update(content)
        return SourceFile(url, file.tell(), digest.hexdigest())


def open_file(url: str) -> IO[bytes]:
    """A web server need not serve parts of a file, so from one it comes as a stream."""
    filesystem, path = storage.locate(url)
    return filesystem.open(path, "rb", block_size=0 if url.startswith(WEB) else READ_AHEAD)
