"""A server's model: one thread answers its requests in batches, and another watches for a newer run."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from transnets import storage
from transnets.errors import UserError
from transnets.runs.folder import RunFolder
from transnets.serving.recommender import Recommender

type Answer = Callable[[Recommender, Sequence[Any]], Sequence[Any]]  # from requests to one result for each

WATCH_SECONDS = 2.0
MOST_WAITING = 256  # requests
PATIENCE_SECONDS = 2.0  # after which a request that is still waiting is refused

log = logging.getLogger("uvicorn.error")


class Busy(Exception):
    """More is asked than can be answered in time."""


class Waiting(NamedTuple):
    answer: Answer
    request: Any
    future: asyncio.Future[tuple[Any, str]]
    since: float


def newest_run(url: str, served: str = "") -> str:
    """`url`, or if that is a folder of runs, the last by name that has a model.

    The run that is being `served` counts even while its model is made again, so a server never steps back.
    """
    for name in [] if storage.exists(f"{url}/run.json") else storage.names(url)[::-1]:
        run = f"{url}/{name}"
        if storage.exists(f"{run}/run.json" if run == served else f"{run}/model/model.json"):
            return run
    return url


class LiveModel:
    def __init__(self, url: str, allow_model: str | None = None) -> None:
        self._url, self._allow_model = url, allow_model
        self._run = newest_run(url)
        self.model = self._load(self._run)
        self.failed_loads, self._failure = 0, ""
        self._batches: dict[Hashable, list[Waiting]] = {}
        self._count, self._thread = 0, ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    async def ask(self, answer: Answer, request: Any, alike: Hashable | None = None) -> tuple[Any, str]:
        """The result, and the version of the model that gave it. Requests that are `alike` share a batch."""
        if self._count >= MOST_WAITING:
            raise Busy
        waiting = Waiting(answer, request, asyncio.get_running_loop().create_future(), time.monotonic())
        self._batches.setdefault(object() if alike is None else (answer, alike), []).append(waiting)
        self._count += 1
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await waiting.future

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """Move to a newer run once it has loaded and answered. Until then, keep this one."""
        try:
            if RunFolder(run := newest_run(self._url, self._run)).model()[0].version != self.model.version:
                self.model, self._run = self._load(run), run
                log.info("Now serving %s, version %s", run, self.model.version)
            self._failure = ""
        except Exception as error:
            if self._failure != (failure := str(error)):
                log.warning("Still serving version %s: %s", self.model.version, failure)
                self.failed_loads, self._failure = self.failed_loads + 1, failure

    async def _work(self) -> None:
        while self._batches:
            batch, model = self._batches.pop(next(iter(self._batches))), self.model
            try:
                if time.monotonic() - batch[0].since > PATIENCE_SECONDS:
                    raise Busy
                requests = [waiting.request for waiting in batch]
                results = await asyncio.wrap_future(self._thread.submit(batch[0].answer, model, requests))
            except Exception as error:
                results = [error] * len(batch)
            self._count -= len(batch)
            for waiting, result in zip(batch, results, strict=True):
                if waiting.future.done():  # its client has gone
                    continue
                if isinstance(result, Exception):
                    waiting.future.set_exception(result)
                else:
                    waiting.future.set_result((result, model.version))

    def _load(self, run: str) -> Recommender:
        """Every file is verified and every kernel compiled, so that no request has to wait for that."""
        model = Recommender.open(run, "all", self._allow_model)
        assert model.predictor.files
        for path in model.predictor.files.checksums:
            model.predictor.files.buffer(path)
        user, item = model.users.names[0].as_py(), model.items.ids.names[0].as_py()
        model.recommend(user, history=[item], why=True)
        for call in lambda: model.similar(item), lambda: model.search("a"), lambda: model.predict(user, item):
            with suppress(UserError):  # not every run can answer everything
                call()
        return model
