"""The same generated reviews, saved as other programs save them."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from transnets import storage
from transnets.errors import UserError
from transnets.reading import jsonl, lines
from transnets.reading.catalogue import read_catalogue
from transnets.reading.layouts import PAIR
from transnets.reading.questions import read_questions
from transnets.reading.reviews import frame_reviews
from transnets.reading.settings import ColumnSettings, SourceSettings
from transnets.reading.sources import list_files

FRAME = pd.DataFrame(
    {
        "user_id": [101, 102, 103, 101],
        "item_id": ["007", "007", "a/b c", "d"],
        "rating": [5, 2.5, 3, 1],
        "text": ['It says "hush", [twice]', "Très\nbon", 'A size 12"', "It's in C:\\"],
        "date": ["2021-01-13", "2021-01-13", "2021-02-13", "2021-03-13"],
    }
)
TABLE, RECORDS = pa.table(FRAME), FRAME.to_dict("records")
ROWS = next(frame_reviews(FRAME)).table.to_pylist()


def in_order(rows):
    return sorted(rows, key=str)


def archive(kind):
    def save(path):
        (folder := path.parent / ".unpacked").mkdir()
        FRAME[:1].to_csv(folder / "a.csv.gz")
        FRAME[1:].rename(columns={"date": "timestamp"}).to_parquet(folder / "b")
        (folder / "README.md").write_text("Reviews")
        (folder / "items.csv").write_text("item_id,name\n007,Kettle\n")
        shutil.make_archive(path, kind, folder)

    return save


def workbook(path):
    with pd.ExcelWriter(path.with_suffix(".xlsx"), engine="xlsxwriter") as book:
        pd.DataFrame({"About": ["Our reviews"]}).to_excel(book, sheet_name="Notes")
        FRAME[:2].assign(date=pd.to_datetime(FRAME["date"])).to_excel(book, sheet_name="January", startrow=2)
        FRAME[2:].to_excel(book, sheet_name="Later", index=False)
        pd.DataFrame({"item_id": ["007"], "name": ["Kettle"]}).to_excel(book, sheet_name="Items", index=False)


def hugging_face(path):
    with pa.ipc.new_stream(path.parent / "data-00000-of-00001.arrow", TABLE.schema) as writer:
        writer.write_table(TABLE)
    for name in ("dataset_info", "state"):
        (path.parent / f"{name}.json").write_text(json.dumps({"features": {}}, indent=2))


def hive_csv(path):
    for date, rows in FRAME.groupby("date"):
        (folder := path / f"date={date}").mkdir(parents=True)
        rows.drop(columns="date").to_csv(folder / "part-0.csv")


def delta(path):
    from deltalake import DeltaTable, write_deltalake

    write_deltalake(path, pa.table(pd.concat([FRAME, FRAME.assign(user_id=104)])), partition_by="item_id")
    DeltaTable(path).delete("user_id = 104")


def json_lines(records, spell=json.dumps):
    return lambda path: path.write_text("".join(spell(record) + "\n" for record in records))


SAVERS = {
    **{
        f"pandas {form}": lambda path, form=form: FRAME.to_json(path, orient=form)
        for form in ("columns", "records", "index", "split", "table")
    },
    "indented array": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "indented objects": json_lines(RECORDS, lambda record: json.dumps(record, indent=2)),
    "lists of columns": json_lines([FRAME.to_dict("list")]),
    "pages": json_lines([{"page": 1, "reviews": RECORDS[:3]}, {"page": 2, "reviews": RECORDS[3:]}]),
    "Python literals": json_lines(RECORDS, repr),
    "ids as floats": lambda path: FRAME.astype({"user_id": float}).to_csv(path),
    "ids as floats in JSON": lambda path: FRAME.astype({"user_id": float}).to_json(path, orient="records"),
    "Spark's quotes": lambda path: FRAME.to_csv(
        path, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
    ),
    "Parquet with no suffix": FRAME.to_parquet,
    "packed Parquet": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "Feather": FRAME.to_feather,
    "Polars IPC": lambda path: pl.from_arrow(TABLE).write_ipc(path),
    "Hugging Face": hugging_face,
    "workbook": workbook,
    "zip": archive("zip"),
    "tar": archive("gztar"),
    "Hive": lambda path: pq.write_to_dataset(TABLE, path, ["date", "item_id", "rating"]),
    "Hive CSV": hive_csv,
    "Delta": delta,
}


@pytest.mark.parametrize("form", SAVERS)
def test_every_form_gives_the_same_rows(form, tmp_path, read):
    SAVERS[form](tmp_path / "reviews")
    assert in_order(read(tmp_path).table.to_pylist()) == in_order(ROWS)
    pairs = pa.concat_tables(read_questions(list_files(str(tmp_path)), SourceSettings(), PAIR))
    assert sorted(pairs["user_id"].to_pylist()) == ["101", "101", "102", "103"]


def test_the_forms_that_seek_in_a_bucket(tmp_path, bucket, read):
    for form in (forms := ["Delta", "Feather", "workbook", "zip"]):
        SAVERS[form](tmp_path / form)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        storage.copy(str(path), f"{bucket}/{path.relative_to(tmp_path)}")
    assert in_order(read(bucket).table.to_pylist()) == in_order(ROWS * len(forms))


@pytest.mark.parametrize("form", ["workbook", "zip", "tar"])
def test_a_catalogue_in_the_same_file(form, tmp_path):
    SAVERS[form](tmp_path / "reviews")
    assert read_catalogue(str(tmp_path)).to_pylist() == [{"item_id": "007", "title": "Kettle"}]


@pytest.mark.parametrize("form", ["pandas columns", "pandas records", "indented array", "indented objects"])
@pytest.mark.parametrize("block", [3, 50])
def test_a_json_document_reads_back_wherever_blocks_end(form, block, tmp_path, read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", block)
    SAVERS[form](tmp_path / "a.json")
    assert read(tmp_path).table.to_pylist() == ROWS


def test_a_packed_tar_is_checked_to_its_end(tmp_path, read):
    SAVERS["tar"](tmp_path / "a")
    (path := tmp_path / "a.tar.gz").write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(UserError, match="CRC check failed"):
        read(path)


def test_one_json_object_has_a_limit(write, read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 100)
    monkeypatch.setattr(jsonl, "LARGEST_VALUE", 1000)
    assert read(write("a.json", json.dumps(RECORDS * 20, indent=1))).rows == 80
    with pytest.raises(UserError, match="limit of 1,000 characters for one object"):
        read(write("a.json", json.dumps({"reviews": RECORDS * 20}, indent=1)))


def test_a_text_that_first_appears_late_is_read(write, read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 1000)
    content = '{"user_id":"u","item_id":"i"}\n' * 300 + json.dumps(RECORDS[0])
    assert read(write("a.jsonl", content)).table.to_pylist()[-1] == ROWS[0]


def test_a_field_inside_another_is_named_with_a_dot(tmp_path, read):
    nested = FRAME.drop(columns="user_id").assign(author=[{"id": user} for user in FRAME["user_id"]])
    nested[:2].to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    nested[2:].to_parquet(tmp_path / "b.parquet")
    with pytest.raises(UserError, match=r"'author.id'"):
        read(tmp_path)
    assert read(tmp_path, columns=ColumnSettings("author.id")).table.to_pylist() == ROWS


def test_columns_with_no_header_go_by_number(write, read):
    path = write("a.csv", FRAME.to_csv(header=False, index=False))
    assert read(path, columns=ColumnSettings(*"12345")).table.to_pylist() == ROWS


def test_backslashes_stay_in_a_file_that_doubles_its_quotes(write, read):
    texts = ['12\\", wide', "C:\\", ', and \\"more\\"']
    assert read(write("a.csv", FRAME[:3].assign(text=texts).to_csv()))["text"] == texts


def test_a_glob_in_a_delta_table_and_a_feature_that_changes_its_files(tmp_path, read):
    from deltalake import DeltaTable, TableFeatures

    delta(tmp_path)
    assert read(f"{tmp_path}/*/*.parquet").rows == 4
    DeltaTable(tmp_path).alter.add_feature(
        TableFeatures.DeletionVectors, allow_protocol_versions_increase=True
    )
    with pytest.raises(UserError, match=r"Delta table.*deletionVectors"):
        read(tmp_path)


def test_a_stranger_in_a_folder_is_named(tmp_path, read):
    FRAME.to_csv(tmp_path / "a.csv")
    (tmp_path / "links.csv").write_text("from,to\na,b\n")
    with pytest.raises(UserError, match=r"links.csv is in no known layout.*give only the file"):
        read(tmp_path)


CLEAN = {"rows": 12, "users": 4, "items": 3, "mean": 3.0833, "times": 12}
AS_CLEAN = [
    *("clean.csv", "ratings_only.data", "hive_date", "reviewed_in.csv", "stars_text.csv", "spark_quotes"),
    *("offset.csv", "python_literals.json", "parquet_no_suffix", "date_and_time.csv", "pandas_default.json"),
]
SAMPLES = dict.fromkeys(AS_CLEAN, CLEAN) | {
    "delta_table": {"rows": 9, "users": 3},
    "float_ids": {"users": 4},
    "zero_unrated.json": CLEAN | {"mean": 2.4444},
    "thumbs.jsonl": {"rows": 12},
    "nested.jsonl": {"rows": 12, "users": 4},
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_shared_samples(name, shared, read):
    columns = ColumnSettings("author.steamid" if name == "nested.jsonl" else None)
    frame = read(Path(shared, "data", "failing", name), columns=columns).table.to_pandas()
    found = {
        "rows": len(frame),
        "users": frame["user_id"].nunique(),
        "items": frame["item_id"].nunique(),
        "mean": round(float(frame["rating"].mean()), 4),
        "times": frame["time"].count(),
    }
    assert found == found | SAMPLES[name]


def test_every_review_in_a_products_list_is_read_with_its_own_rating(write, read):
    reviews = [{"user_id": "u", "rating": 1}, {"user_id": "v"}]
    products = [
        {"item_id": "a", "rating": 4.4, "offers": [], "reviews": reviews},
        {"item_id": "b", "offers": [{"price": 1}], "reviews": [*reviews, None]},
        {"item_id": "c", "offers": [{"price": 1}], "reviews": []},
    ]
    result = read(write("a.json", json.dumps(products)))
    assert (result["item_id"], result["rating"]) == ([*"aabb"], [1, None, 1, None])
    assert result.dropped == {"empty id": 1}
    with pytest.raises(UserError, match="rows in both 'reviews' and 'likes'"):
        read(write("a.json", json.dumps(products[0] | {"likes": reviews})))


def test_a_time_that_first_appears_late_is_read(write, read, monkeypatch):
    monkeypatch.setattr("transnets.reading.lines.BLOCK", 100)
    row = {"user_id": "u", "item_id": "i", "rating": 3, "text": "x"}
    content = "\n".join(map(json.dumps, [row] * 5 + [row | {"time": 9}]))
    assert read(write("a.jsonl", content))["time"] == [None] * 5 + [9]


@pytest.mark.parametrize("part", ["shop=a", "shop=a/*.parquet"])
def test_one_partition_of_a_delta_table_holds_no_deleted_row(part, tmp_path, read):
    for user in ("deleted", "kept"):
        rows = pa.table({"user_id": [user], "item_id": ["i"], "shop": ["a"]})
        write_deltalake(tmp_path, rows, partition_by=["shop"], mode="overwrite")
    assert read(tmp_path / part)["user_id"] == ["kept"]
