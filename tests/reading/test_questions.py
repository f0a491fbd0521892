from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

from transnets.errors import UserError
from transnets.reading.layouts import PAIR
from transnets.reading.questions import frame_questions, read_questions
from transnets.reading.settings import ColumnSettings, SourceSettings
from transnets.reading.sources import list_files

PAIRS = pa.table({"user_id": ["007", "", "007", "NA"], "item_id": ["7", "1e3", "7", ""]})
PAIRS = PAIRS.cast(pa.schema(dict.fromkeys(PAIRS.column_names, pa.large_string())))


def read_pairs(path, settings=None, needs=PAIR):
    return pa.concat_tables(read_questions(list_files(path), settings or SourceSettings(), needs))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "user_id,item_id\n007,7\n,1e3\n007,7\nNA,\n"),
        ("a.csv", "\ufeffItem ID;Note;User ID\r\n7;a;007\r\n1e3;b;\r\n\r\n7;;007\r\n;;NA"),
        (
            "a.jsonl",
            '{"reviewerID":"007","asin":7}\n{"asin":1e3}\n{"reviewerID":"007","asin":"7"}\n{"reviewerID":"NA"}',
        ),
    ],
)
def test_every_pair_is_kept_in_order_and_as_typed(name, content, write):
    assert read_pairs(write(name, content)) == PAIRS


def test_frames_and_column_flags(write):
    settings = SourceSettings(columns=ColumnSettings("who", "what", text="absent"))
    assert read_pairs(write("a.csv", "what,who\n7,007\n"), settings) == PAIRS[:1]
    assert (
        frame_questions(PAIRS.rename_columns(["User ID", "item id"]).to_pandas(), SourceSettings(), PAIR)
        == PAIRS
    )


def test_ids_in_a_frame_become_their_usual_text_or_are_refused():
    frame = pd.DataFrame({"user_id": [UUID(int=5), None], "item_id": [7.0, None]})
    expected = {"user_id": [str(UUID(int=5)), ""], "item_id": ["7", ""]}
    assert frame_questions(frame, SourceSettings(), PAIR).to_pydict() == expected
    with pytest.raises(UserError, match="item ids are floats too large"):
        frame_questions(frame.assign(item_id=[1234567890123456789, None]), SourceSettings(), PAIR)


def test_a_header_alone_is_no_pairs(write):
    assert read_pairs(write("a.csv", "user_id,item_id\n")) == PAIRS[:0]


def test_a_first_pair_is_never_taken_for_a_header(write):
    with pytest.raises(UserError, match=r"'u1', 'i1'.*--data.columns.user, --data.columns.item$"):
        read_pairs(write("a.csv", "u1,i1\nu2,i2\n"))


def test_a_broken_line_is_never_skipped(write):
    with pytest.raises(UserError, match=r"a.csv, line 3 has 1 cells, not 2$"):
        read_pairs(write("a.csv", "user_id,item_id\nu,i\nu\nu,j\n"), SourceSettings(skip_bad_lines=True))


@pytest.mark.parametrize(
    "content",
    [
        'item_id\n007\n\n"a,b"\nx y\n',
        '\ufeffMy list\r\nItem ID\r\n007\r\n"a,b"\r\nx y',
        "n;asin\n1;007\n2;a,b\n3;x y",
    ],
)
def test_a_list_of_ids_may_have_one_column(write, content):
    assert read_pairs(write("a.csv", content), needs=["item"]).to_pydict() == {
        "item_id": ["007", "a,b", "x y"]
    }


def test_a_list_without_a_header_is_told_what_to_add(write):
    with pytest.raises(UserError, match="head the file with item_id"):
        read_pairs(write("a.txt", "B001\nB002\n"), needs=["item"])
