"""The ranker's part in each stage of a run. Its words, checkpoints and curves lie in the run's `ranker/`."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from transnets import storage
from transnets.config import Settings
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.evaluation.ranking import ranking_figures
from transnets.models.registry import TRAINED_RANKERS
from transnets.predictor.known import reviews_for
from transnets.ranking.baselines import CLOSED_FORM, SASREC, Sequential, tuned
from transnets.ranking.fitting import fit_ranker
from transnets.ranking.lists import Lister
from transnets.ranking.network import Design, Network
from transnets.ranking.ranker import Ranker
from transnets.ranking.timeline import Timeline
from transnets.ranking.words import Words
from transnets.runs.folder import FORMAT, RunFolder
from transnets.stored import Damaged, Reader, Writer
from transnets.training.checkpoints import Checkpoints
from transnets.training.loop import Report
from transnets.training.order import Stream
from transnets.training.ranking import best_network, train_network

DESIGNS = dict(zip(TRAINED_RANKERS, (Design(), SASREC), strict=True))
UPDATE_RATE = 0.3  # of the learning rates, when going on from an older run's weights
# The report ranks every test row, unless that is more than so many scores. An update's is quicker.
REPORT_SCORES, UPDATE_ROWS, VALIDATION_ROWS = 5 * 10**9, 5000, 5000


class Finished(NamedTuple):
    figures: dict[str, Any]  # the report's `next_item`
    gains: np.ndarray  # each user's NDCG@10 on the test rows, for paired tests between runs
    rankers: dict[str, Ranker]  # to be stored, by their views


def folder_of(run: RunFolder) -> str:
    return f"{run.url}/ranker"


def trained(run: RunFolder) -> bool:
    """The ranker plans its own steps, unless the settings give their number."""
    train, state = run.settings().train, Checkpoints(folder_of(run)).latest()
    epochs, steps = state.limits if state and state.finished and state.limits else (None, None)
    return epochs == train.max_epochs and train.max_steps in (None, steps)


def inputs(run: RunFolder, corpus: Corpus, parent: Ranker | None) -> tuple[Timeline, Words]:
    """Worked out once, for all workers. An update keeps its words: their topics' run may go."""
    reviews, url = reviews_for(corpus, run.settings()), f"{run.url}/terms/timeline"
    try:
        files = Reader.of(url, "timeline.json", "the timeline", FORMAT)
        timeline = Timeline(reviews, files.array("order.npy"), files.array("starts.npy"))
        timeline.training = files.array("training.npy")
    except Damaged:  # or not there yet
        timeline, writer = Timeline(reviews), Writer(url)
        for name in ("order", "starts", "training"):
            writer.array(f"{name}.npy", getattr(timeline, name))
        writer.seal("timeline.json", {"format": FORMAT})
    url = f"{run.url}/{'ranker' if storage.within(corpus.url, run.url) else 'terms'}/words"
    try:
        words = Words.load(Reader.of(url, "words.json", "the words", FORMAT), "arrays")
    except Damaged:
        words = Words.fit(
            reviews, corpus.catalogue, len(corpus.vocabulary), parent.lexicon if parent else None
        )
        words.save(writer := Writer(url), "arrays")
        writer.seal("words.json", {"format": FORMAT})
    return timeline, words


def learn(
    run: RunFolder,
    corpus: Corpus,
    parent: Ranker | None,
    device: torch.device,
    stream: Stream,
    report: Report | None,
) -> None:
    design, folder = _design(settings := run.settings()), folder_of(run)
    if parent:
        rates = {name: UPDATE_RATE * getattr(design, name) for name in ("learning_rate", "id_learning_rate")}
        design = replace(design, **rates)
    timeline, words = inputs(run, corpus, parent)
    train_network(
        timeline, words, design, settings.train, settings.seed, folder, device, stream, report, parent
    )


def finish(run: RunFolder, corpus: Corpus, parent: Ranker | None) -> Finished:
    settings, rankers = run.settings(), {}
    lister: Lister
    figures: dict[str, Any] = {"ranker": (name := settings.ranker.name)}
    if name in CLOSED_FORM:
        timeline = Timeline(reviews_for(corpus, settings))
        figures["settings"] = (lister := tuned(name, timeline)).settings
    else:
        (timeline, words), network = (
            inputs(run, corpus, parent),
            best_network(folder_of(run), _design(settings)),
        )
        state = Checkpoints(folder_of(run)).latest()
        assert state
        figures |= {"steps": state.step, "best_step": state.best_step, "warnings": state.warnings}
        figures["examples_per_second"] = state.timed_examples / (state.timed_seconds or 1)
        if name == "sasrec":
            lister = Sequential(timeline, words, network)
        else:
            # A blend that was fitted with no catalogue knows nothing of the worth of its words.
            if parent and parent.items.table["listed.weights"].any() == words.listed.weights.any():
                lister = _blended_as(parent, timeline, words, network)
            else:
                lister = fit_ranker(timeline, words, network, settings.seed)
            rankers = {"train": lister, "all": _knowing_all(lister, corpus, network)}
    others: dict[str, Lister] = {} if name == "popularity" else {"popularity": tuned("popularity", timeline)}
    most = UPDATE_ROWS if parent else REPORT_SCORES // timeline.reviews.items
    cutoffs = settings.ranker.cutoffs
    figures["validation"], _ = ranking_figures(
        lister, {}, timeline, Split.VALIDATION, cutoffs, min(most, VALIDATION_ROWS) // (5 if parent else 1)
    )
    others |= {"parent": parent} if parent else {}
    figures["test"], gains = ranking_figures(lister, others, timeline, Split.TEST, cutoffs, most)
    return Finished(figures, gains, rankers)


def _design(settings: Settings) -> Design:
    given = {name: value for name, value in asdict(settings.ranker).items() if value is not None}
    design = DESIGNS[given.pop("name")]
    given.pop("cutoffs")
    if "epochs" in given:
        given["fewest_epochs"] = given["epochs"]
    return replace(design, **given)


def _blended_as(other: Ranker, timeline: Timeline, words: Words, network: Network) -> Ranker:
    return replace(Ranker.of(timeline, words, network), blend=other.blend, welcome=other.welcome)


def _knowing_all(ranker: Ranker, corpus: Corpus, network: Network) -> Ranker:
    """The same network and blends, with items' words, neighbours and counts from all three splits."""
    reviews = ranker.timeline.reviews
    reviews = replace(reviews, split=np.full_like(reviews.split, Split.TRAIN))
    words = Words.fit(reviews, corpus.catalogue, len(corpus.vocabulary), ranker.lexicon)
    return _blended_as(
        ranker, Timeline(reviews, ranker.timeline.order, ranker.timeline.starts), words, network
    )
