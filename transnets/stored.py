"""Folders whose files have checksums. A reader gets them as they were when it opened one, or an error."""

import io
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from transnets import storage
from transnets.errors import UserError

CHECKSUMS = "checksums.json"  # each file's XXH3, by its path within the folder
HELD_BYTES = 128 << 20  # of a pinned folder's smallest files, which are read into memory at once
WATCH_SECONDS = 0.005  # between looks at the files that are mapped instead


class Damaged(UserError):
    """A stored file is not what was written."""


def verified(content: Any, checksum: str | None, url: str) -> Any:
    if checksum is not None and xxhash.xxh3_64_hexdigest(content) != checksum:
        raise Damaged(f"{url} is damaged, or has been replaced: it does not match {CHECKSUMS}")
    return content


@contextmanager
def parsing(url: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, FileNotFoundError, pa.ArrowException) as error:
        reason = "it is missing" if isinstance(error, FileNotFoundError) else error
        raise Damaged(f"{url} is damaged: {reason}") from error


class Writer:
    """Writes files into a folder, and notes their checksums. Tasks hand theirs on to the one that seals."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.checksums: dict[str, str] = {}

    @contextmanager
    def open(self, path: str) -> Iterator[Any]:
        with storage.writing(f"{self.url}/{path}") as file:
            yield (hashing := _Hashing(file))
        self.checksums[path] = hashing.hash.hexdigest()

    def bytes(self, path: str, content: Any) -> None:
        with self.open(path) as file:
            file.write(content)

    def array(self, path: str, values: np.ndarray) -> None:
        with self.open(path) as file:
            np.save(file, values, allow_pickle=False)

    def rows(self, path: str, count: int, parts: Iterable[np.ndarray]) -> None:
        """An array of `count` rows that come in one part or more, and so need not fit in memory."""
        with self.open(path) as file:
            for number, part in enumerate(parts):
                if not number:
                    header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(part))
                    np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *part.shape[1:])})
                file.write(part.tobytes())

    def table(self, path: str, table: pa.Table, compression: str = "zstd", **options: Any) -> None:
        with self.open(path) as file:
            pq.write_table(table, file, compression=compression, use_dictionary=False, **options)

    def seal(self, marker: str, record: Any) -> None:
        """Write the checksums, and last of all the record whose presence says that the folder is whole."""
        content = json.dumps(record, indent=2, allow_nan=False).encode() + b"\n"
        self.checksums[marker] = xxhash.xxh3_64_hexdigest(content)
        storage.write_json(f"{self.url}/{CHECKSUMS}", dict(sorted(self.checksums.items())))
        storage.write_bytes(f"{self.url}/{marker}", content)


class _Hashing(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hash = file, xxhash.xxh3_64()

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.hash.update(content)
        return self._file.write(content)


class Reader:
    """Each file is verified when it is first asked for."""

    def __init__(self, url: str, checksums: dict[str, str], version: str) -> None:
        """With no `checksums`, nothing is verified. `version` names a node's cached copies."""
        self.url, self.checksums, self.version = url, checksums, version
        self._unverified: dict[str, pa.Buffer] = {}
        self._contents: dict[str, pa.Buffer] = {}
        self._stamps: dict[str, tuple[int, int]] = {}  # of the files that are mapped
        self._watched = 0.0

    @classmethod
    def of(cls, url: str, marker: str, noun: str, newest: int) -> Reader:
        """The folder that was sealed with `marker`. A link is followed now, so it can be repointed."""
        url = url if storage.is_remote(url) else os.path.realpath(url)
        with parsing(f"{url}/{marker}"):
            record = json.loads(content := storage.read_bytes(f"{url}/{marker}"))
        if (format := record.get("format", 1) if isinstance(record, dict) else 1) > newest:
            raise UserError(f"{noun} {url} has format {format}; upgrade transnets to read it")
        checksums = {}
        if format != 1 or storage.exists(f"{url}/{CHECKSUMS}"):  # format 1 had none
            with parsing(f"{url}/{CHECKSUMS}"):
                checksums = dict(storage.read_json(f"{url}/{CHECKSUMS}"))
        reader = cls(url, checksums, xxhash.xxh3_64_hexdigest(content + repr(checksums).encode()))
        reader._contents[marker] = pa.py_buffer(verified(content, reader.checksum(marker), f"{url}/{marker}"))
        return reader

    def pin(self) -> None:
        """Get hold of every file now, so that it can still be read once the folder has been replaced.

        Large files are only mapped, which keeps this quick. Those in a bucket are fetched when needed.
        """
        filesystem, root = storage.locate(self.url)
        sizes = {
            name[len(root) + 1 :]: each["size"] for name, each in filesystem.find(root, detail=True).items()
        }
        room = HELD_BYTES
        for path in sorted(self.checksums or sizes, key=lambda path: sizes.get(path, 0)):
            if (room := room - sizes.get(path, 0)) >= 0:
                self._contents[path] = pa.py_buffer(self.bytes(path))
            elif not storage.is_remote(self.url):
                self._unverified[path] = self._map(path)

    def checksum(self, path: str) -> str | None:
        if self.checksums and path not in self.checksums:
            raise Damaged(f"{self.url}/{CHECKSUMS} is damaged: it does not list {path}")
        return self.checksums.get(path)

    def bytes(self, path: str) -> Any:
        """A file that is read once."""
        if path in self._contents or path in self._unverified:
            return self.buffer(path).to_pybytes()
        with parsing(url := f"{self.url}/{path}"):
            return verified(storage.read_bytes(url), self.checksum(path), url)

    def buffer(self, path: str) -> pa.Buffer:
        """A file that stays in use. One in a bucket is fetched once a machine."""
        if path not in self._contents:
            content, url = self._unverified.get(path) or self._map(path), f"{self.url}/{path}"
            try:
                self._contents[path] = verified(content, self.checksum(path), url)
            except Damaged:
                if storage.is_remote(url):  # fetch it anew next time
                    os.unlink(self.local(path))
                raise
        self._require_unchanged(path)
        return self._contents[path]

    def local(self, path: str) -> str:
        with parsing(url := f"{self.url}/{path}"):
            return str(storage.local_file(url, f"{self.version}/{os.path.dirname(path)}"))

    def json(self, path: str) -> Any:
        with parsing(f"{self.url}/{path}"):
            return json.loads(self.bytes(path))

    def array(self, path: str) -> np.ndarray:
        """Read-only, on the file's own memory."""
        content = self.buffer(path)
        with parsing(f"{self.url}/{path}"):
            np.lib.format.read_magic(header := io.BytesIO(content[:4096]))
            shape, by_column, kind = np.lib.format.read_array_header_1_0(header)
            values = np.frombuffer(content, kind, offset=header.tell())
            values.flags.writeable = False
            return values.reshape(shape, order="F" if by_column else "C")

    def table(self, path: str) -> pa.Table:
        with parsing(f"{self.url}/{path}"):
            return pq.ParquetFile(pa.BufferReader(self.buffer(path))).read()

    def verify(self) -> None:
        """Read every file through."""
        for path, checksum in self.checksums.items():
            with parsing(url := f"{self.url}/{path}"), storage.reading(url) as file:
                found = xxhash.xxh3_64()
                while block := file.read(4 << 20):
                    found.update(block)
            if found.hexdigest() != checksum:
                raise Damaged(f"{url} is damaged: it does not match {CHECKSUMS}")

    def watch(self) -> None:
        """Raise if a mapped array has been written over in place, which changes it under its reader."""
        if self._stamps and (now := time.monotonic()) > self._watched + WATCH_SECONDS:
            for path in [path for path in self._stamps if not path.endswith(".parquet")]:
                self._require_unchanged(path)
            self._watched = now

    def _map(self, path: str) -> pa.Buffer:
        local = self.local(path)
        with parsing(f"{self.url}/{path}"), pa.memory_map(local) as file:
            if not storage.is_remote(self.url):
                status = os.fstat(file.fileno())
                self._stamps[path] = status.st_ino, status.st_mtime_ns
            return file.read_buffer()

    def _require_unchanged(self, path: str) -> None:
        if path in self._stamps and os.path.exists(url := f"{self.url}/{path}"):
            (inode, changed), status = self._stamps[path], os.stat(url)
            if status.st_ino == inode and status.st_mtime_ns != changed:
                raise Damaged(f"{url} was written over while it was in use; load it again")
