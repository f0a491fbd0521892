"""How every job that trains begins: refuse what can be refused, take the folder, and get the corpus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transnets import storage
from transnets.config import Settings, override
from transnets.corpus.request import plan
from transnets.corpus.store import Corpus
from transnets.corpus.summary import describe
from transnets.jobs.placement import place, require_examples
from transnets.jobs.places import corpus_cache, with_data
from transnets.jobs.prepare import build_on_ray, prepare_frame
from transnets.jobs.session import capacity, on_a_cluster, require_shared, start_ray
from transnets.lease import lease
from transnets.permissions import confine
from transnets.progress import say
from transnets.runs.folder import corpus_digest
from transnets.training.memory import require_memory
from transnets.training.stages import require_trainable


class Job:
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
    def working(self) -> Iterator[Corpus]:
        """Hold the folder, with Ray started and the corpus prepared."""
        data = self._data
        if isinstance(data, Corpus) and not storage.is_remote(data.url):
            data.files.verify()  # a bucket's files are verified as they are fetched
        confine(self._url, [f"{data.url}/manifest.json"] if isinstance(data, Corpus) else data.urls)
        with lease(self._url):
            # Another job may have come and gone in the meantime.
            self._guard(self._data if isinstance(self._data, Corpus) else None)
            say(f"The run is in {self._url}")
            start_ray()
            require_shared(self._url, "--run.dir")
            place(self.settings.train, capacity(), self.settings.train.scaled_batch_size)
            corpus = self._data if isinstance(self._data, Corpus) else build_on_ray(self._data)
            say(describe(corpus.manifest))
            if not self.prepared:
                self._guard(corpus)
                require_trainable(corpus, self.settings)
                require_memory(self.settings, corpus.reviews, not on_a_cluster())
            require_shared(corpus.url, "--data.corpus")
            yield corpus
