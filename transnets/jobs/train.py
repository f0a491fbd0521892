"""The whole job: check the request, prepare the corpus if need be, train, and report."""

from functools import partial
from typing import Any

from transnets.config import Settings, resolve
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.jobs.job import Job
from transnets.jobs.places import with_places
from transnets.models.registry import find_model
from transnets.progress import say
from transnets.reading.sources import list_files
from transnets.runs.folder import RunFolder
from transnets.runs.watch import watching
from transnets.training.order import training_order
from transnets.training.stages import finish, start


def train(settings: Settings, frame: Any = None) -> tuple[RunFolder, dict[str, Any]]:
    """Start the run, go on with it, or just return its report, whichever its folder calls for.

    `frame` is a data frame or a Ray Dataset of reviews, in place of `data.source`.
    """
    settings = with_places(resolve(settings))
    run = RunFolder(str(settings.run.dir))
    find_model(settings.model.name)

    def finished() -> dict[str, Any] | None:
        return None if run.extends(settings) else run.report()

    if run.started() and _source_is_gone(settings):
        run.check(settings)
        if report := finished():
            return run, report
    job = Job(settings, partial(run.check, settings), frame)
    if job.prepared and (report := finished()):
        return run, report
    with job.working() as corpus:
        return run, finished() or _train(run, job.settings, corpus)


def _train(run: RunFolder, settings: Settings, corpus: Corpus) -> dict[str, Any]:
    from transnets.jobs.fit import fit  # imports Ray, which must wait for start_ray()

    start(run, settings, corpus)
    order = training_order(settings, corpus)
    with watching(run.url):
        fit(run, corpus, settings.train, order.batch_size)
    say("Scoring the best model")
    return finish(run, corpus)


def _source_is_gone(settings: Settings) -> bool:
    try:
        return settings.data.source is not None and not list_files(settings.data.source)
    except UserError:
        return True
