"""Update a finished run with new reviews and items, or without some users, into a new run."""

import hashlib
import os
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets import storage
from transnets.config import BESIDE, override
from transnets.corpus import folder
from transnets.corpus.hashing import hash_strings
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.corpus.update import Changes, write_update
from transnets.errors import UserError
from transnets.jobs.paths import with_paths
from transnets.jobs.train import train
from transnets.models.registry import require_allowed
from transnets.permissions import confine
from transnets.predictor.known import Known
from transnets.progress import say, stage
from transnets.reading.catalogue import distinct_items
from transnets.reading.questions import read_questions
from transnets.reading.settings import LaterSettings
from transnets.reading.sources import list_files
from transnets.runs.folder import RunFolder, is_marked
from transnets.serving.frames import strings
from transnets.serving.intake import NO_NEWS, Intake, read_entries, read_new, select
from transnets.serving.recommender import Recommender

EXAMPLES, FEWEST_STEPS = 10, 50  # the networks train on so many examples for each row that has changed
SETTINGS = ("train.workers", "train.device", "train.max_steps", "run.track")  # that an update may be given


def update(
    run: str,
    target: str | None,
    reviews: Any = None,
    catalogue: Any = None,
    forget: Any = None,
    given: dict[str, Any] | None = None,
    allow_model: str | None = None,
) -> tuple[RunFolder, dict[str, Any]]:
    """The three changes are each a path or a table. `given` are SETTINGS, and `data` ones to read them."""
    if reviews is None and catalogue is None and forget is None:
        raise UserError("give --reviews, --catalogue or --forget")
    given = given or {}
    if others := [name for name in given if name not in SETTINGS and not name.startswith("data.")]:
        raise UserError(f"an update keeps its run's --{others[0]}; it takes {', '.join(SETTINGS)}")
    model = Recommender.open(run, "all", allow_model)
    old, files = model.predictor.corpus, model.predictor.files
    assert files
    parent = files.url.rpartition("/")[0]
    settings = model.predictor.settings if model.predictor.rates else RunFolder(parent).settings()
    require_allowed(settings.model.name, allow_model)
    reading = {name.removeprefix("data."): value for name, value in given.items() if name.startswith("data.")}
    changes = _read(
        model, reviews, catalogue, forget, override(LaterSettings(trained_on=settings.data.columns), reading)
    )

    fresh: dict[str, Any] = {f"data.{name}": None for name in ("source", "corpus", *BESIDE)}
    changed = len(changes.reviews) + len(changes.forgotten)
    steps = max(FEWEST_STEPS, EXAMPLES * changed // settings.train.scaled_batch_size)
    fresh |= {"run.dir": target, "train.max_steps": steps, "model.target_steps": 0}
    settings = with_paths(
        override(settings, fresh | {name: given[name] for name in SETTINGS if name in given})
    )
    target = str(settings.run.dir)
    if storage.within(target, parent) or storage.within(parent, target):
        raise UserError(
            f"--run.dir {target} must lie apart from the run that is updated, which is not changed"
        )

    url, tables = (
        f"{target}/corpus",
        (changes.reviews, changes.catalogue, pa.table([changes.forgotten], ["id"])),
    )
    source = [
        {"url": parent, "stamp": model.version, "as": "parent"},
        {"url": "the update", "stamp": _stamp(tables)},
    ]
    if is_marked(target, "run.json", url) and not storage.exists(f"{url}/manifest.json"):
        raise UserError(f"{target} holds another run; give a new --run.dir")
    if storage.exists(f"{url}/manifest.json") and Corpus(url).manifest.source != source:
        raise UserError(
            f"{target} holds an update of another run, or with other changes; give a new --run.dir"
        )
    paths = [file.url for file in list_files(os.fspath(reviews))] if _is_path(reviews) else []
    confine(target, [f"{files.url}/model.json", *paths])
    with stage("preparing"), folder.claim(url):
        if not storage.exists(f"{url}/manifest.json"):
            folder.sweep(url, write_update(old, changes, url, source).manifest)
    return train(override(settings, {"data.corpus": url}))


def _read(model: Recommender, reviews: Any, catalogue: Any, forget: Any, reading: LaterSettings) -> Changes:
    corpus, intake = model.predictor.corpus, Intake(NO_NEWS.reviews, Counter(), NO_NEWS.dropped)
    if reviews is not None:
        known = Known(corpus, corpus.reviews, corpus.reviews.rows(*Split), model.predictor.known.limit)
        intake = select(known, model.users, model.items.ids, read_new(model.predictor, reviews, reading))
        reasons = "".join(f"; {count:,} dropped for {reason}" for reason, count in intake.dropped.items())
        say(f"New reviews: {len(intake.reviews):,} taken{reasons}")
    entries = corpus.table("catalogue")
    if catalogue is not None:
        entries = distinct_items([read_entries(catalogue, reading, entries), entries])
    if _is_path(forget):
        forget = pa.concat_tables(read_questions(list_files(os.fspath(forget)), reading, ["user"]))
    forgotten = pc.unique(strings([] if forget is None else forget, "user", reading))
    if forget is not None:
        found = np.count_nonzero(model.users.numbers(forgotten) >= 0)
        say(f"Forgetting {len(forgotten):,} users, of whom the run knows {found:,}")
    return Changes(*intake, entries, forgotten)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _stamp(tables: tuple[pa.Table | None, ...]) -> str:
    """The same for the same rows, in any order."""
    sums = []
    for table in filter(None, tables):
        hashes = np.zeros(len(table), np.uint64)
        for column in table.columns:
            hashes = hash_strings(column.cast(pa.large_string()).fill_null(""), hashes)
        sums.append(int(hashes.sum()))
    return hashlib.sha256(repr(sums).encode()).hexdigest()
