"""The way in for every file: unpacks it, picks the parser, and names the file in whatever goes wrong."""

import bz2
import csv
import gzip
import io
import lzma
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, dropwhile, islice
from typing import IO, Any

import pyarrow as pa

from transnets import storage
from transnets.errors import UserError, printable
from transnets.progress import say
from transnets.reading.layouts import CATALOGUE, Records, UnknownLayout
from transnets.reading.lines import DAMAGE, Lines, Unpacked
from transnets.reading.settings import SourceSettings, check_settings
from transnets.reading.sources import BESIDE, DELTA_LOG, NOT_DATA, WEB, SourceFile, open_file
from transnets.reading.tables import RowGroups, StoredFrame, read_arrow, read_parquet, read_stored
from transnets.reading.values import completed

# A file is known by its first bytes.
UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
}
REFUSED = {
    rb"7z\xbc\xaf|Rar!": "is a 7z or RAR archive: unpack it first",
    rb"version https://git-lfs": "is only a Git LFS pointer: fetch the file itself, with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or XML, as a failed download often is",
    rb"(\w+/\w+: .*\n){2}": "has a field to a line, like SNAP's older files: convert it to CSV or JSON Lines",
    rb"SQLite format|Obj\x01|ORC\W|\x80[\x02-\x05]": "is SQLite, Avro, ORC or a pickle: export it as Parquet",
}
PARQUET, ARROW_FILE, ARROW_STREAM, XLS = b"PAR1", b"ARROW1\0\0", b"\xff\xff\xff\xff", b"\xd0\xcf\x11\xe0"
WORKBOOK = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # a zip with one of these
JSON = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
MOST_LAYERS = 5  # of compression and archives, one inside another

type Member = tuple[str, Callable[[], Any]]  # a name, and what opens it


def is_parquet(file: SourceFile) -> bool:
    """Whether it is Parquet that can be read from the middle."""
    filesystem, path = storage.locate(file.url)
    return (
        file.size > 0
        and not file.url.startswith(WEB)
        and filesystem.cat_file(path, start=0, end=4) == PARQUET
    )


@contextmanager
def unpacked(url: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """A file's content, whether it is compressed or not, and its stored bytes."""
    try:
        with open_file(url) as packed:
            head = (stream := io.BufferedReader(Unpacked(url, packed, packed))).peek()
            unpack = _unpacker(head)
            yield io.BufferedReader(Unpacked(url, unpack(stream), stream)) if unpack else stream, stream
    except DAMAGE as error:
        raise UserError(f"cannot read {url}: {error}") from None


def _unpacker(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((unpack for magic, unpack in UNPACKERS.items() if re.match(magic, head)), None)


def read_records(
    file: SourceFile, settings: SourceSettings, needs: Sequence[str], starts: bool = False
) -> Generator[Records]:
    """A file's records, about a megabyte at a time, with a column for each role in `needs`.

    With `starts`, only the first stretch of each table in it.
    """
    if isinstance(file, StoredFrame):
        yield from islice(completed(read_stored(file)), 1 if starts else None)
        return
    check_settings(settings)
    try:
        with open_file(file.url) as stored:
            reader = _Reader(settings, needs, starts, file.groups if isinstance(file, RowGroups) else None)
            for part in completed(reader.read(file.url, stored, stored)):
                yield replace(part, position=part.position or stored.tell())
    except DAMAGE as error:
        raise UserError(f"cannot read {file.url}: {getattr(error, 'strerror', None) or error}") from None


@dataclass(frozen=True)
class _Reader:
    settings: SourceSettings
    needs: Sequence[str]
    starts: bool
    groups: Sequence[int] | None
    layers: int = 0

    def read(self, name: str, source: Any, packed: IO[bytes]) -> Iterator[Records]:
        """`source` takes its bytes from `packed`, or is that itself."""
        if self.layers > MOST_LAYERS:
            raise UserError(f"{name} is packed more than {MOST_LAYERS} times over: unpack it first")
        stream = io.BufferedReader(Unpacked(name, source, packed))
        head, inner = stream.peek(), replace(self, layers=self.layers + 1)
        for magic, cause in REFUSED.items():
            if re.match(magic, head):
                raise UserError(f"{name} {cause}")
        if unpack := _unpacker(head):
            yield from inner.read(name, unpack(stream), stream)
        elif head[257:263] in (b"ustar\0", b"ustar "):
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                files = ((entry.name, partial(tar.extractfile, entry)) for entry in tar if entry.isfile())
                yield from inner.members(name, files, stream)
            while stream.read1():  # a checksum comes only at the end of what was compressed
                pass
        elif head.startswith((b"PK\3\4", XLS, PARQUET, ARROW_FILE)):
            with _seekable(stream, None if self.layers or name.startswith(WEB) else source) as stored:
                if head.startswith(PARQUET):
                    yield from self.table(read_parquet(name, stored, self.settings, self.needs, self.groups))
                elif head.startswith(ARROW_FILE):
                    yield from self.table(read_arrow(name, stored, self.settings, self.needs))
                elif head.startswith(XLS) or WORKBOOK & {*(archive := zipfile.ZipFile(stored)).namelist()}:
                    as_csv = replace(self.settings, encoding="utf-8", separator=",", quoted=True)
                    yield from replace(inner, settings=as_csv).members(name, _sheets(name, stored), None)
                else:
                    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
                    zipped = [(entry.filename, partial(_unzip, archive, entry)) for entry in entries]
                    yield from inner.members(name, zipped, stored)
        elif head.startswith(ARROW_STREAM):
            yield from self.table(read_arrow(name, stream, self.settings, self.needs))
        else:
            yield from self.table(self.text(name, stream))

    def table(self, records: Iterator[Records]) -> Iterator[Records]:
        return islice(records, 1 if self.starts else None)

    def text(self, name: str, stream: IO[bytes]) -> Iterator[Records]:
        lines = Lines(name, stream, self.settings)
        blocks = dropwhile(str.isspace, lines)
        if not (first := next(blocks, "")):
            return
        if JSON.search(name) or lines.is_document or first.lstrip().startswith("{"):
            from transnets.reading.jsonl import read_json as parse
        else:
            from transnets.reading.delimited import read_delimited as parse
        for records in parse(lines, chain([first], blocks), self.needs):
            lines.rows += len(records.table)
            yield records

    def members(self, name: str, members: Iterable[Member], packed: IO[bytes] | None) -> Iterator[Records]:
        """An archive's files, as a folder's would be read. With no `packed`, a workbook's sheets."""
        if self.needs == CATALOGUE:  # a tar archive can be gone through only once
            named: Iterable[Member] = (member for member in members if BESIDE.search(member[0]))
            members = (list(named) or members) if isinstance(members, list) else named
        passed, found = {}, False
        for member, opened in members:
            if DELTA_LOG.search(path := posixpath.normpath(f"/{member}")):
                raise UserError(f"{name} holds a Delta table: unpack it first")
            if packed and NOT_DATA.search(path):
                continue
            try:
                for records in self.read(name + path, source := opened(), packed or source):
                    found = True
                    yield records
            except UnknownLayout as error:
                if packed and not BESIDE.search(path):
                    raise
                passed[name + path] = error
        for member, unknown in passed.items():
            if not found:
                raise unknown
            if self.starts:
                advice = f"if it describes items, give {name} as --data.catalogue too"
                say(printable(f"Passed over {member}, which has no user or no item column: {advice}"))


@contextmanager
def _seekable(stream: IO[bytes], stored: IO[bytes] | None) -> Iterator[IO[bytes]]:
    """The stored file if there is one, or else a copy of the stream on this machine."""
    if stored is not None:
        yield stored
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy


def _unzip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(entry)
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise zipfile.BadZipFile(error) from None


def _sheets(name: str, stored: IO[bytes]) -> list[Member]:
    """Each as CSV, so that titles and empty rows are passed over as they are there."""
    from python_calamine import CalamineError, CalamineWorkbook

    @contextmanager
    def checked() -> Iterator[None]:
        try:
            yield
        except CalamineError as error:
            raise UserError(f"{name} is damaged, or a workbook with a password: {error}") from None

    @checked()
    def as_csv(sheet: str) -> IO[bytes]:
        csv.writer(text := io.StringIO()).writerows(
            [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
            for row in workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python()
        )
        return io.BytesIO(text.getvalue().encode())

    stored.seek(0)
    with checked():
        workbook = CalamineWorkbook.from_filelike(stored)
    return [(sheet, partial(as_csv, sheet)) for sheet in workbook.sheet_names]
