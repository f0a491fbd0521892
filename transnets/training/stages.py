"""The three stages of a run. Only the middle one runs on every worker, and none needs Ray."""

from typing import Any

import torch

from transnets import storage
from transnets.config import Settings, override
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.evaluation.assess import assess
from transnets.evaluation.report import verdict
from transnets.inference.saved import open_scorer, save_model
from transnets.models.biases import Shrinkage, tune_shrinkage
from transnets.models.layers import IdEmbedding
from transnets.runs.folder import RunFolder
from transnets.training.checkpoints import Checkpoints, State
from transnets.training.learner import Learner, Stream, read_in_process
from transnets.training.loop import Loop

FEWEST_ROWS = 2  # in each split; an interval needs two


def start(run: RunFolder, settings: Settings, corpus: Corpus) -> None:
    """Record a new run, with the data settings that its corpus really has."""
    require_trainable(corpus)
    if not run.started():
        settings = override(
            settings, {f"data.{name}": value for name, value in corpus.manifest.settings.items()}
        )
        run.start(settings, corpus, tune_shrinkage(corpus.reviews, corpus.scale))


def require_trainable(corpus: Corpus) -> None:
    for split, rows in corpus.manifest.splits.items():
        if rows < FEWEST_ROWS:
            raise UserError(
                f"the corpus {corpus.url} is too small to train on: of its {corpus.manifest.kept:,} reviews, "
                f"{rows} fell in the {split} split, and each split needs at least {FEWEST_ROWS}"
            )


def learn(run: RunFolder, corpus: Corpus, device: torch.device, stream: Stream = read_in_process) -> State:
    settings = run.settings()
    learner = Learner(settings, corpus, Shrinkage(*run.record()["shrinkage"]), device)
    return Loop(learner, settings.train, run.url).run(stream)


def finish(run: RunFolder, corpus: Corpus) -> dict[str, Any]:
    """Score the best checkpoint, save that model, and write the report.

    One process does this, with the scorer that prediction uses, so the worker count cannot touch a figure.
    """
    settings, checkpoints = run.settings(), Checkpoints(run.url)
    state = checkpoints.latest()
    assert state is not None
    weights = checkpoints.file(state.best_step, "weights")
    scorer, biases = open_scorer(run, corpus, weights, corpus.reviews.rows(Split.TRAIN))
    figures = assess(scorer, biases)
    save_model(run, corpus, weights, scorer.trust)

    against = figures["test"]["baselines"]["biases"]
    uses_ids = any(isinstance(module, IdEmbedding) for module in scorer.model.modules())
    report = {
        "model": settings.model.name,
        "recipe": settings.recipe,
        "seed": settings.seed,
        "steps": state.step,
        "best_step": state.best_step,
        "resumed_from_step": state.resumed_from_step,
        "examples_per_second": state.timed_examples / state.timed_seconds,
        "trust": scorer.trust,
        "shrinkage": biases.shrinkage._asdict(),
        **figures,
        "verdict": verdict(against, against["mse"], uses_ids),
    }
    storage.write_json(f"{run.url}/report.json", report)
    return report
