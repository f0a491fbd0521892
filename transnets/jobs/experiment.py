"""What comparisons and sweeps share: checks before Ray starts, and one corpus for all their runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from transnets.config import Settings
from transnets.corpus.request import plan
from transnets.corpus.store import Corpus
from transnets.corpus.summary import describe
from transnets.experiments.folder import ExperimentFolder
from transnets.jobs.placement import require_examples, side_by_side
from transnets.jobs.prepare import prepare
from transnets.jobs.session import capacity, require_shared, start_ray
from transnets.jobs.train import corpus_cache
from transnets.progress import say
from transnets.runs.folder import RunFolder
from transnets.runs.lease import lease
from transnets.training.order import training_order
from transnets.training.stages import require_trainable


def check(folder: ExperimentFolder, settings: Settings) -> Corpus | None:
    """Refuse all that can be refused without Ray. Returns the corpus if it is prepared already."""
    require_examples(settings.train, settings.train.scaled_batch_size)
    folder.check()
    found = plan(settings.data, corpus_cache(folder.url))
    if not isinstance(found, Corpus):
        return None
    folder.check(found)
    require_trainable(found)
    return found


@contextmanager
def working_in(folder: ExperimentFolder, settings: Settings) -> Iterator[Corpus]:
    """Hold the folder, with Ray started and the corpus prepared."""
    with lease(folder.url):
        folder.check()  # another job may have come and gone in the meantime
        say(f"The results go to {folder.url}")
        start_ray()
        require_shared(folder.url, "--run.dir")
        side_by_side(settings.train, capacity(), 1)
        corpus = prepare(settings.data, corpus_cache(folder.url))
        say(describe(corpus.manifest))
        require_trainable(corpus)
        require_shared(corpus.url, "--data.corpus")
        folder.claim(corpus)
        yield corpus


def fit_among_others(run: RunFolder, settings: Settings, corpus: Corpus) -> None:
    """Only the workers reserve cores, and all of a run's at once, so runs may queue but cannot deadlock."""
    from transnets.jobs.fit import fit  # imports Ray, which must wait for start_ray()

    fit(run, corpus, settings.train, training_order(settings, corpus).batch_size, alone=False)
