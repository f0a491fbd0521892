"""Parquet files and data frames."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from transnets.errors import UserError
from transnets.reading.reviews import frame_reviews
from transnets.reading.tables import ROWS

COLUMNS = {
    "user_id": ["7", "8"],
    "item_id": ["007", "b"],
    "rating": [4.5, 2],
    "text": ["x", "y"],
    "date": [0, 86400],
}
EXPECTED = dict(zip(["user_id", "item_id", "rating", "text", "time"], COLUMNS.values(), strict=True))


@pytest.mark.parametrize(
    "change",
    [
        {"user_id": [7, 8], "rating": ["4,5", "2"], "extra": [{"a": [1]}, None]},
        {"user_id": [7.0, 8.0], "rating": [Decimal("4.5"), Decimal(2)]},
        {"item_id": pa.array(["007", "b"]).dictionary_encode(), "text": [b"x", b"y"]},
        {"date": [date(1970, 1, 1), date(1970, 1, 2)]},
        {"date": [datetime(1970, 1, 1, microsecond=5, tzinfo=UTC), datetime(1970, 1, 2, tzinfo=UTC)]},
    ],
)
def test_column_types(change, tmp_path, read):
    table = pa.table(COLUMNS | change)
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd")
    assert read(tmp_path).table.to_pydict() == EXPECTED
    for frame in (table, table.to_pandas()):
        [batch] = frame_reviews(frame)
        assert batch.table.to_pydict() == EXPECTED


def test_a_pandas_frame_with_mixed_objects_gaps_and_its_own_index():
    columns = {
        "User ID": [7, "007", None],
        "item_id": [1, 2, None],
        "rating": 3,
        "text": "x",
        5: [1, "a", object()],
    }
    [batch] = frame_reviews(pd.DataFrame(columns, index=[2.5, 0.5, 1.5]))
    assert batch.table.select([0, 1]).to_pydict() == {"user_id": ["7", "007"], "item_id": ["1", "2"]}
    assert batch.dropped == {"empty id": 1}


def test_a_long_frame_keeps_its_order():
    ids = [str(number) for number in range(2 * ROWS + 1)]
    [batch] = frame_reviews(pd.DataFrame({"user_id": ids, "item_id": "i", "text": "x"}))
    assert batch.table["user_id"].to_pylist() == ids


@pytest.mark.parametrize(
    ("frame", "cause"),
    [([1, 2], "not list"), (pa.table(COLUMNS | {"text": [["x"], ["y"]]}), "column 'text', not text")],
)
def test_what_is_not_a_table_of_reviews(frame, cause):
    with pytest.raises(UserError, match=cause):
        list(frame_reviews(frame))
