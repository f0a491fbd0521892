"""Which rows are usable, and what their values become."""

import json
import os
import subprocess
import sys

import pytest

from transnets.errors import UserError
from transnets.reading.values import LONGEST_ID

HEADER = "user_id,item_id,rating,text\n"


def amazon(*changes):
    review = {"reviewerID": "u", "asin": "i", "overall": 5.0, "reviewText": "Fine", "unixReviewTime": 9}
    rows = (
        {key: value for key, value in (review | change).items() if value is not ...} for change in changes
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"overall": 0}, "rating off the scale"),
        ({"overall": 5.5}, "rating off the scale"),
        ({"overall": "ask me"}, "no rating"),
        ({"reviewerID": " "}, "empty id"),
        ({"asin": ..., "reviewText": ""}, "empty id"),
        ({"asin": "x" * (LONGEST_ID + 1)}, "id too long"),
        ({"reviewerID": "unknown"}, "anonymous author"),
    ],
)
def test_an_unusable_row_is_counted_and_the_rest_loads(change, reason, write, read):
    result = read(write("a.json", amazon(change, {}, {})))
    assert (result.rows, result.dropped) == (3, {reason: 1})


def test_negative_times_load(write, read):
    assert read(write("a.json", amazon({"unixReviewTime": -86400})))["time"] == [-86400]


def test_unused_fields_may_change_type(write, read):
    changes = [{"style": style} for style in (1, "a", [1, {"b": None}], {"c": []}, None)]
    assert read(write("a.json", amazon(*changes))).table.num_rows == 5


def test_half_an_emoji_does_not_cost_the_review(write, read):
    assert read(write("a.json", amazon({"reviewText": "Nice \ud83d"})))["text"] == ["Nice \ufffd"]


def test_ids_stay_as_typed(write, read):
    ids = ["007", "7", "NA", "1e3", "null", "7.0", "-Ab_", "unknown"]
    assert read(write("a.csv", HEADER + "".join(f"{id},{id},3,x\n" for id in ids)))["item_id"] == ids


@pytest.mark.parametrize("ids", [["7", "8"], ["7", "1e3", "7.0", "1" * 30, '"007"']])
def test_json_numbers_as_ids_stay_as_typed(ids, write, read):
    lines = "".join(f'{{"user_id":{id},"item_id":"i","rating":3,"text":"x"}}\n' for id in ids)
    assert read(write("a.jsonl", lines))["user_id"] == [id.strip('"') for id in ids]


def test_other_layouts_take_any_scale_unless_a_flag_gives_one(write, read):
    path = write("a.csv", HEADER + "".join(f"u,i,{rating},x\n" for rating in (0, 0.5, 10, -1, "1e300")))
    assert read(path)["rating"] == [0, 0.5, 10, -1]
    result = read(path, scale=[0.5, 10])
    assert (result["rating"], result.scale) == ([0.5, 10], (0.5, 10))


@pytest.mark.parametrize(
    ("cells", "ratings"),
    [
        (
            ["4/5", "4 stars", "1 Star", "4,5 out of 5 stars", "Rated 3 of 5", "★★☆☆☆", "２．０"],
            [4, 4, 1, 4.5, 3, 2, 2],
        ),
        (["Recommended", "Not Recommended", "TRUE", "no", "1", "0"], [1, 0, 1, 0, 1, 0]),
    ],
)
def test_spellings_of_ratings(cells, ratings, write, read):
    assert read(write("a.csv", HEADER + "".join(f'u,i,"{cell}",x\n' for cell in cells)))["rating"] == ratings


def test_a_rating_that_cannot_be_read_is_shown_and_a_thumb_is_no_star(write, read, capsys):
    result = read(write("a.csv", HEADER + "u,i,5,x\nu,i,yes,x\nu,i,4/5/2020,x\n"))
    assert result.dropped == {"no rating": 2}
    assert "ratings that cannot be read, such as 'yes'" in capsys.readouterr().err


@pytest.mark.parametrize(("other", "flags"), [("4/5", {}), ("4", {"scale": [1, 5]})])
def test_ratings_on_two_scales(other, flags, write, read):
    with pytest.raises(UserError, match=r"two scales.*'4/10'"):
        read(write("a.csv", f"{HEADER}u,i,{other},x\nu,i,4/10,x\n"), **flags)


def test_a_zero_is_unrated_only_in_goodreads(write, read):
    content = "user_id,book_id,rating,date_added\nu,i,0,\nu,j,1,\n"
    assert read(write("a.csv", content))["rating"] == [None, 1]
    assert read(write("a.csv", content.replace("date_added", "date")))["rating"] == [0, 1]


def test_a_placeholder_is_kept_until_a_flag_names_it(write, read):
    path = write("a.csv", HEADER + "guest,i,3,x\nunknown,i,3,x\n")
    assert read(path).dropped == {}
    assert read(path, anonymous=["guest"]).dropped == {"anonymous author": 1}


def test_a_row_needs_neither_a_text_nor_a_rating(write, read):
    textless = [{"reviewText": text} for text in (..., None, " \n\u00a0")]
    unrated = [{"overall": rating} for rating in (..., "n/a", float("nan"))]
    result = read(write("a.json", amazon(*textless, *unrated)))
    assert (result["text"], result["rating"]) == ([""] * 3 + ["Fine"] * 3, [5] * 3 + [None] * 3)


def test_new_reviews_need_no_rating(write, read):
    assert read(write("a.csv", "user_id,item_id,text\nu,i,x\n"))["rating"] == [None]
    assert read(write("a.csv", HEADER + "u,i,,x\nu,j,2,y\n"))["rating"] == [None, 2]


@pytest.mark.parametrize(
    "flags", [{"scale": [5, 1]}, {"scale": [5]}, {"encoding": "klingon"}, {"separator": "comma"}], ids=str
)
def test_a_wrong_flag_is_named(flags, write, read):
    with pytest.raises(UserError, match=f"--data.{next(iter(flags))}"):
        read(write("a.csv", HEADER + "u,i,3,x\n"), **flags)


def test_the_locale_does_not_matter_and_nothing_heavy_is_imported(write):
    program = """
import sys
import transnets.reading.settings
assert "pyarrow" not in sys.modules
from transnets.reading import reviews, settings, sources
[batch] = reviews.read_reviews(sources.list_files(sys.argv[1])[0], settings.SourceSettings())
assert not {"ray", "torch", "transnets.config"} & set(sys.modules)
print(ascii(batch.table["text"][0].as_py()), batch.table["time"][0])
"""
    path = write("a.csv", "user_id,item_id,rating,text,date\nu,i,3,très 好,1970-01-02\n")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Asia/Tokyo"}
    output = subprocess.check_output(
        [sys.executable, "-c", program, path], env=os.environ | locale, text=True
    )
    assert output == "'tr\\xe8s \\u597d' 86400\n"


def test_ids_that_a_spreadsheet_has_rounded_are_not_one_item(write, read):
    result = read(write("a.csv", HEADER + 'u,9.78031E+12,3,x\n"1,2E+15",i,3,x\nu,9E12,3,x\n'))
    assert (result["item_id"], result.dropped) == (["9E12"], {"rounded id": 2})


def test_the_header_of_a_second_file_is_no_review(write, read):
    result = read(write("a.csv", "user_id,item_id\nu,i\n" * 2))
    assert (result["user_id"], result.dropped) == (["u", "u"], {})
