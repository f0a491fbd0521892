"""The baselines, and the four designs that the paper rejects."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests import toy
from tests.toy import CPU, corpus_of, noise_reviews, settings_with, started, train_here
from transnets.corpus.reviews import Split
from transnets.errors import UserError
from transnets.models.layers import no_dropout
from transnets.models.registry import MODELS
from transnets.training import stages
from transnets.training.update import LOSSES

SMALL = {"recipe": "paper", "train.batch_size": 40}
TARGET = {"target_encoder", "target_machine"}


def learner_of(corpus, changes):
    return toy.learner_of(corpus, SMALL | changes)


def reach(corpus, changes):
    """For each loss, the parts of the model that its gradient reaches."""
    learner = learner_of(corpus, changes)
    losses = learner.model(next(learner.batches(0, 1)), LOSSES["absolute"], no_dropout)
    names, weights = zip(*learner.model.named_parameters(), strict=True)

    def parts(loss):
        gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        return {name.split(".")[0] for name, value in zip(names, gradients, strict=True) if value is not None}

    return {name: parts(loss) for name, loss in losses.items()}


def test_each_loss_has_its_own_parameters_unless_the_loss_is_joint(corpus):
    source = {"user_encoder", "item_encoder", "transform"}
    assert reach(corpus, {}) == {"target": TARGET, "transform": source, "source": {"source_machine"}}
    joint = {
        "target": TARGET,
        "transform": source | {"target_encoder"},
        "source": source | {"source_machine"},
    }
    assert reach(corpus, {"model.joint_loss": True}) == joint


def test_a_shared_encoder_is_the_targets_and_learns_from_its_loss_alone(corpus):
    changes = {"model.shared_encoder": True}
    assert reach(corpus, changes) == {
        "target": TARGET,
        "transform": {"transform"},
        "source": {"source_machine"},
    }
    learner = learner_of(corpus, changes)
    documents = next(learner.batches(0, 1)).item_document
    assert torch.equal(learner.model.encode("item", documents), learner.model.target_encoder(documents))


def test_without_transform_dropout_only_the_other_losses_are_dropped_out(corpus):
    for setting in (True, False):
        learner = learner_of(corpus, {"model.transform_dropout": setting})
        batch = next(learner.batches(0, 1))
        kept, dropped = (
            learner.model(batch, LOSSES["absolute"], drop) for drop in (no_dropout, torch.zeros_like)
        )
        assert {name for name in kept if kept[name] == dropped[name]} == (set() if setting else {"transform"})


def test_a_target_trained_first_is_then_frozen_even_across_a_restart(corpus):
    changes = {"model.target_steps": 2, "model.name": "transnet-ext"}
    learner, moved = learner_of(corpus, changes), []
    for step in range(4):
        before = {name: tensor.clone() for name, tensor in learner.model.state_dict().items()}
        learner.update(next(learner.batches(step, step + 1)), step)
        after = learner.model.state_dict()
        moved.append({name.split(".")[0] for name in before if not torch.equal(before[name], after[name])})
        learner.update.load_state_dict(learner.update.state_dict())
    rest = {name for name, _ in learner.model.named_children()} - TARGET
    assert moved == [TARGET, TARGET, rest, rest]


def test_only_deepconn_trains_with_the_pairs_own_review(corpus):
    batches = (next(learner_of(corpus, {"model.name": n}).batches(0, 1)) for n in ("deepconn", "transnet"))
    published, left_out = batches
    for side in ("user_document", "item_document"):
        extra = getattr(published, side).lengths - getattr(left_out, side).lengths
        assert torch.equal(extra, left_out.review.lengths)
    assert published.review is None  # it is not read, so it is not joined


def test_deepconn_looks_far_better_once_it_is_handed_the_test_reviews(tmp_path):
    corpus = corpus_of(tmp_path, noise_reviews())
    changes = {
        "model.name": "deepconn",
        "train.batch_size": 100,
        "model.document_tokens": 40,
        "model.dropout": 0,
    }
    run = started(tmp_path / "run", corpus, changes | {"train.max_steps": 200, "model.biases": False})
    stages.learn(run, corpus, CPU)
    report, ratings = stages.finish(run, corpus), corpus.reviews.rating[corpus.reviews.rows(Split.TEST)]
    fair, leaky = (
        np.mean((stages.predict_test_split(run, corpus, leak) - ratings) ** 2) for leak in (False, True)
    )
    assert fair == pytest.approx(report["test"]["mse"])
    assert leaky < 0.8 * ratings.var() < fair


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("name", "baseline"), [("mean", "mean"), ("bias", "biases")])
def test_mean_and_bias_are_the_reports_baselines(corpus, tmp_path, recipe, name, baseline):
    report = train_here(
        tmp_path, corpus, {"model.name": name, "recipe": recipe, "model.biases": name == "mean"}
    )
    assert report["steps"] == 0
    assert report["test"]["mse"] == pytest.approx(report["test"]["baselines"][baseline]["mse"])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_matrix_factorisation_finds_what_biases_cannot(tmp_path, recipe):
    signs = np.random.default_rng(0).choice([-1, 1], (2, 50))
    rows = [
        {
            "user_id": f"u{u}",
            "item_id": f"i{i}",
            "rating": int(3 + signs[0, u] * signs[1, i]),
            "text": f"{u} {i}",
        }
        for u, i in np.ndindex(50, 50)
    ]
    changes = {"model.name": "mf", "model.latent": 4, "recipe": recipe}
    test = train_here(tmp_path / "run", corpus_of(tmp_path, rows), changes)["test"]
    assert test["mse"] < 0.02 * test["baselines"]["biases"]["mse"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.name mf --train.loss absolute", "mf would ignore --train.loss;"),
        ("--model.name deepconn --model.layers 3", "deepconn would ignore --model.layers;"),
        ("--model.name bias --model.dropout 0.3", "bias would ignore --model.dropout;"),
        ("--ranker.name ease --ranker.width 64", "--ranker.name ease would ignore --ranker.width;"),
        ("--recipe paper --ranker.epochs 3", "--ranker.name none would ignore --ranker.epochs;"),
        ("--model.id_spread 0.5", "transnet would ignore --model.id_spread;"),
        ("--recipe paper --model.traits 8", "--model.traits without --model.biases;"),
    ],
)
def test_train_refuses_a_flag_that_its_model_would_ignore(refusal, flags, message):
    assert message in refusal("train", *flags.split())


def test_the_manuals_example_model_trains(corpus, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    monkeypatch.setitem(MODELS, "two-towers", names["TwoTowers"])
    learner = learner_of(corpus, {"model.name": "two-towers"})
    batch = next(learner.batches(0, 1))
    losses = [learner.update(batch, step)["source"] for step in range(10)]
    assert losses[-1] < 0.9 * losses[0]
    assert train_here(tmp_path, corpus, {"model.name": "two-towers", "train.max_steps": 3})["steps"] == 3


def test_the_targets_own_steps_come_on_top_of_the_epochs(corpus, tmp_path):
    epoch = -(-corpus.manifest.splits["train"] // 500)
    assert (
        train_here(tmp_path, corpus, {"model.target_steps": 7, "train.max_epochs": 1})["steps"] == 7 + epoch
    )
    with pytest.raises(UserError, match="no step after"):
        settings_with({"model.target_steps": 7, "train.max_steps": 7})
