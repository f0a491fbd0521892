"""`transnets.train` and `transnets.prepare`: from Python's arguments to the jobs that the commands run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transnets.config import Settings, flatten, resolve
from transnets.corpus.store import Corpus
from transnets.errors import UserError, explained, interruptible
from transnets.evaluation.report import describe
from transnets.flags import from_mapping
from transnets.jobs import prepare as preparing
from transnets.jobs.paths import for_preparing
from transnets.jobs.session import as_guest

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. It prints as its report, and stands for its folder, as in `transnets.load(run)`."""

    folder: str
    report: dict[str, Any]  # as in report.json

    def __fspath__(self) -> str:
        return self.folder

    def __repr__(self) -> str:
        return f"{describe(self.report)}\nThe run is in {self.folder}"


def train(reviews: Any, run: Folder, settings: Mapping[str, Any] | None, callbacks: Sequence[Any]) -> Run:
    from transnets.jobs import train as training  # imports torch, which preparing does not need

    if callbacks:
        from ray.train import UserCallback

        if not isinstance(callbacks, Sequence) or not all(isinstance(c, UserCallback) for c in callbacks):
            raise UserError(f"callbacks must be a list of ray.train.UserCallback objects, not {callbacks!r}")
    with interruptible(), explained(), as_guest():
        folder, report = training.train(*_request(reviews, settings, {"run.dir": run}), callbacks or ())
    return Run(folder.url, report)


def update(run: str, new_run: Folder, settings: Mapping[str, Any] | None, **changes: Any) -> Run:
    from transnets.jobs import update as updating

    given = flatten(settings or {})
    from_mapping(given)
    with interruptible(), explained(), as_guest():
        folder, report = updating.update(
            run, None if new_run is None else os.fspath(new_run), given=given, **changes
        )
    return Run(folder.url, report)


def prepare(reviews: Any, corpus: Folder, settings: Mapping[str, Any] | None) -> Corpus:
    with interruptible(), explained(), as_guest():
        chosen, frame = _request(reviews, settings, {"data.corpus": corpus})
        data, cache = for_preparing(resolve(chosen).data)
        return (
            preparing.prepare(data, cache) if frame is None else preparing.prepare_frame(frame, data, cache)
        )


def _request(
    reviews: Any, settings: Mapping[str, Any] | None, places: dict[str, Folder]
) -> tuple[Settings, Any]:
    """The settings, in which the arguments override the mapping, and the frame if the reviews are one."""
    if not isinstance(settings, Mapping | None):
        raise UserError(f"settings must be a mapping, as in {{'train.workers': 2}}, not {settings!r}")
    values = flatten(settings or {}) | {name: place for name, place in places.items() if place is not None}
    frame = None
    if isinstance(reviews, str | os.PathLike):
        values["data.source"] = reviews
    elif isinstance(reviews, Corpus):
        values |= {"data.source": None, "data.corpus": reviews.url}
    elif reviews is not None:
        values["data.source"], frame = None, reviews
    return from_mapping(values, has_frame=frame is not None), frame
