"""Catalogues, alone and in a downloaded folder. Every file here is generated."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from transnets.errors import UserError
from transnets.reading import lines
from transnets.reading.catalogue import find_catalogue, read_catalogue, review_files
from transnets.reading.settings import ColumnSettings, SourceSettings
from transnets.reading.sources import list_files

KETTLE = {"item_id": "007", "title": "Kettle"}
FILES = {
    "items.csv": (
        "Our range\nSKU;Product Name;Brand\n007;Kettle;Acme\n007;Again;\n;No id;\n",
        {"Brand": "Acme"},
    ),
    "meta_2014.json": (
        "{'asin': '007', 'title': 'Kettle', 'price': 9.5, 'categories': [['Home', 'Tea']], 'related': {}}",
        {"price": "9.5", "categories": "Home, Tea"},
    ),
    "meta_2023.jsonl": (
        '{"title":"Kettle","price":null,"images":[{"large":"x"}],"details":{"Size":2},"parent_asin":"007"}',
        {"price": "", "details": "Size: 2"},
    ),
    "business.json": (
        '{"business_id":"007","name":"Kettle","attributes":{"WiFi":true,"Parking":null}}',
        {"attributes": "WiFi: true"},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_catalogues_as_they_are_published(name, write):
    content, others = FILES[name]
    table = read_catalogue(write(name, content))
    assert table.to_pylist() == [KETTLE | others]
    assert table.schema.field(0) == pa.field("item_id", pa.string())


def test_lists_and_numbers_in_parquet(tmp_path):
    pq.write_table(
        pa.table({"id": [7, 8], "tags": [["a", "b"], None], "year": [None, 2001]}), tmp_path / "a.pq"
    )
    expected = {"item_id": ["7", "8"], "tags": ["a, b", ""], "year": ["", "2001"]}
    assert read_catalogue(str(tmp_path)).to_pydict() == expected


def test_a_field_may_first_appear_late(write, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 1000)
    content = "".join(f'{{"asin":{number}}}\n' for number in range(300)) + '{"asin":"x","brand":"Acme"}'
    assert read_catalogue(write("a.json", content))["brand"].to_pylist() == [""] * 300 + ["Acme"]


@pytest.mark.parametrize(
    ("content", "cause"), [("a,b\n1,2\n", "no column item_id"), ("item_id\n", "no items")]
)
def test_what_is_no_catalogue(content, cause, write):
    with pytest.raises(UserError, match=cause):
        read_catalogue(write("a.csv", content))


def test_yelps_folder(tmp_path):
    pair = {"user_id": "u", "business_id": "007", "text": "Good"}
    records = {
        "review": pair | {"stars": 4},
        "tip": pair,
        "user": {"user_id": "u", "name": "Jo"},
        "checkin": {"business_id": "007", "date": "2016-05-28"},
        "business": {"business_id": "007", "name": "Kettle"},
    }
    url = {name: f"{tmp_path}/yelp_academic_dataset_{name}.json" for name in records}
    for name, record in records.items():
        (tmp_path / url[name]).write_text(json.dumps(record))
    assert [file.url for file in review_files(list_files(str(tmp_path)), SourceSettings())] == [url["review"]]
    assert find_catalogue(str(tmp_path)) == url["business"]
    assert find_catalogue(url["review"]) is None


def test_amazons_folder_of_several_categories(tmp_path):
    for name in "AB":
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"user_id": "u", "parent_asin": name}))
        item = json.dumps({"parent_asin": name, "title": name})
        (tmp_path / f"meta_{name}.jsonl.gz").write_bytes(gzip.compress(item.encode()))
    table = read_catalogue(find_catalogue(str(tmp_path)))
    assert table.to_pydict() == {"item_id": ["A", "B"], "title": ["A", "B"]}


def test_reviews_named_like_a_catalogue_are_reviews(tmp_path):
    for name in ("books.csv", "movies.csv"):
        (tmp_path / name).write_text("Who,SKU\nu,i\n")
    settings = SourceSettings(columns=ColumnSettings("Who", "SKU"))
    assert len(review_files(list_files(str(tmp_path)), settings)) == 2
    assert find_catalogue(str(tmp_path), settings) is None


def test_the_users_of_a_products_videos_are_no_reviewers(tmp_path):
    (tmp_path / "A.jsonl").write_text(json.dumps({"user_id": "u", "parent_asin": "a"}))
    item = {"parent_asin": "a", "images": [], "videos": [{"title": "Unboxing", "user_id": "shop"}]}
    (tmp_path / "meta_A.jsonl").write_text(json.dumps(item))
    assert find_catalogue(str(tmp_path)) == f"{tmp_path}/meta_A.jsonl"
