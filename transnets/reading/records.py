"""The way in for every file: picks the parser, and names the file in whatever goes wrong."""

from collections.abc import Generator, Sequence
from itertools import chain, dropwhile
from pathlib import PurePosixPath

from transnets.errors import UserError
from transnets.reading.layouts import Records
from transnets.reading.lines import DAMAGE, Lines
from transnets.reading.settings import SourceSettings, check_settings
from transnets.reading.sources import SourceFile, open_file
from transnets.reading.tables import StoredFrame, read_parquet, read_stored

PARQUET = {".parquet", ".parq", ".pq"}
JSON = {".json", ".jsonl", ".ndjson"}
UNPACK_FIRST = {".tar", ".tgz", ".7z", ".rar"}
SAVE_AS_CSV = {".xlsx", ".xls", ".ods", ".numbers"}


def is_parquet(file: SourceFile) -> bool:
    return bool(_suffixes(file) & PARQUET)


def _suffixes(file: SourceFile) -> set[str]:
    return set(PurePosixPath(file.url.lower()).suffixes[-2:])


def read_records(
    file: SourceFile, settings: SourceSettings, needs: Sequence[str]
) -> Generator[Records, None, None]:
    """A file's records, about a megabyte at a time, with a column for each role in `needs`."""
    if isinstance(file, StoredFrame):
        yield from read_stored(file)
        return
    check_settings(settings)
    suffixes = _suffixes(file)
    if suffixes & UNPACK_FIRST:
        raise UserError(f"{file.url} is an archive: unpack it first")
    if PurePosixPath(file.url.lower()).suffix in SAVE_AS_CSV:
        raise UserError(f"{file.url} is a spreadsheet: save it as CSV first")
    try:
        with open_file(file.url) as stored:
            if is_parquet(file):
                yield from read_parquet(file, stored, settings, needs)
                return
            lines = Lines(file.url, stored, settings)
            blocks = dropwhile(str.isspace, lines)
            if not (first := next(blocks, "")):
                return
            if suffixes & JSON or first.lstrip().startswith("{"):
                from transnets.reading.jsonl import read_json_lines as parse
            else:
                from transnets.reading.delimited import read_delimited as parse
            for records in parse(lines, chain([first], blocks), needs):
                lines.rows += len(records.table)
                yield records
    except DAMAGE as error:
        raise UserError(f"cannot read {file.url}: {getattr(error, 'strerror', None) or error}") from None
