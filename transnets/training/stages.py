"""The three stages of a run. Only the middle one runs on every worker, and none needs Ray."""

from contextlib import closing
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
import torch

from transnets import storage
from transnets.config import Settings, departures, override
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus, save_array
from transnets.errors import UserError
from transnets.evaluation.report import verdict
from transnets.inference.knowledge import open_view
from transnets.inference.saved import save_model
from transnets.kernels.pool import Pool
from transnets.models.biases import Shrinkage, tune_shrinkage
from transnets.models.ratings import Constant
from transnets.models.registry import build_model, find_model
from transnets.runs.folder import RunFolder
from transnets.training.checkpoints import Checkpoints, State
from transnets.training.finishing import Finishing, predict
from transnets.training.learner import Learner, Stream, read_in_process
from transnets.training.loop import Loop
from transnets.training.team import let_senders_finish

FEWEST_ROWS = 2  # in each split; an interval needs two


def start(run: RunFolder, settings: Settings, corpus: Corpus) -> None:
    """Record a new run, with the data settings that its corpus really has."""
    if not run.started():
        data = {f"data.{name}": value for name, value in corpus.manifest.settings.items()}
        run.start(override(settings, data), corpus, tune_shrinkage(corpus.reviews, corpus.scale))
    if find_model(settings.model.name) is Constant:  # there is nothing to learn, so no worker need start
        model = build_model(settings, Pool(torch.from_numpy(corpus.vectors), exact=True), corpus.reviews)
        Checkpoints(run.url).save(State(finished=True), model.state_dict(), {})


def require_trainable(corpus: Corpus) -> None:
    if "train" not in corpus.manifest.shards:
        raise UserError(f"{corpus.url} is a model's copy of a corpus, without the shards that training reads")
    for split, rows in corpus.manifest.splits.items():
        if rows < FEWEST_ROWS:
            raise UserError(
                f"the corpus {corpus.url} is too small to train on: of its {corpus.manifest.kept:,} reviews, "
                f"{rows} fell in the {split} split, and each split needs at least {FEWEST_ROWS}"
            )


def learn(run: RunFolder, corpus: Corpus, device: torch.device, stream: Stream = read_in_process) -> State:
    if (state := Checkpoints(run.url).latest()) and state.finished:
        return state
    settings = run.settings()
    let_senders_finish()
    learner = Learner(settings, corpus, Shrinkage(*run.record()["shrinkage"]), device)
    with closing(learner.update):
        return Loop(learner, settings, run.url).run(stream)


def finish(run: RunFolder, corpus: Corpus) -> dict[str, Any]:
    """Score the best checkpoint, save that model, and write the report.

    One process does this, with the scorer that prediction uses, so the worker count cannot touch a figure.
    """
    settings, state = run.settings(), Checkpoints(run.url).latest()
    assert state is not None
    finishing = Finishing(run, corpus, Checkpoints(run.url).file(state.best_step, "weights"))
    trained, predictions = finishing.trained, predict(finishing.scorer, Split.TEST)
    figures = finishing.figures(predictions)
    save_model(run, trained, finishing.said)
    save_array(f"{run.url}/test_predictions.npy", predictions)

    report = {
        "model": settings.model.name,
        "recipe": settings.recipe,
        "departures": departures(settings),
        "seed": settings.seed,
        "steps": state.step,
        "best_step": state.best_step,
        "resumed_from_step": state.resumed_from_step,
        "examples_per_second": state.timed_examples / state.timed_seconds if state.step else 0.0,
        "trust": {
            "network": trained.network_trust.weight,
            "word_layer": trained.words_trust.weight,
        },
        "shrinkage": trained.shrinkage._asdict(),
        **figures,
        "verdict": verdict(figures["test"]["baselines"])
        if finishing.reads_text
        else "This model reads no text.",
    }
    storage.write_json(f"{run.url}/report.json", report)
    return report


def predict_test_split(run: RunFolder, corpus: Corpus, with_test_reviews: bool = False) -> np.ndarray:
    """A finished run's prediction for each test row.

    `with_test_reviews` lets the documents hold the very reviews that are predicted. It leaks on purpose.
    """
    if not with_test_reviews:
        return np.load(BytesIO(storage.read_bytes(f"{run.url}/test_predictions.npy")))
    known = open_view(run.url, "train")
    histories = known.saved.trained.histories(corpus.reviews, corpus.reviews.rows(Split.TRAIN, Split.TEST))
    return predict(replace(known.scorer, histories=histories), Split.TEST)
