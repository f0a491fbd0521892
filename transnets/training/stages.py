"""The three stages of a run. Only the middle one runs on every worker, and none needs Ray."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch

from transnets import storage
from transnets.config import Settings, departures, override
from transnets.corpus.reviews import Split
from transnets.corpus.store import SPLITS, Corpus
from transnets.errors import UserError
from transnets.evaluation.assess import assess, parts
from transnets.evaluation.quality import ranking_quality
from transnets.evaluation.report import verdict
from transnets.permissions import confine
from transnets.predictor.known import Known, reviews_for
from transnets.predictor.predictor import Predictor
from transnets.runs.folder import RunFolder
from transnets.stored import Damaged, Writer
from transnets.training.checkpoints import Checkpoints, State, limits
from transnets.training.learner import RatingLearner
from transnets.training.loop import Report, train
from transnets.training.order import Stream, read_in_process, training_order
from transnets.training.schedule import MSE, Metric

RANKED_ROWS, RANKED_PAIRS = 1000, 200_000_000  # the most that the report spends on ranking
FEWEST_ROWS = 2  # in each split; an interval needs two


def start(run: RunFolder, settings: Settings, corpus: Corpus) -> None:
    """Record a new run, with the data settings that its corpus really has, and fit its closed-form terms."""
    if not run.started():
        require_trainable(corpus, settings)
        confine(run.url, [f"{corpus.url}/manifest.json"])
        run.start(override(settings, {f"data.{k}": v for k, v in corpus.manifest.settings.items()}), corpus)
    run.amend(settings)
    if trained(run):
        return
    predictor = _terms(run, corpus)
    if not (predictor.kind.reads and training_order(settings, corpus).shards):  # so no worker need start
        state = State(finished=True, limits=limits(settings.train))
        Checkpoints(run.url).save(state, {"weights": predictor.load_model().state_dict()})


def learners(run: RunFolder) -> dict[Metric, Checkpoints]:
    """The checkpoints of each learner that the run has, by its metric."""
    return {MSE: Checkpoints(run.url)}


def trained(run: RunFolder) -> bool:
    """Whether the workers have nothing left to do."""
    reported = storage.exists(f"{run.url}/report.json")
    return reported or all(
        checkpoints.finished(run.settings().train) for checkpoints in learners(run).values()
    )


def _terms(run: RunFolder, corpus: Corpus) -> Predictor:
    """Fitted once, for all workers."""
    with suppress(Damaged):
        return Predictor.load_terms(f"{run.url}/terms", corpus)
    (predictor := Predictor.fit(run.settings(), corpus)).save(f"{run.url}/terms")
    return predictor


def require_trainable(corpus: Corpus, settings: Settings) -> None:
    if "train" not in corpus.manifest.shards:
        raise UserError(f"{corpus.url} is a model's copy of a corpus, without the shards that training reads")
    reviews = reviews_for(corpus, settings)
    counts = np.bincount(reviews.split[~np.isnan(reviews.rating)], minlength=len(SPLITS)).tolist()
    for split, rows in zip(SPLITS, counts, strict=True):
        if rows < FEWEST_ROWS:
            raise UserError(
                f"the corpus {corpus.url} is too small to train on: of its {sum(counts):,} reviews, "
                f"{rows} fell in the {split} split, and each split needs at least {FEWEST_ROWS}"
            )


def learn(
    run: RunFolder,
    corpus: Corpus,
    device: torch.device,
    stream: Stream = read_in_process,
    report: Report | None = None,
) -> State:
    return train(
        lambda: RatingLearner(_terms(run, corpus), device), run.settings().train, run.url, stream, report
    )


def finish(run: RunFolder, corpus: Corpus) -> dict[str, Any]:
    """Score the best checkpoint, save that model, and write the report.

    One process does this, so the worker count cannot touch a figure.
    """
    settings, state = run.settings(), Checkpoints(run.url).latest()
    assert state is not None
    checkpoints = Checkpoints(run.url)
    predictor = _terms(run, corpus).trained(checkpoints.load(state.best_step, "weights"))
    predictions = predictor.predict_split(Split.TEST)
    test = assess(predictor, Split.TEST, predictions)
    report = {
        "model": settings.model.name,
        "recipe": settings.recipe,
        "departures": departures(settings),
        "seed": settings.seed,
        "steps": state.step,
        "best_step": state.best_step,
        "resumed_from_step": state.resumed_from_step,
        "examples_per_second": state.timed_examples / state.timed_seconds if state.step else 0.0,
        **({"device": "cpu", "workers": 0, "fast_paths": []} | state.execution),
        "warnings": state.warnings,
        "trust": {name: weight.weight for name, weight in predictor.weights.items()},
        "shrinkage": predictor.shrinkage._asdict(),
        "validation": assess(predictor, Split.VALIDATION, predictor.predict_split(Split.VALIDATION)),
        "test": test,
        "parts": parts(predictor),
        "ranking": ranking_quality(predictor, min(RANKED_ROWS, RANKED_PAIRS // corpus.manifest.items)),
        "verdict": verdict(test, corpus.scale) if predictor.reads_text else "This model reads no text.",
    }
    storage.remove(f"{run.url}/report.json")
    predictor.save(f"{run.url}/model", checkpoints.file(state.best_step, "weights"))
    (results := Writer(run.url)).array("test_predictions.npy", predictions)
    results.seal("report.json", report)
    storage.remove(f"{run.url}/terms")
    return report


def predict_test_split(run: RunFolder, corpus: Corpus, with_test_reviews: bool = False) -> np.ndarray:
    """A finished run's prediction for each test row that has both a rating and a text.

    `with_test_reviews` lets the documents hold the very reviews that are predicted. It leaks on purpose.
    """
    rows = len(corpus.complete_reviews.rows(Split.TEST))
    if not with_test_reviews:
        return np.array(run.results().array("test_predictions.npy")[:rows])
    predictor = Predictor.load(run.url, "train")
    predictor.known.histories = Known.of(corpus, predictor.settings, Split.TRAIN, Split.TEST).histories
    return predictor.predict_split(Split.TEST)[:rows]
