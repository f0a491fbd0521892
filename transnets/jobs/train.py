"""A training job: refuse what can be refused, take the folder, get the corpus, train, and report."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from transnets import storage
from transnets.config import Settings, override, resolve
from transnets.corpus.request import plan
from transnets.corpus.store import Corpus
from transnets.corpus.summary import describe
from transnets.errors import UserError
from transnets.jobs.paths import corpus_cache, require_shared, with_data, with_paths
from transnets.jobs.placement import capacity, place, require_examples
from transnets.jobs.prepare import build_on_ray, prepare_frame
from transnets.jobs.session import launching, on_a_cluster, start_ray, submitted_with, usable_cores
from transnets.lease import lease
from transnets.models.registry import find_model, refuse_ignored
from transnets.permissions import confine
from transnets.progress import add_seconds, say, stage
from transnets.reading.sources import list_files
from transnets.runs.folder import RunFolder, corpus_digest
from transnets.runs.watch import Terminal, Tracker, tracking
from transnets.training.memory import require_memory
from transnets.training.stages import finish, require_trainable, start


def train(
    settings: Settings, frame: Any = None, callbacks: Sequence[Any] = ()
) -> tuple[RunFolder, dict[str, Any]]:
    """Start the run, go on with it, or just return its report, whichever its folder calls for.

    `frame` is a data frame or a Ray Dataset of reviews, in place of `data.source`.
    """
    given, settings = settings, with_paths(resolve(settings))
    run = RunFolder(str(settings.run.dir))
    find_model(settings.model.name)
    if not run.started():
        refuse_ignored(given)

    def finished() -> dict[str, Any] | None:
        return None if run.extends(settings) else run.report()

    if run.started() and _source_is_gone(settings):
        run.check(settings)
        if report := finished():
            return run, report
    job = Job(settings, partial(run.check, settings), frame)
    if job.prepared and (report := finished()):
        return run, report
    with job.working() as (corpus, tracker):
        from transnets.jobs.fit import fit  # imports Ray, which a refusal need not wait for
        from transnets.jobs.spread import off_driver

        if not (report := finished()):
            off_driver(partial(start, run, job.settings, corpus), corpus, settings.model.name)
            with stage("training"), Terminal(in_full=True) as terminal:
                fit(run, corpus, job.settings, [terminal, tracker, _timing_the_start()], callbacks)
            say("Scoring the best model")
            report = off_driver(partial(finish, run, corpus), corpus, settings.model.name)
        tracker.add("report.json", report)
        return run, report


def _timing_the_start() -> Callable[[dict[str, Any]], None]:
    """A listener that counts the time up to the workers' first report as a stage of its own."""
    began = [time.monotonic()]

    def listen(report: dict[str, Any]) -> None:
        if began and "started" in report:
            taken = time.monotonic() - began.pop()
            add_seconds({"starting workers": taken, "training": -taken})

    return listen


def _source_is_gone(settings: Settings) -> bool:
    try:
        return settings.data.source is not None and not list_files(settings.data.source)
    except UserError:
        return True


class Job:
    """How `train`, `compare` and `tune` all begin."""

    def __init__(self, settings: Settings, guard: Callable[[Corpus | None], None], frame: Any = None) -> None:
        """Check the request, without Ray unless a `frame` or a Ray Dataset of reviews has to be prepared.

        `guard` refuses the job's folder if it holds other work, or work on another corpus.
        """
        self._url, self._guard = str(settings.run.dir), guard
        require_examples(settings.train, settings.train.scaled_batch_size)
        require_memory(settings, None, trains_here := not on_a_cluster())
        guard(None)
        cache = corpus_cache(self._url)
        if frame is None:
            self.settings = with_data(settings)
            self._data = plan(self.settings.data, cache, corpus_digest(self._url))
        else:
            self._data = prepare_frame(frame, settings.data, cache)
            self.settings = override(settings, {"data.corpus": self._data.url})
        if isinstance(self._data, Corpus):
            guard(self._data)
            require_trainable(self._data, settings)
            require_memory(settings, self._data.reviews, trains_here)

    @property
    def prepared(self) -> bool:
        """Whether the corpus is there already, and so is known to be the one that the folder began with."""
        return isinstance(self._data, Corpus)

    @contextmanager
    def working(self) -> Iterator[tuple[Corpus, Tracker]]:
        """Hold the folder, with Ray started and the corpus prepared."""
        data = self._data
        if isinstance(data, Corpus) and not storage.is_remote(data.url):
            data.files.verify()  # a bucket's files are verified as they are fetched
        confine(self._url, [f"{data.url}/manifest.json"] if isinstance(data, Corpus) else data.urls)
        with lease(self._url), tracking(self.settings) as tracker:
            # Another job may have come and gone in the meantime.
            self._guard(self._data if isinstance(self._data, Corpus) else None)
            say(f"The run is in {self._url}")
            with stage("starting Ray"):
                start_ray()
            require_shared(self._url, "--run.dir")
            place(
                self.settings.train,
                capacity(self.settings.train.device),
                self.settings.train.scaled_batch_size,
            )
            with stage("preparing"):
                corpus = self._data if isinstance(self._data, Corpus) else build_on_ray(self._data)
            say(describe(corpus.manifest))
            if not self.prepared:
                self._guard(corpus)
                require_trainable(corpus, self.settings)
                require_memory(self.settings, corpus.reviews, not on_a_cluster())
            require_shared(corpus.url, "--data.corpus")
            if (job := submitted_with()) is not None and "OMP_NUM_THREADS" not in job.get("env_vars", {}):
                torch.set_num_threads(usable_cores())  # Ray gives a submitted job one thread
            with launching():
                yield corpus, tracker
