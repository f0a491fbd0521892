"""DuckDB, confined: it finds the dialect of CSV files and reads dates."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def connect() -> "duckdb.DuckDBPyConnection":
    """A private database in memory, with one thread, that never fetches or loads an extension."""
    import duckdb  # most JSON and Parquet files never need it

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    )
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return connection
