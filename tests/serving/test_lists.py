"""Lists by the ranker: for users and visitors, like an item, and for a wish."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import transnets
from tests.toy import KINDS, build_corpus, corpus_of, shop_reviews, train_here, write_reviews
from transnets.cli import main
from transnets.config import DataSettings
from transnets.errors import UserError
from transnets.evaluation.quality import evaluate
from transnets.evaluation.report import describe, describe_quality

ROWS = pd.DataFrame(shop_reviews())
HAD = ROWS.groupby("user_id")["item_id"].agg(set)
PAIR = ["user_id", "item_id"]
QUICK = {"ranker.name": "default", "train.max_steps": 5}


@pytest.fixture(scope="module")
def model(shop):
    return transnets.load(shop)


def ids(table):
    return table["item_id"].to_pylist()


def all_of(kind, table):
    return len(table) > 0 and all(item.startswith(kind) for item in ids(table))


def test_lists_are_personal_and_hold_nothing_that_the_user_has_had(model):
    top = model.recommend(pd.Series([f"u{n}" for n in range(40)]), k=5)
    assert list(top) == ["user_id", "rank", "item_id", "title", "prediction", "score", "cold"]
    for user, rows in top.groupby("user_id"):
        assert rows["item_id"].str.startswith(KINDS[int(user[1:]) % 4]).all()
        assert HAD[user].isdisjoint(rows["item_id"])
        assert rows["score"].is_monotonic_decreasing
    np.testing.assert_allclose(top["prediction"], model.predict(top)["prediction"], atol=1e-5)
    assert HAD["u1"] <= set(ids(model.recommend("u1", k=84, repeats=True)))
    assert len(model.recommend("nobody")) == 10


def test_by_rating_is_in_the_order_of_the_prediction_less_a_margin(model):
    top = model.recommend("u1", k=99, by="rating", why=True).to_pandas().query("prediction < 5")
    counts = ROWS.groupby("item_id")["rating"].count()[top["item_id"]].to_numpy()
    margins = model.predictor.deviation / np.sqrt(counts + 1)
    np.testing.assert_allclose(top["score"], top["prediction"] - margins, atol=1e-4)
    assert (len(top) > 50, top["score"].is_monotonic_decreasing, set(top["because"])) == (True, True, {""})


def test_an_unknown_candidate_comes_last_by_choice_and_is_an_average_item_by_rating(model):
    candidates = ["unknown", "pizza0", "pizza2"]
    last = model.recommend("u1", candidates=candidates).to_pylist()[-1]
    assert (last["item_id"], last["score"]) == ("unknown", None)
    top = model.recommend("u1", candidates=candidates, by="rating").to_pandas().set_index("item_id")
    assert top["score"]["unknown"] == pytest.approx(top["prediction"]["unknown"] - model.predictor.deviation)


@pytest.mark.parametrize("by", ["choice", "rating"])
def test_candidates_exclusions_and_filters_narrow_a_list(model, by):
    def top(**options):
        return set(ids(model.recommend("u0", k=99, by=by, **options)))

    had = min(HAD["u0"])
    assert top(candidates=["cake1", "cake2", "unknown", had], exclude=["cake2"]) == {"cake1", "unknown"}
    assert top(where={"tags": ["CAKE", "salad"], "price": {"min": 1, "max": 2.5}}) == {
        "cake1",
        "cake2",
        "salad1",
        "salad2",
    }
    assert top(where={"tags": "cak"}) == top(where={"tags": []}) == set()
    with pytest.raises(UserError, match="no column 'brand', only item_id, title"):
        top(where={"brand": "Acme"})


@pytest.mark.parametrize(
    ("price", "value"),
    [
        ("$.99", 0.99),
        ("1.299,00 €", 1299),
        ("1 299,5", 1299.5),
        ("$1,299", 1299),
        ("12,50", 12.5),
        ("3.785 l", 3.785),
    ],
)
def test_a_price_is_read_as_it_is_written(model, price, value):
    priced = model.with_catalogue(pd.DataFrame({"item_id": ["cake1", "cake2"], "cost": [price, "ask"]}))
    where = {"cost": {"min": np.float64(value), "max": value}}
    assert ids(priced.recommend("u0", where=where)) == ["cake1"]
    assert ids(priced.recommend("u0", where={"cost": {"min": np.int64(value + 1)}})) == []


@pytest.mark.parametrize(
    ("wanted", "cells", "others"),
    [
        (299, ["299", "$299.00", "5, 299"], ["1,299", "2990"]),
        (5, ["5", "S,5", "4,5,6", "4; 5,0"], ["12,5", "5,5", "05", "-", "5 kg"]),
        ("20", ["20.00", "20,00 €"], ["200", "20.01"]),
        (1299.0, ["1,299", "1.299,00", "1 299"], ["1", "299"]),
        ("12,5", ["12,5", "12.50"], ["12", "5"]),
        ("a, b", ["A, b", "a, b, c"], ["a"]),
        ("3DS", ["PS4,3DS", "Xbox 360,3DS"], ["3"]),
        ("S", ["10,S,12"], ["10,XS"]),
        ("", [""], ["a"]),
    ],
)
def test_a_filters_value_matches_whole_parts_and_equal_numbers(model, wanted, cells, others):
    items = [f"cake{n}" for n in range(len(cells + others))]
    sized = model.with_catalogue(pd.DataFrame({"item_id": items, "size": cells + others}))
    sized = sized.with_reviews(pd.DataFrame({"user_id": ["a"], "item_id": ["unlisted"]}))
    top = sized.recommend("u0", 99, [*items, "unlisted"], where={"size": wanted})
    assert set(ids(top)) == set(items[: len(cells)])


def test_a_later_catalogue_changes_only_the_columns_that_it_has(model, shop, tmp_path, capsys):
    (tmp_path / "stock.csv").write_text("SKU nr;stock\ncake1;sí\n", "cp1252")
    settings = {"data.encoding": "cp1252", "data.columns.item": "SKU nr"}
    stocked = model.with_catalogue(tmp_path / "stock.csv", settings)
    noted = stocked.with_catalogue(pd.DataFrame({"item_id": ["cake1"], "note": ["superb pizza"]}))
    assert ids(noted.similar("cake1")) == ids(model.similar("cake1"))
    priced = stocked.with_catalogue(pd.DataFrame({"item_id": ["cake1"], "price": [99]}))
    top = priced.recommend("u0", where={"stock": "sí", "price": 99, "tags": "cake"})
    assert top["title"].to_pylist() == ["House cake 1"]
    flags = [f"--{name}={value}" for name, value in settings.items()] + ["--where", "stock=sí"]
    assert main(["recommend", str(shop), "--user=u0", f"--catalogue={tmp_path}/stock.csv", *flags]) == 0
    assert "House cake 1" in capsys.readouterr().out


def test_a_catalogue_with_no_rows_changes_nothing(model, tmp_path):
    (empty := pd.DataFrame({"item_id": [], "title": []})).to_csv(tmp_path / "empty.csv", index=False)
    for given in (empty, tmp_path / "empty.csv"):
        assert model.with_catalogue(given).recommend("u1") == model.recommend("u1")


def test_sending_the_corpus_again_changes_no_list(model):
    with pytest.warns(UserWarning, match="dropped"):
        again = model.with_reviews(ROWS)
    for by in ("choice", "rating"):
        assert again.recommend(HAD.index[:40], by=by) == model.recommend(HAD.index[:40], by=by)


def test_a_new_row_stands_at_its_date_and_an_undated_one_is_the_latest(model):
    own = ROWS[ROWS["user_id"] == "u1"].to_dict("records")
    had = [row["item_id"] for row in own]
    rows = [own[1] | {"text": "Edited."}, {"user_id": "u1", "item_id": had[2]}]
    rows += [{"user_id": "u1", "item_id": "pizza1", "date": "2019-01-01"}]
    grown = model.with_reviews(pd.DataFrame(rows))
    latest = grown.lists.histories(pa.array(["u1"]), None).item[0, :8]
    assert grown.items.ids.names.take(latest[::-1]).to_pylist() == ["pizza1", *had[:2], *had[3:], had[2]]


def test_a_visitor_gets_a_list_from_the_items_just_seen(model):
    top = model.recommend(history=["unknown", "pizza1", "pizza2"], k=5)
    assert all_of("pizza", top)
    assert {"pizza1", "pizza2"}.isdisjoint(ids(top))
    table = pd.DataFrame({"item_id": [5, "pizza2"], "rating": [None, 5], "text": ["", "superb pizza"]})
    assert model.recommend(history=table, k=5)["item_id"].str.startswith("pizza").all()
    first = ids(model.recommend("u1"))[0]
    assert first not in ids(model.recommend("u1", history=[first]))
    assert first == ids(model.recommend("u1"))[0]


@pytest.mark.parametrize("user", ["nobody", "u1"])
def test_a_historys_ratings_move_predictions_as_new_reviews_do(model, user):
    history, items = pd.DataFrame({"item_id": sorted(HAD["u1"]), "rating": 2}), ["pizza1", "pizza2"]
    before, after = (model.predict(user, items, history=h)["prediction"].to_numpy() for h in (None, history))
    grown = model.with_reviews(history.assign(user_id=user)).predict(user, items)["prediction"].to_numpy()
    assert (after < before - 0.01).all()
    np.testing.assert_allclose(after - before, grown - before, rtol=0.3)
    for by in ("choice", "rating"):
        top = model.recommend(user, candidates=items, history=history, by=by).sort_values("item_id")
        np.testing.assert_allclose(top["prediction"], after, atol=1e-5)
        assert not top["cold"].any()
    assert model.predict(user, items, history=history[["item_id"]]) == model.predict(user, items)


def test_similar_items_and_wishes_find_their_kind(model):
    alike = model.similar("salad3", k=5)
    assert all_of("salad", alike)
    assert "salad3" not in ids(alike)
    assert all_of("curry", model.search("a good curry", k=5))
    assert ids(model.search("curry", where={"price": {"max": 1}}, k=1)) == ["curry0"]
    assert len(model.similar("unknown")) == len(model.search("zzz")) == 0


def test_an_item_known_only_by_the_catalogue_is_recommended_even_if_it_comes_later(model):
    assert "cake20" in ids(model.recommend("u1", k=20))
    new = pd.DataFrame({"item_id": ["late"], "name": ["House cake late"], "tags": ["cake, food"]})
    for grown in (model.with_catalogue(new), pickle.loads(pickle.dumps(model.with_catalogue(new)))):
        top = grown.recommend("u1", k=20).to_pandas().set_index("item_id")
        assert (top["title"]["late"], top["cold"]["late"]) == ("House cake late", True)
    assert "late" not in ids(model.recommend("u1", k=99))


def test_new_rows_make_a_new_user_and_a_new_item_at_once(model):
    rows = [("new", "salad20", None, ""), ("new", "salad1", 5, "superb salad")]
    rows += [(f"u{n}", "special", 5, f"superb salad , visit {n}") for n in (2, 6, 10)]
    grown = model.with_reviews(pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "text"]))
    top = ids(grown.recommend("new", k=22))
    assert top[0].startswith(("salad", "special"))
    salad_lovers, cake_lovers = (ids(grown.recommend(user, k=99)).index("special") for user in ("u14", "u1"))
    assert salad_lovers < min(20, cake_lovers)
    assert {"salad20", "salad1"}.isdisjoint(top)
    assert grown.predict("new", ["salad20", "cake20", "special"])["cold"].to_pylist() == [False, True, False]


def test_a_recommendation_names_the_users_own_items_and_reviews(model):
    top = model.recommend("u2", k=3, why=True)
    own = ROWS[ROWS["user_id"] == "u2"].set_index("item_id")["text"]
    reasons = model.reasons("u2", top["item_id"], k=7).to_pandas()
    assert len(reasons) >= 3
    assert reasons["text"].to_list() == own[reasons["because_item_id"]].to_list()
    for row in top.to_pylist():
        assert row["because"].startswith(
            reasons[reasons["item_id"] == row["item_id"]]["because_title"].iloc[0]
        )
        assert row["review"] in set(ROWS[ROWS["item_id"] == row["item_id"]]["text"])
    given = pd.DataFrame({"item_id": ["cake1"], "text": ["superb cake"]})
    assert model.reasons(None, "cake2", history=given)["text"].to_pylist() == ["superb cake"]
    assert model.recommend(history=["cake1"], candidates=["pizza1"], why=True)["because"].to_pylist() == [""]


def test_the_train_view_does_not_know_held_out_rows(shop):
    model = transnets.load(shop, view="train")
    held_out = model.test_reviews().to_pylist()[0]
    assert held_out["item_id"] in ids(model.recommend(held_out["user_id"], k=99))


def test_the_report_and_evaluate_agree_and_beat_popularity(shop):
    report = json.loads((shop / "report.json").read_text())
    test = report["next_item"]["test"]
    assert test["rows"] == 300
    assert test["recall@5"] < test["recall@10"]
    assert test["baselines"]["popularity"]["paired"]["ndcg@10"]["interval"][0] > 0
    assert evaluate(str(shop), None)["next_item"] == test
    assert f"{test['ndcg@10']:.4f}" in describe(report)


def test_liked_rows_are_judged_by_the_rankers_lists_and_again_by_rating(tmp_path):
    corpus = corpus_of(tmp_path, ROWS[:700].to_dict("records"))
    report = train_here(tmp_path / "run", corpus, QUICK)
    model, quality = transnets.load(tmp_path / "run", view="train"), evaluate(str(tmp_path / "run"), None)
    liked = model.test_reviews().to_pandas().query("rating >= 4.25")
    assert quality["next_item"]["liked"] == report["next_item"]["test"]["liked"]
    assert quality["next_item"]["liked"]["rows"] == quality["ranking"]["rows"] == len(liked) > 2
    hits = liked.merge(model.recommend(liked["user_id"].drop_duplicates(), by="rating"), on=PAIR)
    for figures in (quality, report):
        assert figures["ranking"]["measures"]["hit_rate"]["model"]["mean"] == len(hits) / len(liked)
    assert "Ranking --by rating" in describe_quality(quality)


def test_a_baselines_run_says_that_it_goes_by_rating(corpus, tmp_path, capsys):
    train_here(tmp_path, corpus, {"ranker.name": "ease", "model.name": "bias"})
    with pytest.warns(UserWarning, match="ease is a baseline"):
        transnets.load(tmp_path).recommend("diner-1")
    for command in (["recommend", "--user=diner-1"], ["evaluate"]):
        assert main([*command, str(tmp_path)]) == 0
        assert "its lists go by rating" in "".join(capsys.readouterr())


def test_the_commands_give_what_the_calls_give(shop, model, tmp_path):
    asked = {
        "recommend --history cake1 --history cake2 --where price<=9 --exclude cake3 --why": model.recommend(
            history=["cake1", "cake2"], where={"price": {"max": 9}}, exclude="cake3", why=True
        ),
        "recommend --user u1 --by rating --repeats -k 3": model.recommend("u1", 3, by="rating", repeats=True),
        "similar --item cake1 --where tags=pizza --where tags=cake": model.similar(
            "cake1", where={"tags": ["cake", "pizza"]}
        ),
        "search --text salad --text pizza": model.search(["salad", "pizza"]),
    }
    for line, expected in asked.items():
        command, *flags = line.split()
        assert main([command, str(shop), *flags, "--output", str(tmp_path / "a.parquet"), "--overwrite"]) == 0
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), expected.to_pandas())


def test_purchases_alone_train_a_ranker_and_no_ratings(tmp_path):
    corpus = corpus_of(tmp_path, ROWS[["user_id", "item_id"]].to_dict("records"))
    report = train_here(tmp_path / "run", corpus, QUICK)
    assert (report["test"], report["next_item"]["test"]["rows"]) == (None, corpus.manifest.splits["test"])
    assert "no ratings" in describe(report)
    model = transnets.load(tmp_path / "run").with_reviews(
        pd.DataFrame({"user_id": ["a"], "item_id": ["cake1"]})
    )
    assert model.recommend("a", why=True).column_names[:4] == ["user_id", "rank", "item_id", "score"]
    with pytest.raises(UserError, match="cannot predict ratings"):
        model.predict("u1", "cake1")
    for call in (lambda: model.explain("u1", "cake1"), lambda: model.estimate("Fine.")):
        with pytest.raises(UserError, match="too few ratings"):
            call()
    with pytest.raises(UserError, match="needs rows with a rating and a text"):
        train_here(tmp_path / "paper", corpus, {"recipe": "paper"})


def test_ratings_with_no_text_and_a_validation_file_with_no_test_file(tmp_path):
    rows = ROWS.drop(columns="text").dropna().to_dict("records")
    source, validation = (
        write_reviews(tmp_path / f"{n}.jsonl", part) for n, part in enumerate((rows[::2], rows[1::2]))
    )
    corpus = build_corpus(DataSettings(source=source, validation=validation), str(tmp_path / "corpus"))
    report = train_here(tmp_path / "run", corpus, QUICK)
    assert report["test"] is report["next_item"]["test"] is None
    assert report["validation"]["mse"] < report["validation"]["baselines"]["mean"]["mse"]
    assert "validation rows" in describe(report)
    assert len(transnets.load(tmp_path / "run").recommend("u1", why=True)) == 10


def test_a_run_with_no_ranker_says_so(trusting):
    with pytest.raises(UserError, match="has no ranker"):
        transnets.load(trusting).similar("restaurant-1")


def test_a_user_who_comes_back_is_shown_what_is_popular_now(tmp_path):
    """Tastes are all alike, and each month has its own ten items."""
    dice = np.random.default_rng(0)
    rows = [
        {"user_id": f"u{month}-{user}", "item_id": f"m{month}-{item}", "date": f"2020-0{month}-{1 + day:02}"}
        for month in (1, 2, 3)
        for user in range(200)
        for day, item in enumerate(dice.permutation(10)[:4])
    ]
    train_here(tmp_path / "run", corpus_of(tmp_path, rows), QUICK)
    ranker = transnets.load(tmp_path / "run").predictor.ranker
    leads = []
    for each in ranker, replace(ranker, today=False):
        scores = each.scores(ranker.timeline.of_users([0]))[0]  # a user of the first month
        names = transnets.load(tmp_path / "run").items.ids.names.to_pylist()
        months = pd.Series(scores).groupby([name[:2] for name in names]).mean()
        leads.append(months["m3"] - months["m1"])
    assert leads[0] > leads[1] + 0.1


def test_known_reviews_sent_again_without_their_dates_change_nothing(model):
    known = ROWS.dropna(subset="rating").drop(columns="date")[:50]
    with pytest.warns(UserWarning, match="50 for repeat"):
        assert not len(model.with_reviews(known).added)
