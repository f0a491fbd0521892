"""The fused step against the paper's three steps, and on several workers against one."""

import copy
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import distributed, multiprocessing

from tests import toy
from tests.process_groups import leave_group
from transnets.corpus.store import Corpus
from transnets.kernels.plain import plain_pool
from transnets.kernels.threads import train_with

SMALL = {"train.batch_size": 61, "train.precision": "exact", "model.document_tokens": 90}


def learner_of(corpus, changes):
    return toy.learner_of(corpus, SMALL | changes)


def plain_encode(encoder, documents):
    scores = plain_pool(documents, encoder.pool.vectors, encoder.filters)
    return torch.tanh(torch.tanh(scores + encoder.bias) @ encoder.dense.weight + encoder.dense.bias)


def descend(loss, *optimisers):
    for optimiser in optimisers:
        optimiser.zero_grad()
    loss.backward()
    for optimiser in optimisers:
        optimiser.step()


@pytest.mark.parametrize("name", ["transnet", "transnet-ext"])
@pytest.mark.parametrize(("recipe", "power"), [("paper", 1), ("default", 2)])
def test_the_fused_step_is_three_steps_with_three_optimisers(corpus, name, recipe, power):
    learner = learner_of(corpus, {"recipe": recipe, "model.name": name, "model.dropout": 0.5})
    pool = learner.model.user_encoder.pool
    plain = copy.deepcopy(learner.model, {id(pool): pool})

    def adam(*modules):
        return torch.optim.Adam([weight for module in modules for weight in module.parameters()], 0.002)

    target = adam(plain.target_encoder, plain.target_machine)
    transform = adam(plain.user_encoder, plain.item_encoder, plain.transform)
    source = [adam(plain.source_machine)]
    tables = [plain.user_ids.table, plain.item_ids.table] if name == "transnet-ext" else []
    source += [torch.optim.SparseAdam([table.requires_grad_()], 0.002) for table in tables]

    def drop(generator, values):
        return values * (torch.rand(values.shape, generator=generator) >= 0.5) * 2

    for step, batch in enumerate(learner.batches(0, 4)):
        losses = learner.update(batch, step)
        dropped = partial(drop, torch.Generator().manual_seed(step))

        x_t = plain_encode(plain.target_encoder, batch.review)
        first = ((batch.own_rating - plain.target_machine(dropped(x_t))).abs() ** power).sum()
        descend(first, target)

        x_a = plain_encode(plain.user_encoder, batch.user_document)
        x_b = plain_encode(plain.item_encoder, batch.item_document)
        z_l = dropped(plain.transform(torch.cat([x_a, x_b], dim=1)))
        second = ((z_l - x_t.detach()) ** 2).sum()
        descend(second, transform)

        looked_up = zip((batch.user, batch.item), tables, strict=False)
        ids = [dropped(torch.nn.functional.embedding(i.long(), table, sparse=True)) for i, table in looked_up]
        context, scale = ([batch.context, batch.context**2], 0.1) if plain.context else ([], 1)
        predicted = scale * plain.source_machine(torch.cat([*ids, z_l.detach(), *context], 1))
        third = ((batch.rating - predicted).abs() ** power).sum()
        descend(third, *source)

        torch.testing.assert_close(
            losses, {"target": first, "transform": second, "source": third}, atol=0, rtol=1e-4
        )
    # Four steps move a weight by up to 0.008.
    torch.testing.assert_close(learner.model.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def first_step(url):
    learner = learner_of(
        Corpus(url), {"recipe": "paper", "model.name": "transnet-ext", "train.precision": "fast"}
    )
    learner.update(next(learner.batches(7, 8)), 7)
    gradients = {name: weight.grad.clone() for name, weight in learner.model.named_parameters()}
    moments = {
        name: value for name, value in learner.update.state_dict().items() if name.endswith("ids/mean")
    }
    return gradients | moments | {"mse": torch.tensor(learner.validate())}


def worker(rank, size, url, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=size)
    save_file(first_step(url), f"{folder}/{rank}")
    leave_group()


@pytest.mark.parametrize("size", [2, 3])
def test_several_workers_get_the_gradient_and_the_score_that_one_gets(corpus, tmp_path, monkeypatch, size):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    alone = first_step(corpus.url)
    assert alone["user_ids/mean"].any()
    multiprocessing.spawn(worker, (size, corpus.url, tmp_path), nprocs=size)
    for rank in range(size):
        torch.testing.assert_close(load_file(tmp_path / str(rank)), alone, atol=1e-4, rtol=1e-4)


def test_a_scaled_batch_has_the_square_root_of_the_scale_in_its_rate(corpus):
    learner = learner_of(corpus, {"train.batch_scale": 4, "recipe": "paper"})
    batch = next(learner.batches(0, 1))
    learner.update(batch, 0)
    assert len(batch.rating) == 4 * 61
    assert learner.model.source_machine.offset.item() == pytest.approx(0.1 + 2 * 0.002)  # Adam's first step


def test_the_number_of_threads_does_not_change_a_step(corpus, monkeypatch):
    monkeypatch.setattr("transnets.kernels.threads._own_threads", None)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2):
        train_with(threads)
        results.append(first_step(corpus.url))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=0, rtol=0)
