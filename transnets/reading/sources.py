"""From what the user typed to the files that it names."""

import hashlib
import os
import re
import stat
from dataclasses import dataclass
from glob import has_magic
from typing import Any

from transnets import storage
from transnets.errors import UserError

# What lies beside data without being data: hidden files, markers such as _SUCCESS, notes and checksums.
NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|(readme|licen[cs]e)(\.txt)?$)|\.(md|pdf|crc|md5|sha\d+)$", re.IGNORECASE
)


@dataclass(frozen=True)
class SourceFile:
    url: str
    size: int  # bytes as stored
    stamp: str  # changes when the content does: the modification time in nanoseconds, an ETag or a hash


def list_files(source: str) -> list[SourceFile]:
    """The files of a file, a folder (at any depth) or a glob, sorted."""
    if not source.strip():
        raise UserError("the path to read is empty: give a file, a folder or a glob")
    filesystem, path = storage.locate(source)
    try:
        # A name that exists is meant literally, even if it holds brackets.
        is_pattern = has_magic(path) and not filesystem.exists(path)
        given = (
            re.sub(r"[^/]*[*?[].*", "", path) if is_pattern else path
        )  # the part that the user spelled out
        files: dict[str, dict[str, Any]] = {}
        for match in filesystem.glob(path, detail=True).values() if is_pattern else [filesystem.info(path)]:
            name = match["name"].rstrip("/")
            is_folder = match["type"] != "file" and filesystem.isdir(name)
            files |= filesystem.find(name, detail=True) if is_folder else {name: match}
        names = sorted(name for name in files if not NOT_DATA.search(name[len(given) :]))
        describe = _remote_file if storage.is_remote(source) else _local_file
        listed = [describe(name, files[name]) for name in names]
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"there is no file or folder {source}") from None
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror or error}") from None
    if not listed:
        raise UserError(f"no file matches {source}" if is_pattern else f"there are no files in {source}")
    return listed


def _remote_file(path: str, info: dict[str, Any]) -> SourceFile:
    return SourceFile(f"s3://{path}", info["size"], info["ETag"].strip('"'))


def _local_file(path: str, _: dict[str, Any]) -> SourceFile:
    status = os.stat(path)  # follows links, and keeps the nanoseconds that a listing rounds away
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path} is not a regular file: save it to one first")
    if storage.in_job_copy(path):  # unpacked anew for each job, so its time says nothing
        with open(path, "rb") as file:
            return SourceFile(path, status.st_size, hashlib.file_digest(file, "sha256").hexdigest())
    return SourceFile(path, status.st_size, str(status.st_mtime_ns))
