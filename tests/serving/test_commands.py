"""recommend, explain, estimate and evaluate on the command line, and what they write."""

import csv
import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transnets
from tests.toy import few_reviews, write_reviews
from transnets.cli import main
from transnets.serving.output import as_columns, write_tables

ITEM = few_reviews()[0]["item_id"]


@pytest.fixture
def ask(trusting, capsys, tmp_path, monkeypatch):
    """Runs a command on the run, in an empty folder, and returns what it prints."""
    monkeypatch.chdir(tmp_path)

    def ask(command, *arguments):
        capsys.readouterr()
        assert main([command, str(trusting), *map(str, arguments)]) == 0
        return capsys.readouterr()

    return ask


def test_each_command_writes_what_its_python_call_returns(ask, model, tmp_path, monkeypatch):
    monkeypatch.setattr("transnets.serving.queries.ANSWER_ROWS", 6)
    reviews = pa.Table.from_pylist(few_reviews(40))
    file = write_reviews(tmp_path / "reviews.jsonl", few_reviews(40))
    users, items = reviews["user_id"].unique(), reviews["item_id"].unique()
    calls = {
        ("predict", file): model.predict(reviews),
        ("predict", "--user", "007", "--item", ITEM, "--item=-1e3"): model.predict("007", [ITEM, "-1e3"]),
        ("recommend", "--users", file, "-k", 2): model.recommend(users, 2),
        ("recommend", "--user", "diner-9", "--candidates", file): model.recommend("diner-9", 10, items),
        ("recommend", "--user", "a", "--user", "b", "--item", "c"): model.recommend(["a", "b"], 10, ["c"]),
        ("explain", file, "--k", 2): model.explain(reviews, k=2),
        ("estimate", file): reviews.drop("rating").add_column(2, "estimate", [model.estimate(reviews)]),
    }
    for arguments, expected in calls.items():
        assert f"Wrote {len(expected)} " in ask(*arguments, "--output", "out.parquet", "--overwrite").out
        pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected.to_pandas(), atol=1e-3)
        assert len(ask(*arguments).out.splitlines()) > len(expected) > 0


def test_table_3_sets_test_reviews_beside_training_reviews(ask, trusting):
    model = transnets.load(trusting, view="train")
    real = model.test_reviews(5)
    ask("explain", "--test", 5, "-k", 1, "--output", "out.parquet")
    table = pq.read_table("out.parquet")
    assert table["text"].to_pylist() == model.explain(real, k=1)["text"].to_pylist()
    assert table["real_text"].to_pylist() == real["text"].to_pylist()
    assert ask("explain", "--test", 5).out.count("really rated") == 5


def test_new_reviews_are_taken_and_counted(ask, tmp_path):
    rows = "".join(f"fan-{number},cafe,{'5' * (number % 2)},A superb meal.\n" for number in range(8))
    (tmp_path / "new.csv").write_text(f"user_id,item_id,rating,text\n{rows},cafe,1,Who am I?\n")
    pair = "--user", "diner-1", "--item", "cafe"
    *_, before, cold = ask("predict", *pair).out.split()
    out, err = ask("predict", *pair, "--reviews", "new.csv")
    assert (cold, out.split()[-1]) == ("true", "false")
    assert float(out.split()[-2]) > float(before)
    assert (
        err == "New reviews: 8 taken, 4 of them unrated; of 9 new reviews, 1 were dropped: 1 for empty id\n"
    )
    assert "nothing to show" in ask("explain", *pair).out
    assert ask("explain", *pair, "--reviews", "new.csv", "-k", 9).out.count("gave no rating: A superb") == 4


def test_reviews_stay_text_in_a_terminal_and_in_a_spreadsheet(ask, tmp_path):
    texts = {
        "=cmd|x!A1": '=HYPERLINK("x") meal',
        "-x7_Q": "\x1b[2Jgone\nfor good\u202e",
        "@SUM(1)": "- a list",
    }
    reviews = [{"user_id": user, "item_id": "cafe", "text": text} for user, text in texts.items()]
    arguments = "--user", "+1", "--item", "cafe", "--reviews", write_reviews(tmp_path / "new.jsonl", reviews)
    lines = ask("explain", *arguments).out.splitlines()
    assert len(lines) == 4
    assert all(map(str.isprintable, lines))
    ask("explain", *arguments, "--output", "out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        assert {(row["user_id"], row["author"], row["text"]) for row in csv.DictReader(file)} == {
            ("+1", "'=cmd|x!A1", '\'=HYPERLINK("x") meal'),
            ("+1", "-x7_Q", texts["-x7_Q"]),
            ("+1", "'@SUM(1)", "'- a list"),
        }
    ask("explain", *arguments, "--output", "out.parquet")
    assert dict(pd.read_parquet("out.parquet")[["author", "text"]].values) == texts


@given(st.lists(st.text(), max_size=5))
def test_any_text_takes_one_printable_line(texts):
    lines = list(as_columns([pa.table({"text": pa.array(texts, pa.large_string())})]))
    assert len(lines) == 1 + len(texts)
    assert all(map(str.isprintable, lines))


def test_a_fault_part_way_leaves_the_earlier_file(anywhere):
    def tables():
        yield pa.table({"n": [2]})
        raise KeyboardInterrupt

    write_tables([pa.table({"n": [1]})], url := f"{anywhere}/out.csv")
    with pytest.raises(KeyboardInterrupt):
        write_tables(tables(), url)
    assert transnets.storage.read_bytes(url) == b"n\n1\n"


def test_evaluate_gives_figures_for_people_and_for_programs(ask):
    figures = json.loads(ask("evaluate", "--count", 50, "--json").out)
    assert figures["ranking"]["rows"] == figures["explanations"]["rows"] == 50
    assert (
        f"{figures['explanations']['measures']['cosine']['random']['mean']:.4f}"
        in ask("evaluate", "--count", 50).out
    )


def test_a_narrow_locale_and_a_closed_pipe_cause_no_traceback(trusting, tmp_path):
    (tmp_path / "pairs.csv").write_text("user_id,item_id\n" + "Zoë,東京\n" * 50_000, encoding="utf-8")
    command = 'PYTHONIOENCODING=ascii "$0" -m transnets predict "$1" "$2" | head -n 2'
    result = subprocess.run(
        ["sh", "-c", command, sys.executable, trusting, tmp_path / "pairs.csv"], capture_output=True
    )
    assert (result.stdout.split()[4], result.stderr) == (rb"Zo\xeb", b"")
