"""Catalogues, which describe items, and how to tell them from the reviews in a downloaded folder."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError
from transnets.reading.layouts import CATALOGUE, LINKS, PAIR, UnknownLayout, plain
from transnets.reading.records import read_records
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import BESIDE, SourceFile, list_files
from transnets.reading.tables import read_frame
from transnets.reading.values import as_role, as_text

TITLES = ("title", "producttitle", "itemtitle", "productname", "itemname", "appname", "name")


def read_catalogue(
    url: str, settings: SourceSettings | None = None, output: str | None = None, may_be_empty: bool = False
) -> pa.Table:
    """A row for each item: `item_id`, then the other columns, as text. A missing value is empty.

    `url` is a file, a folder or a glob, which may hold reviews too. `settings` are those of the reviews.
    """
    settings, files = settings or SourceSettings(), list_files(url, output)
    tables = [
        _as_items(records.table)
        for file in _catalogues(files, settings) or files
        for records in read_records(file, settings, CATALOGUE)
    ]
    if not (may_be_empty or any(map(len, tables))):
        raise UserError(f"there are no items in {url}")
    return distinct_items(tables)


def frame_catalogue(frame: Any, settings: SourceSettings) -> pa.Table:
    """The same from a pandas, Polars or Arrow table."""
    return distinct_items([_as_items(records.table) for records in read_frame(frame, settings, CATALOGUE)])


def distinct_items(tables: Sequence[pa.Table | None]) -> pa.Table:
    none = pa.table({"item_id": pa.array([], pa.string())})
    table = pa.concat_tables([none, *filter(None, tables)], promote_options="permissive")
    table = table.take(pc.index_in(table["item_id"].unique(), table["item_id"]))  # each id's first row
    return pa.table([column.fill_null("") for column in table.columns], table.column_names)


def find_catalogue(
    source: str, settings: SourceSettings | None = None, output: str | None = None
) -> str | None:
    """What to give `read_catalogue`, if a catalogue lies among the reviews in `source`."""
    found = _catalogues(list_files(source, output), settings or SourceSettings())
    return source if len(found) > 1 else found[0].url if found else None


def review_files(files: Sequence[SourceFile], settings: SourceSettings) -> Sequence[SourceFile]:
    """The files of a source, less its catalogues and lists of users."""
    beside = _beside(files, settings)
    return [file for file in files if file not in beside] or files


def _catalogues(files: Sequence[SourceFile], settings: SourceSettings) -> list[SourceFile]:
    return [file for file in _beside(files, settings) if _has(CATALOGUE, file, settings)]


def _beside(files: Sequence[SourceFile], settings: SourceSettings) -> list[SourceFile]:
    named = [file for file in files if BESIDE.search(file.url)] if len(files) > 1 else []
    return [file for file in named if not _has(PAIR, file, settings)]


def _has(needs: Sequence[str], file: SourceFile, settings: SourceSettings) -> bool:
    try:
        with closing(read_records(file, settings, needs)) as records:
            return next(records, None) is not None
    except UnknownLayout:
        return False


def _as_items(table: pa.Table) -> pa.Table:
    names = [name for name in table.column_names if name != "item_id" and not LINKS.fullmatch(plain(name))]
    spelled = {plain(name): name for name in names} | {name: name for name in names}
    title = next((spelled[name] for name in TITLES if name in spelled), None)
    columns = {"title" if name == title else name: as_text(table[name]) for name in names}
    ids = as_role(table["item_id"], "item").cast(pa.string())
    return pa.table({"item_id": ids} | columns).filter(pc.not_equal(ids, ""))
