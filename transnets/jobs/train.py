"""The whole job: check the request, prepare the corpus if need be, train, and report."""

import time
import uuid
from typing import Any

from transnets import storage
from transnets.config import Settings, override, resolve
from transnets.corpus.demo import demo_source
from transnets.corpus.request import plan
from transnets.corpus.store import Corpus
from transnets.corpus.summary import describe
from transnets.errors import UserError
from transnets.jobs.placement import place, require_examples
from transnets.jobs.prepare import prepare
from transnets.jobs.session import capacity, lasting, require_shared, start_ray
from transnets.models.catalogue import find_model
from transnets.progress import say
from transnets.reading.sources import list_files
from transnets.runs.folder import RunFolder
from transnets.runs.lease import lease
from transnets.runs.watch import watching
from transnets.training.order import training_order
from transnets.training.stages import finish, require_trainable, start


def train(settings: Settings) -> tuple[RunFolder, dict[str, Any]]:
    """Start the run, go on with it, or just return its report, whichever its folder calls for."""
    settings = _with_places(resolve(settings))
    assert settings.run.dir is not None
    run, cache = RunFolder(settings.run.dir), corpus_cache(settings.run.dir)
    find_model(settings.model.name)
    require_examples(settings.train, settings.train.scaled_batch_size)
    run.check(settings)
    settings = _with_data(settings)
    if (report := run.report()) and _source_is_gone(settings):
        return run, report
    if isinstance(found := plan(settings.data, cache), Corpus):
        run.check_corpus(found)
        require_trainable(found)
        if report:
            return run, report

    with lease(run.url):
        run.check(settings)  # another job may have come and gone in the meantime
        say(f"The run is in {run.url}")
        start_ray()
        require_shared(run.url, "--run.dir")
        place(settings.train, capacity(), settings.train.scaled_batch_size)
        corpus = prepare(settings.data, cache)
        say(describe(corpus.manifest))
        run.check_corpus(corpus)
        return run, run.report() or _train(run, settings, corpus)


def _train(run: RunFolder, settings: Settings, corpus: Corpus) -> dict[str, Any]:
    from transnets.jobs.fit import fit  # imports Ray, which must wait for start_ray()

    require_shared(corpus.url, "--data.corpus")
    start(run, settings, corpus)
    order = training_order(settings, corpus)
    with watching(run.url, order.last_step(settings)):
        fit(run, corpus, settings.train, order.batch_size)
    say("Scoring the best model")
    return finish(run, corpus)


def _source_is_gone(settings: Settings) -> bool:
    try:
        return settings.data.source is not None and not list_files(settings.data.source)
    except UserError:
        return True


def locate(settings: Settings) -> Settings:
    """Give every place its default, and a form that means the same on every worker."""
    return _with_data(_with_places(settings))


def _with_data(settings: Settings) -> Settings:
    if settings.data.source is not None or settings.data.corpus is not None:
        return settings
    say("No --data.source was given, so this trains on generated reviews")
    return override(settings, {"data.source": demo_source(corpus_cache(str(settings.run.dir)))})


def _with_places(settings: Settings) -> Settings:
    source, corpus = settings.data.source, settings.data.corpus
    if settings.run.dir is None:
        run = f"{lasting(storage.root())}/runs/{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    else:
        run = lasting(settings.run.dir)
    if corpus is not None:  # a corpus that came with the job is read where it lies
        corpus = storage.absolute(corpus) if source is None else lasting(corpus)
    return override(
        settings, {"run.dir": run, "data.source": source and storage.absolute(source), "data.corpus": corpus}
    )


def corpus_cache(run: str) -> str:
    """Where corpora go unless one is named. A run in a bucket must not depend on one node's disk."""
    root = lasting(storage.root())
    return f"{run}/.corpora" if storage.is_remote(run) and not storage.is_remote(root) else f"{root}/corpora"
