"""The three stages of a run. Only the middle one runs on every worker, and none needs Ray."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from transnets import storage
from transnets.config import Settings, override, resolve
from transnets.corpus.reviews import Split
from transnets.corpus.store import SPLITS, Corpus
from transnets.errors import UserError
from transnets.evaluation.assess import against_parent, assess, parts
from transnets.evaluation.metrics import errors
from transnets.evaluation.quality import ranking_quality
from transnets.evaluation.report import verdict
from transnets.models.registry import departures, find_model, inherit
from transnets.permissions import confine
from transnets.predictor.known import FEWEST_ROWS, Known, can_rate, common_reviews, reviews_for
from transnets.predictor.predictor import Predictor
from transnets.progress import stage, stage_seconds
from transnets.ranking.ranker import Ranker
from transnets.runs.folder import RunFolder
from transnets.stored import Damaged, Writer
from transnets.training import next_item
from transnets.training.checkpoints import Checkpoints, State, limits
from transnets.training.learner import RatingLearner
from transnets.training.loop import Report, train
from transnets.training.order import Stream, read_in_process, training_order
from transnets.training.schedule import MSE, NDCG, Metric

RANKED_ROWS, RANKED_PAIRS = 1000, 200_000_000  # the most that the report spends on ranking


class _Parent(NamedTuple):
    """What the run that is updated can hand on."""

    predictor: Predictor | None = None  # unless it had no ratings to learn from
    ranker: Ranker | None = None

    @classmethod
    def of(cls, run: RunFolder, corpus: Corpus) -> _Parent:
        if not (parent := run.parent(corpus)):
            return cls()
        loaded = Predictor.load(parent.url, "train", run.settings().model.name)
        return cls(loaded if loaded.rates else None, loaded.ranker if loaded.ranks else None)


def start(run: RunFolder, settings: Settings, corpus: Corpus, only: Metric | None = None) -> None:
    """Record a new run, with its corpus's own data settings, and fit its learners' closed-form parts."""
    if not run.started():
        require_trainable(corpus, settings)
        confine(run.url, [f"{corpus.url}/manifest.json"])
        run.start(override(settings, {f"data.{k}": v for k, v in corpus.manifest.settings.items()}), corpus)
    run.amend(settings)
    if trained(run, only):
        return
    with stage("closed-form fits"):
        parent = _Parent.of(run, corpus)
        if only != MSE and NDCG in learners(run):
            next_item.inputs(run, corpus, parent.ranker)
        if only == NDCG:
            return
        predictor = _terms(run, corpus, parent)
    if not (predictor.kind.reads and training_order(settings, corpus).shards):  # so no worker need start
        weights, state = predictor.solved(), State(finished=True, limits=limits(settings.train))
        if predictor.rates:  # a sweep goes by the validations
            predictions = predictor.trained(weights).predict_split(Split.VALIDATION)
            mse = errors(predictions, predictor.known.ratings(predictor.validation_rows))["mse"]
            state.validations = [{"step": 0, "mse": mse}]
        Checkpoints(run.url).save(state, {"weights": weights})
        Checkpoints(run.url).prune(state)


def learners(run: RunFolder) -> dict[Metric, Checkpoints]:
    """The checkpoints of each learner that the run has, by its metric."""
    ranks = run.settings().ranker.name in next_item.DESIGNS
    return {MSE: Checkpoints(run.url)} | ({NDCG: Checkpoints(next_item.folder_of(run))} if ranks else {})


def unfinished(run: RunFolder, only: Metric | None = None) -> list[Metric]:
    """The learners that have steps left, of all or of the `only` one that a sweep searches for."""
    done = {
        MSE: lambda: Checkpoints(run.url).finished(run.settings().train),
        NDCG: lambda: next_item.trained(run),
    }
    return [metric for metric in learners(run) if only in (None, metric) and not done[metric]()]


def trained(run: RunFolder, only: Metric | None = None) -> bool:
    """Whether the workers have nothing left to do."""
    return storage.exists(f"{run.url}/report.json") or not unfinished(run, only)


def _terms(run: RunFolder, corpus: Corpus, parent: _Parent) -> Predictor:
    """Fitted once, for all workers. So are the paper's word vectors."""
    if (settings := run.settings()).recipe == "paper" and find_model(settings.model.name).reads:
        corpus = corpus.with_skip_gram(f"{run.url}/vectors")
    with suppress(Damaged):
        return Predictor.load_terms(f"{run.url}/terms", corpus)
    (predictor := Predictor.fit(settings, corpus, parent.predictor)).save(f"{run.url}/terms")
    return predictor


def require_trainable(corpus: Corpus, settings: Settings) -> None:
    if "train" not in corpus.manifest.shards:
        raise UserError(f"{corpus.url} is a model's copy of a corpus, without the shards that training reads")
    reviews = reviews_for(corpus, settings)
    ranks = resolve(settings).ranker.name != "none"
    usable = ranks | ~np.isnan(reviews.rating)
    counts = [np.count_nonzero((reviews.split == split) & usable) for split in Split]
    if corpus.manifest.kept > sum(counts) and not can_rate(reviews):
        needed = "a rating and a text" if settings.recipe == "paper" else "a rating"
        raise UserError(
            f"{settings.model.name} needs rows with {needed}, and {corpus.url} has only {sum(counts):,}"
        )
    for split, rows in zip(SPLITS, counts, strict=True):
        if rows < FEWEST_ROWS and not (split == "test" and corpus.manifest.own_splits):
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
    only: Metric | None = None,
) -> State | None:
    """Train the rating network, and then the ranker's. Returns the state of the first."""
    parent = _Parent.of(run, corpus)

    def build() -> RatingLearner:
        learner = RatingLearner(_terms(run, corpus, parent), device)
        if parent.predictor:
            inherit(learner.model, parent.predictor.load_model().state_dict(), corpus.reviews)
        return learner

    state = None if only == NDCG else train(build, run.settings().train, run.url, stream, report)
    if only != MSE and NDCG in learners(run):
        next_item.learn(run, corpus, parent.ranker, device, stream, report)
    return state


def finish(run: RunFolder, corpus: Corpus) -> dict[str, Any]:
    """Score the best checkpoint, save that model, and write the report.

    Its parts are cut alike whatever does them, so the worker count cannot touch a figure.
    """
    settings, state = run.settings(), (checkpoints := Checkpoints(run.url)).latest()
    assert state is not None
    with stage("scoring ratings"):
        parent = _Parent.of(run, corpus)
        predictor = _terms(run, corpus, parent).trained(checkpoints.load(state.best_step, "weights"))
        predictions, figures = _rating_figures(predictor)
        if parent.predictor and figures["test"]:
            figures["test"]["baselines"]["parent"] = against_parent(predictor, predictions, parent.predictor)
    with stage("scoring lists"):
        ranked = None if settings.ranker.name == "none" else next_item.finish(run, corpus, parent.ranker)
        most = min(RANKED_ROWS, RANKED_PAIRS // corpus.manifest.items)
        liked = ranking_quality(predictor, most // 5 if corpus.parent else most)
    report = {
        "model": settings.model.name,
        "recipe": settings.recipe,
        "departures": departures(settings),
        "seed": settings.seed,
        "steps": state.step,
        "best_step": state.best_step,
        "resumed_from_step": state.resumed_from_step,
        "examples_per_second": state.timed_examples / state.timed_seconds if state.step else 0.0,
        **_execution([each for checkpoints in learners(run).values() if (each := checkpoints.latest())]),
        "trust": {name: weight.weight for name, weight in predictor.weights.items()},
        "shrinkage": predictor.shrinkage._asdict(),
        **figures,
        "ranking": liked,
        "next_item": ranked and ranked.figures,
    }
    storage.remove(f"{run.url}/report.json")
    with stage("saving"):
        # This frees the train view's tables, which grow with the reviews, before the other view's are made.
        predictor = replace(predictor, known=Known.of(predictor.corpus, predictor.settings))
        predictor.save(
            f"{run.url}/model", checkpoints.file(state.best_step, "weights"), ranked and ranked.rankers
        )
    (results := Writer(run.url)).array("test_predictions.npy", predictions)
    if ranked:
        results.array("test_ndcg.npy", ranked.gains)
    results.seal("report.json", report := report | {"seconds": stage_seconds()})
    storage.remove(f"{run.url}/terms")
    return report


def _execution(states: list[State]) -> dict[str, Any]:
    """What the learners ran on, and what they warned of."""
    found: dict[str, Any] = {"device": "cpu", "workers": 0}
    for state in states:
        found |= state.execution
    paths = {path for state in states for path in state.execution.get("fast_paths", [])}
    warnings = dict.fromkeys(warning for state in states for warning in state.warnings)
    return found | {"fast_paths": sorted(paths), "warnings": [*warnings]}


def _rating_figures(predictor: Predictor) -> tuple[np.ndarray, dict[str, Any]]:
    """The test predictions, and the report's fields on ratings. With none to judge by, they are null."""
    if not predictor.rates:
        return np.zeros(0), {"validation": None, "test": None, "verdict": "There are no ratings to predict."}
    validation = assess(predictor, Split.VALIDATION, predictor.predict_split(Split.VALIDATION))
    if len(predictions := predictor.predict_split(Split.TEST)) < FEWEST_ROWS:
        return predictions, {"validation": validation, "test": None, "verdict": "There are no test ratings."}
    test = assess(predictor, Split.TEST, predictions)
    judged = verdict(test, predictor.corpus.scale) if predictor.reads_text else "This model reads no text."
    return predictions, {"validation": validation, "test": test, "parts": parts(predictor), "verdict": judged}


def predict_test_split(run: RunFolder, corpus: Corpus, with_test_reviews: bool = False) -> np.ndarray:
    """A finished run's prediction for each rated test row among `common_reviews`.

    `with_test_reviews` lets the documents hold the very reviews that are predicted. It leaks on purpose.
    """
    rows = len((common := common_reviews(corpus)).rated(common.rows(Split.TEST)))
    if not with_test_reviews:
        return np.array(run.results().array("test_predictions.npy")[:rows])
    predictor = Predictor.load(run.url, "train")
    predictor.known.histories = Known.of(corpus, predictor.settings, Split.TRAIN, Split.TEST).histories
    return predictor.predict_split(Split.TEST)[:rows]
