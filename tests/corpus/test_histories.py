from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tests.toy import CPU, reviews_of
from transnets.corpus.histories import Histories, Index, listed
from transnets.corpus.reviews import Split


def read(histories, side, owners, without, keys):
    """Each document as the rows that its tokens came from."""
    owners, keys = (torch.tensor(np.array(values), dtype=torch.int32) for values in (owners, keys))
    tokens, lengths = histories.documents(side, owners, torch.tensor(np.array(without)), keys)
    return [
        [token - 1 for token in row[:length].tolist()] for row, length in zip(tokens, lengths, strict=True)
    ]


@given(
    rows=st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 9), st.sampled_from([0, 0, 0, 1, 2])),
        min_size=1,
        max_size=40,
    ),
    limit=st.integers(1, 80),
    key=st.integers(-(2**31), 2**31 - 1),
    side=st.sampled_from(["user", "item"]),
)
def test_a_document_is_the_owners_other_training_reviews_whole_and_cut_once(rows, limit, key, side):
    users, items, lengths, splits = zip(*rows, strict=True)
    reviews = reviews_of(users, items, lengths, splits=splits)
    owners = getattr(reviews, side)
    histories = Histories(Index(reviews, reviews.rows(Split.TRAIN)), limit, CPU)
    for own, document in enumerate(read(histories, side, owners, range(len(rows)), [key] * len(rows))):
        allowed = {row for row in range(len(rows)) if owners[row] == owners[own] and not splits[row]} - {own}
        runs = [(row, len(list(run))) for row, run in groupby(document)]
        assert {row for row, _ in runs} <= allowed
        assert len({row for row, _ in runs}) == len(runs)
        assert all(length == lengths[row] for row, length in runs[:-1])
        assert len(document) == min(limit, sum(lengths[row] for row in allowed))


@pytest.mark.parametrize(("count", "orders"), [(2, 2), (3, 6), (4, 24)])
def test_every_order_is_as_likely_as_another(count, orders):
    histories = Histories(Index(reviews_of([0] * count, range(count)), np.arange(count)), count, CPU)
    seen = Counter(map(tuple, read(histories, "user", [0] * 6000, [-1] * 6000, range(6000))))
    assert len(seen) == orders
    assert chisquare(list(seen.values())).pvalue > 0.001


def test_all_of_a_long_history_gets_its_turn():
    count = 50_000
    histories = Histories(Index(reviews_of(range(count), [0] * count), np.arange(count)), 10, CPU)
    seen = np.ravel(read(histories, "item", [0] * 2000, [-1] * 2000, range(2000)))
    assert chisquare(np.bincount(seen // 500, minlength=100)).pvalue > 0.001


def test_an_unknown_owner_has_no_reviews_and_own_reviews_are_found_within_the_view():
    reviews = reviews_of([0, 0, 1], [0, 1, 1], splits=[0, 2, 0])
    histories = Histories(Index(reviews, reviews.rows(Split.TRAIN)), 5, CPU)
    assert read(histories, "user", [-1], [-1], [0]) == [[]]
    assert histories.index.counts("item", np.array([-1, 0, 1])).tolist() == [0, 1, 1]
    users, items = np.array([[0, 0, 1, 1, -1], [0, 1, 1, -1, 1]], np.int32)
    assert histories.index.own_review(users, items).tolist() == [0, -1, 2, -1, -1]


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=30), st.randoms())
def test_causal_documents_hold_just_the_earlier_training_reviews(rows, dice):
    items, held_out = zip(*rows, strict=True)
    times = np.array(dice.sample(range(-50, 50), len(rows)))
    reviews = replace(reviews_of(range(len(rows)), items, splits=held_out), time=times)
    training = reviews.rows(Split.TRAIN)
    own, owners = torch.from_numpy(training), torch.from_numpy(reviews.item[training])
    documents = Histories(Index(reviews, training), 30, CPU, causal=True).of_examples(
        "item", owners, own, own, own.int()
    )
    for row, document in zip(training, listed(documents), strict=True):
        earlier = training[(reviews.item[training] == items[row]) & (times[training] < times[row])]
        assert sorted(document) == (earlier + 1).tolist()
