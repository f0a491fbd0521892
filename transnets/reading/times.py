"""Unix times and dates, in their usual spellings, as seconds since 1970."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError
from transnets.reading.layouts import Layout
from transnets.reading.values import as_numbers, as_text, is_text

DAY = 86_400
SPREADSHEET_1970 = 25_569  # a spreadsheet counts days from the end of 1899
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def _formats(*dates: str) -> list[str]:
    # Two-digit years come first, as %Y would read 15 as the year 15.
    return [date.replace("%Y", year) + clock for year in ("%y", "%Y") for date in dates for clock in CLOCKS]


NAMED = _formats(*(d.replace("%b", m) for d in ("%b %d %Y", "%d %b %Y", "%d-%b-%Y") for m in ("%b", "%B")))
# A time of day, such as 8:30 PM, 8.30, 0830 or a spreadsheet's 0.354, or a cell with no digit.
CLOCK = r"^(\d\d?:\d\d.*|\d{0,6}([.,h]\d+)?\D*)$"
MONTH_FIRST = _formats("%m/%d/%Y", "%m-%d-%Y", "%m %d %Y")
DAY_FIRST = _formats("%d/%m/%Y", "%d-%m-%Y", "%d %m %Y")
ZONED = ["%a %b %d %H:%M:%S %z %Y", "%a %d %b %Y %H:%M:%S %z"]  # Goodreads's, and e-mail's
DOTTED = _formats("%d.%m.%Y")

QUERY = r"""
SELECT
    epoch(CASE WHEN regexp_matches(cell, '^\d{4}[-/.]')
          THEN try_cast(regexp_replace(cell, '^(\d+).(\d+).', '\1-\2-') AS TIMESTAMPTZ)
          ELSE try_strptime(plain, $1) END),
    epoch(CASE WHEN regexp_matches(cell, '^\d\d?\D') THEN try_strptime(plain, $2) END),
    epoch(CASE WHEN regexp_matches(cell, '^\d\d?\D') THEN try_strptime(plain, $3) END)
FROM (SELECT regexp_replace(cell, ' ([+-]\d\d:?\d\d)$', '\1') AS cell,
             replace(regexp_replace(cell, '^Reviewed .*\bon ', ''), ',', '') AS plain FROM cells)
"""


class TimeReader:
    """Reads one file's times. Once a date shows whether the day or the month is first, that order holds."""

    def __init__(self, name: str, layout: Layout, date_format: str | None) -> None:
        self.name, self.layout, self.date_format = name, layout, date_format
        self.month_first: bool | None = None
        self.has_read_any = False
        self.is_unsure = False  # whether the latest dates need an order, and do not show it
        self.role = "time"
        if date_format and not re.search("%-?[yYGcxs]", date_format):
            raise UserError(
                f"--data.date_format is not a date format: {date_format!r} has no year, such as %Y"
            )

    def read(self, table: pa.Table) -> tuple[pa.ChunkedArray, int]:
        """Seconds since 1970, or null, and how many of the cells that gave null have a digit in them."""
        if "time" not in table.column_names:
            return pa.chunked_array([pa.nulls(len(table), pa.int64())]), 0
        if "time 1" in table.column_names:
            clocks = pc.all(pc.match_substring_regex(as_text(table["time"]), CLOCK)).as_py()
            self.role = "time 1" if clocks else "time"
        times = self._read(table[self.role])
        lost = pc.match_substring_regex(as_text(table[self.role].filter(times.is_null())), r"\d")
        return times, pc.sum(lost, min_count=0).as_py()

    def _read(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_timestamp(column.type):
            return column.cast(pa.timestamp("s", column.type.tz), safe=False).cast(pa.int64())
        if not is_text(column) and not self.date_format:
            return _seconds(self._from_numbers(column))
        text = as_text(column)
        cells = pa.chunked_array([text.unique()])
        seconds = np.full(len(cells), np.nan) if self.date_format else self._from_numbers(cells)
        dates = np.flatnonzero(np.isnan(seconds) & pc.match_substring_regex(cells, r"\d").to_numpy())
        if len(dates):
            seconds[dates] = self._from_dates(cells.take(dates))
            if not self.has_read_any and np.isnan(seconds).all():
                raise UserError(
                    f"{self.name} has times such as {cells[dates[0]].as_py()[:40]!r} that cannot be read: "
                    "give their spelling with --data.date_format, or read none with --data.columns.time ''"
                )
        self.has_read_any |= not np.isnan(seconds).all()
        return _seconds(seconds).take(pc.index_in(text, cells))

    def _from_numbers(self, column: pa.ChunkedArray) -> np.ndarray:
        """Unix times. Those that as seconds would be past the year 5000 are in a smaller unit."""
        times = as_numbers(column).to_numpy()
        packed = (times > 19e12) & (times < 21e12)  # 20160528103000
        if "date" in self.layout.columns[self.role].casefold():  # where no Unix time falls in 1970
            packed |= (times > 19e6) & (times < 21e6)
            times = np.where((times > 20_000) & (times < 80_000), (times - SPREADSHEET_1970) * DAY, times)
        digits = pc.utf8_rpad(pa.array(times[packed].astype(np.int64)).cast(pa.string()), 14, "0")
        for _ in ("milli", "micro", "nano"):
            times = np.where(np.abs(times) >= 1e11, times / 1000, times)
        times[packed] = pc.strptime(digits, "%Y%m%d%H%M%S", "s", error_is_null=True).cast(pa.int64())
        return np.where(np.abs(times) < 1e11, times, np.nan)

    def _from_dates(self, cells: pa.ChunkedArray) -> np.ndarray:
        if self.date_format:
            return _query(cells, "SELECT epoch(try_strptime(cell, $1)) FROM cells", self.date_format)[0]
        certain, by_month, by_day = _query(cells, QUERY, NAMED + DOTTED + ZONED, MONTH_FIRST, DAY_FIRST)
        only_month, only_day = np.isnan(by_day) > np.isnan(by_month), np.isnan(by_month) > np.isnan(by_day)
        shows = {order for order, only in ((True, only_month), (False, only_day)) if only.any()}
        self.is_unsure = not (shows or np.isnan(by_month).all())
        if self.month_first is not None:
            shows.add(self.month_first)
        elif not shows and self.layout.month_first:
            shows.add(True)
        unclear = np.flatnonzero(np.abs(by_month - by_day) > 0)
        if len(shows) == 1:
            [self.month_first] = shows
        elif len(unclear):
            raise UserError(
                f"{self.name} has the date {cells[unclear[0]].as_py()!r}, where the day or the month may be "
                "first: give the spelling with --data.date_format, as in %d/%m/%Y or %m/%d/%Y"
            )
        first, second = (by_month, by_day) if self.month_first else (by_day, by_month)
        return np.where(np.isnan(certain), np.where(np.isnan(first), second, first), certain)


def _query(cells: pa.ChunkedArray, query: str, *formats: str | list[str]) -> list[np.ndarray]:
    import duckdb

    with connect() as database:
        database.register("cells", pa.table({"cell": cells}))
        try:
            result = database.sql(query, params=formats).to_arrow_table()
        except duckdb.InvalidInputException as error:
            raise UserError(
                f"--data.date_format is not a date format: {str(error).splitlines()[0]}"
            ) from None
    return [column.to_numpy() for column in result.columns]


def _seconds(times: np.ndarray) -> pa.ChunkedArray:
    """Whole seconds, allowing for the rounding in a spreadsheet's fractions of a day."""
    return pa.chunked_array([pa.array(np.floor(times + 1e-4), from_pandas=True).cast(pa.int64())])


def connect() -> Any:
    """A private DuckDB in memory, with one thread, that never fetches or loads an extension."""
    import duckdb  # most JSON and Parquet files never need it

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    )
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return connection
