"""The fused CPU encoder against Conv1d."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.toy import documents_of
from transnets.kernels.plain import plain_pool
from transnets.kernels.pool import Pool


def example(lengths, filters=100, window=3, dimensions=64, seed=0):
    torch.manual_seed(seed)
    vectors = nn.functional.normalize(torch.randn(300, dimensions))
    vectors[0] = 0
    random = np.random.default_rng(seed)
    documents = documents_of([random.integers(300, size=length) for length in lengths], max(*lengths, 1))
    return documents, vectors, (0.1 * torch.randn(filters, window, dimensions)).requires_grad_()


def one_by_one(documents, vectors, weight):
    """Conv1d on each document alone, so that there is no padding to get wrong."""
    pooled = []
    for tokens, length in zip(*documents, strict=True):
        words = vectors[tokens[:length].long()]
        words = nn.functional.pad(words, (0, 0, 0, max(0, weight.shape[1] - len(words))))
        pooled.append(nn.functional.conv1d(words.T, weight.transpose(1, 2)).max(dim=1).values)
    return torch.stack(pooled)


def with_gradient(scores, weight):
    upstream = torch.randn(scores.shape, generator=torch.Generator().manual_seed(1))
    return scores, torch.autograd.grad(scores, weight, upstream)[0]


@settings(max_examples=40)
@given(
    lengths=st.lists(st.integers(0, 4) | st.integers(0, 120), min_size=1, max_size=40),
    filters=st.sampled_from([1, 7, 100, 104, 105, 250]),
    window=st.sampled_from([3, 3, 1]),
    dimensions=st.sampled_from([5, 64, 100]),
)
def test_scores_and_gradients_match_conv1d(lengths, filters, window, dimensions):
    documents, vectors, weight = example(lengths, filters, window, dimensions)
    expected = with_gradient(one_by_one(documents, vectors, weight), weight)
    torch.testing.assert_close(with_gradient(Pool(vectors, exact=True)(documents, weight), weight), expected)
    torch.testing.assert_close(with_gradient(plain_pool(documents, vectors, weight), weight), expected)


@pytest.mark.parametrize(
    ("filters", "window", "dimensions"), [(100, 3, 64), (105, 1, 5), (9, 3, 128), (9, 3, 1024)]
)
def test_eight_bits_differ_only_where_windows_all_but_tie(filters, window, dimensions):
    documents, vectors, weight = example(
        [0, 1, 2, 3, 4, 1000, *range(5, 300, 7)], filters, window, dimensions
    )
    pool, step = Pool(vectors, exact=False), weight.detach().norm(dim=2).amax(dim=1) / 127
    scores, expected = pool(documents, weight), one_by_one(documents, vectors, weight)
    assert ((scores - expected).abs() < 1.5 * window * step).all()
    assert ((scores - expected) / step).mean().abs() < 0.3  # it rounds to the nearest
    for document in 1, 5, 20:  # a score's gradient is its window's words, and so leads back to the score
        (words,) = torch.autograd.grad(scores[document].sum(), weight, retain_graph=True)
        assert (((words * weight).sum(dim=(1, 2)) - expected[document]).abs() < 2 * window * step).all()


@pytest.mark.slow
def test_a_processor_without_vnni_finds_the_same_scores(tmp_path):
    documents, vectors, weight = example(list(range(70)))
    torch.save((tuple(documents), vectors, weight.detach()), file := tmp_path / "given.pt")
    script = f"""import torch; from transnets.kernels.pool import Documents, Pool
documents, vectors, weight = torch.load({str(file)!r})
torch.save(Pool(vectors, exact=False)(Documents(*documents), weight), {str(file)!r})"""
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plainest, check=True)
    assert torch.equal(torch.load(file), Pool(vectors, exact=False)(documents, weight))


@pytest.mark.parametrize("exact", [True, False])
def test_an_empty_document_scores_zero_and_a_short_one_can_score_below(exact):
    documents, vectors, weight = example([0, 1, 2, 50])
    scores = Pool(vectors, exact)(documents, weight)
    assert not scores[0].any()
    assert scores[1].min() < 0  # a window of padding would have lifted these to zero
    assert scores[2].min() < 0


@pytest.mark.parametrize("size", [0.0, 1e-6, 1e6])
@pytest.mark.parametrize("sign", [1, -1])
def test_eight_bits_hold_the_largest_possible_score(size, sign):
    _, vectors, _ = example([1])
    weight = sign * size * vectors[[7, 8, 9]][None]  # each tap points along its word
    score = Pool(vectors, exact=False)(documents_of([[7, 8, 9]], 3), weight)
    assert score.item() == pytest.approx(sign * size * 3, rel=1e-2)


@pytest.mark.parametrize("exact", [True, False])
def test_a_weight_that_is_not_finite_shows_in_the_scores(exact):
    documents, vectors, weight = example([5, 9])
    weight.data[3, 1, 2] = torch.nan
    assert Pool(vectors, exact)(documents, weight)[:, 3].isnan().all()


def test_neither_threads_nor_neighbours_change_a_score():
    documents, vectors, weight = example(list(range(70)))
    pool, before = Pool(vectors, exact=False), torch.get_num_threads()
    results = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        results.append(with_gradient(pool(documents, weight), weight))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=0, rtol=0)
    last = type(documents)(*(tensor[-1:] for tensor in documents))
    assert torch.equal(pool(last, weight), results[0][0][-1:])
