import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.generate import generate
from tests.corpus.samples import built, files, kept, review, reviews, shard_rows, write
from tests.toy import few_reviews, write_reviews
from transnets.config import DataSettings
from transnets.corpus import selection, shards, spills, staging
from transnets.corpus.build import build_corpus
from transnets.corpus.reviews import UNKNOWN, Split
from transnets.corpus.selection import core_rows
from transnets.corpus.store import SPLITS
from transnets.corpus.summary import describe
from transnets.corpus.tokens import encode
from transnets.errors import UserError


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 200)


def test_shards_arrays_and_manifest_agree(tmp_path, small_shards):
    corpus = built(tmp_path, reviews(1500), vocabulary=50)
    manifest, arrays = corpus.manifest, corpus.reviews
    assert manifest.kept + sum(manifest.dropped.values()) == manifest.rows == 1500
    assert sum(manifest.splits.values()) == manifest.kept == len(arrays.texts)
    assert manifest.splits["train"] / manifest.kept == pytest.approx(0.8, abs=0.04)
    assert (manifest.users, manifest.items) == (len(set(arrays.user)), len(set(arrays.item)))
    assert manifest.mean_rating == pytest.approx(arrays.rating.mean())
    assert manifest.tokens == len(arrays.texts.tokens)
    assert all(100 <= shard["rows"] <= 200 for shard in manifest.shards["train"])
    for split, kind in zip(Split, SPLITS, strict=True):
        assert [tuple(row.values()) for row in shard_rows(corpus, kind)] == [
            (row, arrays.user[row], arrays.item[row], arrays.rating[row], arrays.texts[row].tobytes())
            for row in arrays.rows(split)
        ]
    originals = shard_rows(corpus, "texts")
    assert [row["row"] for row in originals] == list(range(manifest.kept))
    again = encode(pa.array([row["text"] for row in originals]), corpus.names("vocabulary"))
    assert np.array_equal(again.tokens, arrays.texts.tokens)
    assert np.array_equal(again.offsets, arrays.texts.offsets)
    assert np.linalg.norm(corpus.vectors, axis=1) == pytest.approx([0] + [1] * 50, abs=1e-5)


@pytest.mark.parametrize("chosen", [{}, {"split": "time", "core": 3}, {"split": "last", "core": 2}])
def test_the_corpus_is_the_same_whatever_the_files_and_tasks(tmp_path, small_shards, monkeypatch, chosen):
    rows = reviews(1200)
    rows += [row | {"item_id": "bare", "text": ""} for row in rows[:300]]
    rows += [
        row | {"item_id": f"unrated{n % 9}", "rating": None, "text": f"w{n}"}
        for n, row in enumerate(rows[:99])
    ]
    monkeypatch.setattr(selection, "DROPPED_GROUP_ROWS", 50)
    one = built(tmp_path / "one", rows, **chosen)
    random.Random(1).shuffle(rows)
    for number, name in enumerate(["a.jsonl.gz", "b.jsonl", "c.jsonl", "d.jsonl.gz"]):
        write(tmp_path / "many" / name, rows[number::4])
    monkeypatch.setattr(staging, "GROUP_BYTES", 40_000)
    monkeypatch.setattr(staging, "SPILL_BYTES", 1)
    monkeypatch.setattr(spills, "BLOCK_BYTES", 700)
    monkeypatch.setattr(spills, "RANGE_BYTES", 5000)
    monkeypatch.setattr(shards, "SUMMED_ROWS", 77)
    data = DataSettings(source=str(tmp_path / "many"), dimensions=8, **chosen)
    many = build_corpus(data, str(tmp_path / "other"))
    assert vars(many.manifest) | {"source": None} == vars(one.manifest) | {"source": None}
    ignored = {"manifest.json": None, "checksums.json": None}
    assert files(tmp_path / "other") | ignored == files(tmp_path / "one" / "corpus") | ignored


def test_the_seed_moves_the_split_but_more_rows_do_not(tmp_path):
    def splits(name, rows, seed):
        corpus = built(tmp_path / name, rows, seed=seed)
        return dict(zip(kept(corpus), corpus.reviews.split, strict=True))

    rows = [review(f"u{n % 50}", f"i{n}", f"text {n}") for n in range(400)]
    first = splits("first", rows[:200], 0)
    assert first.items() < splits("more", rows, 0).items()
    other = splits("seed", rows[:200], 1)
    assert other.keys() == first.keys()
    assert other != first


def test_unusable_rows_repeats_and_copies_are_counted_and_the_earliest_stays(tmp_path):
    rows = [
        review("a", "x", "second thoughts", day=2),
        review("a", "x", "Very good, Émile", day=1),
        review("a", "x", "Very good, Émile", day=1),
        review("a", "y", " very\u00a0GOOD ,\n émile", day=3),
        review("b", "y", "Very good, Émile", day=-20_000),
        review("b", "007", "one", day=1),
        review("b", "7", "another", day=1),
        {"user_id": "c", "item_id": "x", "rating": 3},
    ]
    corpus = built(tmp_path, rows)
    assert sorted(kept(corpus)) == [
        ("a", "x", "Very good, Émile"),
        ("b", "007", "one"),
        ("b", "7", "another"),
        ("b", "y", "Very good, Émile"),
        ("c", "x", ""),
    ]
    dropped = corpus.manifest.dropped
    assert (dropped["repeat"], dropped["copy"], sum(dropped.values())) == (2, 1, 3)
    assert corpus.reviews.time.min() < 0


def test_the_survivors_of_many_copies_are_split_like_any_rows(tmp_path):
    corpus = built(tmp_path, [review(f"u{n // 8}", f"i{n % 8}", "the same") for n in range(16_000)])
    assert [rows / 2000 for rows in corpus.manifest.splits.values()] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.03
    )
    assert np.bincount(corpus.reviews.item) / 2000 == pytest.approx([1 / 8] * 8, abs=0.03)


ROWS = st.builds(
    review,
    st.sampled_from("abc"),
    st.sampled_from("wxyz"),
    st.sampled_from(["good", "Good", "go od", "bad", "so so"]),
    st.integers(1, 2),
    st.integers(0, 1),
)


@settings(max_examples=15)
@given(st.lists(ROWS, min_size=1, max_size=25), st.randoms())
def test_no_repeat_or_copy_survives_and_order_is_irrelevant(tmp_path_factory, rows, draw):
    corpus = built(tmp_path_factory.mktemp("rows"), rows)
    stayed = kept(corpus)
    assert set(stayed) <= {(row["user_id"], row["item_id"], row["text"]) for row in rows}
    assert {user for user, _, _ in stayed} == {row["user_id"] for row in rows}
    assert len({(user, item) for user, item, _ in stayed}) == len(stayed)
    assert len({(user, text.lower().replace(" ", "")) for user, _, text in stayed}) == len(stayed)
    shuffled = built(tmp_path_factory.mktemp("rows"), draw.sample(rows, len(rows)))
    assert shuffled.manifest.digest == corpus.manifest.digest


def test_held_out_text_shapes_neither_vocabulary_nor_vectors(tmp_path):
    rows = [review(f"u{n}", f"i{n % 9}", f"common only{n} words") for n in range(300)]
    corpus = built(tmp_path / "first", rows)
    stayed = kept(corpus)
    held_out = {stayed[row][0] for row in corpus.reviews.rows(Split.VALIDATION, Split.TEST)}
    trained = {f"only{n}" for n in range(300) if f"u{n}" not in held_out}
    assert corpus.names("vocabulary").to_pylist()[1:] == ["common", "words", *sorted(trained)]
    assert {corpus.reviews.texts[row][1] for row in corpus.reviews.rows(Split.TEST)} == {UNKNOWN}

    changed = [row | {"text": "words words common"} if row["user_id"] in held_out else row for row in rows]
    assert np.array_equal(built(tmp_path / "second", changed).vectors, corpus.vectors)


def test_words_used_alike_get_like_vectors_within_the_budget(tmp_path):
    draw = random.Random(0)
    topics = [[f"{topic}{n}" for n in range(200)] for topic in ("hotel", "guitar")]
    rows = [review(f"u{n}", "i", " ".join(draw.choices(topics[n % 2], k=100))) for n in range(2000)]
    corpus = built(tmp_path, rows, vector_tokens=150_000)
    hotel = np.array([word.startswith("hotel") for word in corpus.names("vocabulary").to_pylist()[1:]])
    similarity = corpus.vectors[1:] @ corpus.vectors[1:].T
    np.fill_diagonal(similarity, -1)
    assert (hotel[similarity.argmax(axis=1)] == hotel).mean() > 0.95


@pytest.mark.parametrize(("text", "count", "tokens"), [("", 1, 0), ("<br />", 1, 0), ("fine", 1, 1)])
def test_a_corpus_too_small_to_train_on_still_prepares(tmp_path, text, count, tokens):
    corpus = built(tmp_path, [review("a", "x", text)], vector_tokens=1)
    assert (corpus.manifest.kept, len(corpus.reviews.texts), corpus.manifest.tokens) == (count, count, tokens)
    assert len(corpus.vectors) == len(corpus.names("vocabulary"))
    assert describe(corpus.manifest).startswith(f"Kept {count} of 1 rows")


def test_a_split_by_time_puts_each_split_after_the_last(tmp_path):
    corpus = built(tmp_path, [*reviews(900), review("late", "x", "no date")], split="time")
    train, validation, test = (corpus.reviews.time[corpus.reviews.rows(split)] for split in Split)
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert len(train) / corpus.manifest.kept == pytest.approx(0.8, abs=0.02)
    assert corpus.manifest.dropped["no time"] == 1


@given(st.lists(st.integers(0, 6), max_size=40))
def test_an_instant_is_split_where_its_middle_row_falls(times):
    middles = [(sum(other < time for other in times) + times.count(time) / 2) / len(times) for time in times]
    expected = [(middle >= 0.8) + (middle >= 0.9) for middle in middles]
    assert selection.split_by_time(np.array(times, np.int64)).tolist() == expected


def test_a_split_by_time_needs_times(tmp_path):
    with pytest.raises(UserError, match=r"--data\.split time needs the reviews' times"):
        built(tmp_path, [review("a", "x", "fine")], split="time")
    assert not (tmp_path / "corpus").exists()


def test_the_core_is_taken_after_repeats_and_copies_go(tmp_path):
    rows = [review(user, item, user + item) for user in "ab" for item in "xy"]
    rows += [review("c", "x", "same"), review("c", "y", "same"), review("d", "x", "1"), review("d", "z", "2")]
    corpus = built(tmp_path, rows, core=2)
    assert sorted(text for _, _, text in kept(corpus)) == ["ax", "ay", "bx", "by"]
    assert corpus.manifest.dropped == {"copy": 1, "core": 3}
    assert (corpus.manifest.users, corpus.manifest.items) == (2, 2)
    assert built(tmp_path / "none", rows, core=9).manifest.kept == 0


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5))), st.integers(1, 4))
def test_the_core_matches_peeling_one_row_at_a_time(pairs, least):
    table = np.array(sorted(pairs), np.int32).reshape(-1, 2)
    while True:
        users, items = Counter(user for user, _ in pairs), Counter(item for _, item in pairs)
        weak = [pair for pair in pairs if min(users[pair[0]], items[pair[1]]) < least]
        if not weak:
            break
        pairs = pairs - {weak[0]}
    assert set(map(tuple, table[core_rows(*table.T, least)].tolist())) == pairs


def test_the_summary_explains_a_great_loss_and_escapes_ids(tmp_path):
    rows = [review("\x1b[2Jgu\nest", f"i{n}", f"text {n % 5}") for n in range(40)] + [
        review("b", "x", "fine")
    ]
    summary = describe(built(tmp_path, rows).manifest)
    assert "Kept 6 of 41 rows" in summary
    assert "Most rows were lost, chiefly as copy" in summary
    assert r"'\x1b[2Jgu\nest' 5, 'b' 1" in summary


def test_the_summary_names_the_id_behind_many_repeats_and_counts_lost_times(tmp_path):
    rows = [f"#NAME?,x,{n},2021-01-13\n" for n in range(4)] + ["b,x,1,2021-01-13\n", "b,x,2,week 3\n"]
    (source := tmp_path / "a.csv").write_text("user_id,item_id,rating,date\n" + "".join(rows))
    summary = describe(build_corpus(DataSettings(source=str(source)), str(tmp_path / "corpus")).manifest)
    assert "3 of the repeats are by '#NAME?': if that id stands for many people" in summary
    assert "1 rows have a time that cannot be read" in summary


def test_the_generated_benchmark_file_and_its_awkward_shapes(tmp_path):
    source = str(tmp_path / "generated.json.gz")
    rows = generate(source, fraction=0.0001, big_item=500, big_user=300, long_review=1_000_000)
    corpus = build_corpus(DataSettings(source=source, vector_tokens=10_000), str(tmp_path / "corpus"))
    assert corpus.manifest.rows == rows == 782 + 800
    assert corpus.manifest.largest_users[0]["rows"] >= 299
    assert np.bincount(corpus.reviews.item).max() >= 499
    assert np.diff(corpus.reviews.texts.offsets).max() > 150_000


def test_rows_with_both_a_rating_and_a_text_come_first_and_as_they_would_alone(tmp_path):
    rows = [review(f"u{n % 50}", f"i{n}", f"text {n}") for n in range(300)]
    bare = [{"user_id": f"u{n % 7}", "item_id": f"bare{n}", "rating": n % 2 * 3 or None} for n in range(40)]
    alone, mixed = built(tmp_path / "alone", rows), built(tmp_path / "mixed", bare + rows)
    assert (mixed.manifest.complete, mixed.manifest.rated, mixed.manifest.kept) == (300, 320, 340)
    for name in ("user", "item", "rating", "split", "users", "items"):
        assert np.array_equal(getattr(mixed.complete_reviews, name), getattr(alone.reviews, name))


def test_each_users_last_two_rows_are_held_out_and_ties_tell_nothing(tmp_path):
    rows = [review(f"u{n % 200}", f"i{n // 200}", f"text {n}", day=min(n // 200, 3)) for n in range(1000)]
    corpus = built(tmp_path, [*rows, review("once", "i0", "only")], split="last")
    assert corpus.manifest.splits == {"train": 601, "validation": 200, "test": 200}
    tested = corpus.names("items").take(corpus.reviews.item[corpus.reviews.split == 2]).to_pylist()
    assert set(tested) == {"i3", "i4"}
    assert tested.count("i4") == pytest.approx(100, abs=25)


def test_files_of_ones_own_make_the_splits_and_a_repeat_stays_in_the_earlier(tmp_path):
    rows = [review(f"u{n % 50}", f"i{n}", f"text {n}") for n in range(300)]
    write(validation := tmp_path / "held/v.jsonl", rows[199:260])
    write(test := tmp_path / "held/t.jsonl", rows[260:])
    corpus = built(tmp_path, rows[:200], validation=str(validation), test=str(test))
    assert corpus.manifest.splits == {"train": 200, "validation": 60, "test": 40}


def test_a_catalogue_numbers_its_other_items_last_and_leaves_the_reviews_vectors_alone(tmp_path):
    rows = [review(f"u{n}", f"i{n % 2}", f"fine meal {n % 5}") for n in range(60)]
    (listed := tmp_path / "items.csv").write_text("item_id,name,kind\nnew,Fine zither,\ni1,Oboe,wind\n")
    plain, corpus = built(tmp_path / "plain", rows), built(tmp_path / "with", rows, catalogue=str(listed))
    ids, words = corpus.table("catalogue")["item_id"].to_pylist(), corpus.vocabulary.to_numpy(False)
    assert ids == [*corpus.names("items").to_pylist(), "new"]
    said = {item: words[corpus.catalogue[n]].tolist() for n, item in enumerate(ids)}
    assert said == {"i0": [], "i1": ["oboe", "wind"], "new": ["fine", "zither"]}
    assert np.array_equal(corpus.vectors, np.pad(plain.vectors, [(0, 3), (0, 0)]))
    listed.write_text("item_id,name\nelse,Oboe\n")
    with pytest.raises(UserError, match="none of the reviews' items is in the catalogue"):
        built(tmp_path / "other", rows, catalogue=str(listed))


def test_corpora_with_other_word_vectors_have_other_digests(tmp_path):
    source = write_reviews(tmp_path / "reviews.jsonl", few_reviews(100))
    changes = {}, {"dimensions": 7}, {"vector_tokens": 50}
    corpora = (
        build_corpus(DataSettings(source=source, **each), str(tmp_path / str(n)))
        for n, each in enumerate(changes)
    )
    assert len({corpus.manifest.digest for corpus in corpora}) == 3
