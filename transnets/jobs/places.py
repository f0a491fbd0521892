"""Where a job reads and writes: each place's default, in a form that means the same on every worker."""

import time
import uuid

from transnets import storage
from transnets.config import BESIDE, DataSettings, Settings, override
from transnets.corpus.demo import demo_source
from transnets.jobs.session import lasting
from transnets.progress import say


def with_places(settings: Settings) -> Settings:
    source, corpus = settings.data.source, settings.data.corpus
    if settings.run.dir is None:
        run = f"{lasting(storage.root())}/runs/{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    else:
        run = lasting(settings.run.dir)
    if corpus is not None:  # a corpus that came with the job is read where it lies
        corpus = storage.absolute(corpus) if source is None else lasting(corpus)
    files = {
        f"data.{name}": storage.absolute(url)
        for name in ("source", *BESIDE)
        if (url := getattr(settings.data, name))
    }
    return override(settings, files | {"run.dir": run, "data.corpus": corpus})


def with_data(settings: Settings) -> Settings:
    if settings.data.source is not None or settings.data.corpus is not None:
        return settings
    say("No --data.source was given, so this trains on generated reviews")
    return override(settings, {"data.source": demo_source(corpus_cache(str(settings.run.dir)))})


def locate(settings: Settings) -> Settings:
    return with_data(with_places(settings))


def for_preparing(data: DataSettings) -> tuple[DataSettings, str]:
    """The settings and the corpus cache of a job that only prepares, and so has no run's folder."""
    data = override(data, {"corpus": data.corpus and lasting(data.corpus)})
    return data, f"{lasting(storage.root())}/corpora"


def corpus_cache(run: str) -> str:
    """Where corpora go unless one is named. A run in a bucket must not depend on one node's disk."""
    root = lasting(storage.root())
    return f"{run}/.corpora" if storage.is_remote(run) and not storage.is_remote(root) else f"{root}/corpora"
