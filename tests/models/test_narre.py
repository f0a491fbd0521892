"""NARRE, and reading a history's reviews one by one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv1d, pad

from tests.toy import CPU, learner_of, reviews_of
from transnets.corpus.histories import Histories, Index
from transnets.models.layers import no_dropout
from transnets.training.update import LOSSES

SMALL = {"model.name": "narre", "recipe": "paper", "model.reviews": 4, "model.document_tokens": 80}
SMALL |= {"model.filters": 8, "model.latent": 5, "train.batch_size": 12, "train.precision": "exact"}


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 6), st.integers(0, 2**31 - 1))
def test_a_history_is_listed_without_the_own_review_and_with_each_reviews_item(users, most, key):
    rows = np.arange(len(users))
    reviews = reviews_of(users, 2 * rows, lengths=1 + rows % 4)
    histories = Histories(Index(reviews, rows), 2 * most, CPU, listed=most)
    owners, keys = torch.tensor([*users, -1], dtype=torch.int32), torch.full((len(users) + 1,), key).int()
    listed = histories.documents("user", owners, torch.tensor([*rows, -1]), keys)
    assert not listed.lengths[-1].any()
    for row, user in enumerate(users):
        found = listed.others[row][listed.others[row] >= 0].numpy() // 2
        others = {*rows[reviews.user == user]} - {row}
        assert len(found) == len({*found} & others) == min(most, len(others))
        assert listed.tokens[row, : len(found), 0].tolist() == (found + 1).tolist()
        assert listed.lengths[row].tolist() == [*np.minimum(1 + found % 4, 2), *[0] * (most - len(found))]


def plain_tower(tower, vectors, tokens, lengths, others):
    """The paper's equations for one history, a review at a time."""
    features, scores = [], []
    for text, length, other in zip(tokens.long(), lengths, others, strict=True):
        if other >= 0:
            words = pad(vectors[text[:length]].T, (0, max(0, 3 - length)))
            features.append(conv1d(words, tower.filters.transpose(1, 2), tower.bias).relu().max(dim=1).values)
            first, _, last = tower.attention
            of_words, of_id = first.weight.split([len(tower.bias), len(first.bias)], dim=1)
            hidden = (of_words @ features[-1] + of_id @ tower.others.table[other] + first.bias).relu()
            scores.append(last.weight[0] @ hidden)
    if not features:
        return tower.output.bias
    return tower.output(torch.stack(scores).softmax(dim=0) @ torch.stack(features))


def test_its_predictions_and_gradients_are_those_of_a_plain_reference(corpus):
    learner = learner_of(corpus, SMALL)
    model, batch, vectors = learner.model, next(learner.batches(0, 1)), torch.from_numpy(corpus.vectors)
    assert {-1} < set(batch.user_document.others.flatten().tolist())  # some histories are short
    tables = [buffer.requires_grad_() for buffer in model.buffers()]
    plain = []
    for row, (user, item) in enumerate(zip(batch.user, batch.item, strict=True)):
        x = plain_tower(model.user_tower, vectors, *(part[row] for part in batch.user_document))
        y = plain_tower(model.item_tower, vectors, *(part[row] for part in batch.item_document))
        q, p = model.user_ids.table[user], model.item_ids.table[item]
        plain.append(model.weight @ ((q[1:] + x) * (p[1:] + y)) + q[0] + p[0] + model.offset)
    losses = (
        model(batch, LOSSES["squared"], no_dropout)["source"],
        (torch.stack(plain) - batch.rating).square().sum(),
    )
    ours, theirs = (torch.autograd.grad(loss, [*model.parameters(), *tables]) for loss in losses)
    assert losses[0].item() == pytest.approx(losses[1].item(), rel=1e-5)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_a_step_moves_just_the_attention_rows_that_it_looked_up(corpus):
    learner = learner_of(corpus, SMALL)
    batch, table = next(learner.batches(0, 1)), learner.model.item_tower.others.table
    before = table.clone()
    learner.update(batch, 0)
    moved, others = set((table != before).any(dim=1).nonzero()[:, 0].tolist()), batch.item_document.others
    assert len(moved) > len(others)
    assert moved <= set(others[others >= 0].tolist())
