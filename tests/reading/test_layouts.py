"""Known layouts need no flags; any other takes the column flags."""

import json
import re

import pandas as pd
import pytest

from transnets.errors import UserError
from transnets.reading.reviews import frame_reviews
from transnets.reading.settings import ColumnSettings, LaterSettings, SourceSettings

DAY = 1_464_393_600  # 2016-05-28
STARS = (1.0, 5.0)
LAYOUTS = {
    "amazon2014.json": (
        '{"reviewerID":"U","asin":"007","overall":4.0,"reviewText":"Good","unixReviewTime":1464393600}',
        STARS,
    ),
    "amazon2023.jsonl": (
        '{"rating":4.0,"text":"Good","asin":"X","parent_asin":"007","user_id":"U","timestamp":1464393600123}',
        STARS,
    ),
    "yelp2017.json": (
        '{"user_id":"U","business_id":"007","stars":4,"date":"2016-05-28","text":"Good"}',
        STARS,
    ),
    "yelp2022.json": (
        '{"user_id":"U","business_id":"007","stars":4.0,"text":"Good","date":"2016-05-28 00:00:00"}',
        STARS,
    ),
    "food.csv": ("Id,ProductId,UserId,Score,Time,ProfileName,Text\n1,007,U,4,1464393600,Jo,Good", STARS),
    "not-food.csv": ("user_id,product_id,score,text,time\nU,007,4,Good,1464393600", None),
    "customer.tsv": (
        "customer_id\tproduct_id\tstar_rating\treview_body\treview_date\nU\t007\t4\tGood\t2016-05-28",
        STARS,
    ),
    "plain.csv": ("user_id,item_id,rating,text,time\nU,007,4,Good,1464393600", None),
    "part-00000": ('{"user_id":"U","item_id":"007","rating":"4","text":"Good","time":1464393600}', None),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_known_layouts(name, write, read):
    content, scale = LAYOUTS[name]
    result = read(write(name, content))
    assert result.table.to_pylist() == [
        {"user_id": "U", "item_id": "007", "rating": 4, "text": "Good", "time": DAY}
    ]
    assert result.scale == scale


def test_real_samples_give_their_counts(shared, read):
    folder = shared / "data" / "formats"
    samples = json.loads((folder / "expected.json").read_text())
    del samples["_definitions"]
    for name, expected in samples.items():
        result = read(folder / name)
        result.table = result.table.filter([text != "" for text in result["text"]])
        users, items, ratings = result["user_id"], result["item_id"], result["rating"]
        assert expected | {"fields": name} == {
            "fields": name,
            "rows": result.rows,
            "usable_rows": len(users),
            "users": len(set(users)),
            "items": len(set(items)),
            "mean_rating": round(sum(ratings) / len(ratings), 6),
            "repeated_pairs": len(users) - len(set(zip(users, items, strict=True))),
        }
        assert None not in result["time"]


def test_the_authors_headerless_tsv(write, read):
    result = read(write("train.txt", 'a\tb\t3.0\t"one , two , three\nc\td\t5.0\tfour , five , six"\n'))
    assert result["user_id"] == ["a", "c"]
    assert result["text"] == ['"one , two , three', 'four , five , six"']


def test_quotes_are_plain_characters_in_amazons_tsv_however_late_they_come(write, read):
    texts = ['"Wow"', *["x" * 1000] * 1100, '"Open', 'Wide 12"']
    rows = "".join(f"{number}\ti\t5\t{text}\n" for number, text in enumerate(texts))
    assert read(write("a.tsv", "customer_id\tproduct_id\tstar_rating\treview_body\n" + rows))["text"] == texts


OWN = "My export\nWho,What,Score,Body,When\nu,i,8.5,Good,2016-05-28\n"


def test_an_unknown_layout_lists_its_columns_and_the_flags_it_needs(write, read):
    with pytest.raises(
        UserError, match=r"own.csv.*'Who', 'What', 'Score', 'Body'.*columns.user.*columns.text"
    ):
        read(write("own.csv", OWN))


def test_column_flags(write, read):
    result = read(write("own.csv", OWN), columns=ColumnSettings("who", "What", "Score", "Body", "When"))
    assert result.table.to_pylist() == [
        {"user_id": "u", "item_id": "i", "rating": 8.5, "text": "Good", "time": DAY}
    ]
    assert result.scale is None


@pytest.mark.parametrize("absent", [["rating"], ["text"], ["time"], ["rating", "text", "time"]])
def test_a_row_needs_only_a_user_and_an_item(absent, write, read):
    row = {"user_id": "u", "item_id": "i", "rating": 4, "text": "Good", "time": DAY}
    frame = pd.DataFrame([row | {"review_id": 1, "rating_count": 2}]).drop(columns=absent)
    expected = [row | {role: "" if role == "text" else None for role in absent}]
    for content in frame.to_csv(), frame.to_json(orient="records", lines=True):
        assert read(write("a", content)).table.to_pylist() == expected
    assert next(frame_reviews(frame)).table.to_pylist() == expected


@pytest.mark.parametrize("separator", ["\t", "::"])
def test_movielens_has_times_where_the_authors_have_texts(separator, write, read):
    result = read(write("u.data", separator.join(["1", "20", "4", str(DAY)])))
    assert result.table.to_pylist() == [
        {"user_id": "1", "item_id": "20", "rating": 4, "text": "", "time": DAY}
    ]


@pytest.mark.parametrize(
    ("role", "name"),
    [("rating", name) for name in ("stars", "Score", "starRating", "Rating (1-5)", "voted_up")]
    + [("text", name) for name in ("Review", "review_body", "reviewText", "Customer Comments")],
)
def test_a_rating_or_a_text_under_another_name_does_not_pass_for_none(role, name, write, read):
    path = write("a.csv", f"user_id,item_id,{name}\nu,i,4\n")
    with pytest.raises(UserError, match=f"its {role}s in '{re.escape(name)}'.*--data.columns.{role}"):
        read(path)
    assert read(path, columns=ColumnSettings(**{role: name}))[role] == ["4" if role == "text" else 4]
    assert read(path, columns=ColumnSettings(**{role: ""}))[role] == ["" if role == "text" else None]


def test_several_columns_make_up_a_text(write, read):
    frame = pd.DataFrame({"user_id": "u", "item_id": "i", "Head": ["A", None, "C"], "Body": ["a", "b", ""]})
    columns = ColumnSettings(text=["head", "body"])
    assert read(write("a.csv", frame.to_csv()), columns=columns)["text"] == ["A\na", "b", "C"]
    [batch] = frame_reviews(frame, SourceSettings(columns=columns))
    assert batch.table["text"].to_pylist() == ["A\na", "b", "C"]
    with pytest.raises(UserError, match=r"no column 'foot' \(--data.columns.text\)"):
        read(write("a.csv", frame.to_csv()), columns=ColumnSettings(text=["head", "foot"]))


def test_a_later_file_may_have_only_some_of_the_text_columns():
    later = LaterSettings(trained_on=ColumnSettings(text=["head", "body"]))
    [batch] = frame_reviews(pd.DataFrame({"user_id": ["u"], "item_id": "i", "body": "b"}), later)
    assert batch.table["text"].to_pylist() == ["b"]


def test_a_flag_changes_one_column_of_a_known_layout(write, read):
    result = read(
        write("a.jsonl", LAYOUTS["amazon2023.jsonl"][0]), columns=ColumnSettings(item="asin", time="")
    )
    assert (result["item_id"], result["time"], result.scale) == (["X"], [None], STARS)


def test_a_flag_that_names_no_column(write, read):
    with pytest.raises(UserError, match=r"no column 'stars' \(--data.columns.rating\)"):
        read(write("a.csv", LAYOUTS["plain.csv"][0]), columns=ColumnSettings(rating="stars"))


def test_a_column_that_appears_twice(write, read):
    with pytest.raises(UserError, match="more than one text column"):
        read(write("a.csv", "user_id,item_id,rating,text,text\nu,i,3,a,b\n"))


def test_a_message_does_not_pass_control_characters_to_the_terminal(write, read):
    with pytest.raises(UserError) as error:
        read(write("a.csv", 'a\x1b[2J,"b\nc",d,e\n1,2,3,4\n'))
    assert str(error.value).isprintable()


@pytest.mark.parametrize("name", ["stars", "overall", "star_rating"])
def test_the_name_of_a_rating_column_fixes_no_scale(name, write, read):
    path = write("a.csv", f"Who,What,{name}\nu,i,0\nu,j,8\n")
    result = read(path, columns=ColumnSettings("Who", "What", name))
    assert (result["rating"], result.scale) == ([0, 8], None)


@pytest.mark.parametrize("time", ["1464393600000", "1464393600.0", "2016-05-28", "2016-05-28T00:00:00Z"])
def test_a_time_in_a_file_with_no_header_is_no_text(time, write, read):
    result = read(write("a.tsv", f"a-1\tb.2\t3\t{time}\n"))
    assert (result["user_id"], result["text"], result["time"]) == (["a-1"], [""], [1464393600])


def test_a_known_layout_keeps_its_anonymous_authors_when_one_column_is_renamed(write, read):
    path = write("a.csv", "reviewerID,product,overall\nunknown,i,4\nu,j,5\n")
    assert read(path, columns=ColumnSettings(item="product"))["user_id"] == ["u"]
