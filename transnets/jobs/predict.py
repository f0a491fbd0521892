"""Predict on Ray Data: a task for each stretch of the pairs, which writes one Parquet file."""

import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from transnets import storage
from transnets.errors import UserError
from transnets.inference.asking import Asking, written
from transnets.inference.output import write_tables
from transnets.jobs.session import lasting, require_shared, start_ray
from transnets.jobs.tasks import on_ray
from transnets.progress import Progress
from transnets.reading.layouts import PAIR
from transnets.reading.questions import read_questions
from transnets.reading.records import is_parquet
from transnets.reading.sources import SourceFile, list_files
from transnets.reading.tables import split_parquet

if TYPE_CHECKING:
    from transnets.inference.recommender import Recommender

TASK_PAIRS = 1_000_000
DONE = "_SUCCESS"
OWN_FILE = re.compile(rf"part-\d{{6}}\.parquet|{DONE}|\.[0-9a-f]{{32}}\.partial")

_loaded: dict[str, "Recommender"] = {}  # in a worker: the model of the latest job, by that job's name


def predict(asking: Asking, source: str) -> str:
    """The files, in the order of their names, hold the pairs in the order of the input."""
    output, files = lasting(str(asking.output)), list_files(source)
    earlier = _earlier_files(output, files, asking.overwrite)
    next(read_questions(files, asking.reading, PAIR))
    asking.model()  # whatever is wrong with the run or the new reviews shows before Ray starts
    parts = [part for file in files for part in _stretches(file)]

    start_ray()
    reviews = asking.reviews and storage.absolute(asking.reviews)
    asking = replace(asking, run=storage.absolute(asking.run), reviews=reviews, output=output)
    places = {"the run": asking.run, "the pairs": files[0].url, "--reviews": reviews, "--output": output}
    for name, url in places.items():
        if url:
            require_shared(url, name)
    for name in earlier:
        storage.remove(f"{output}/{name}")
    rows = cold = 0
    with Progress("scoring", len(parts), "parts") as progress:
        for counts in on_ray(partial(_score, asking, uuid.uuid4().hex), list(enumerate(parts))):
            rows, cold = rows + counts[0], cold + counts[1]
            progress.advance(1)
    storage.write_bytes(f"{output}/{DONE}", b"")
    return written(rows, cold, "predictions", output)


def _stretches(file: SourceFile) -> list[SourceFile]:
    """Only Parquet can be read from the middle."""
    groups: list[SourceFile] = list(split_parquet(file, TASK_PAIRS)) if is_parquet(file) else []
    return groups or [file]


def _earlier_files(output: str, inputs: list[SourceFile], overwrite: bool) -> list[str]:
    """What an earlier job left in the folder, its mark of success first. Anything else is refused."""
    names = storage.names(output)
    if not all(map(OWN_FILE.fullmatch, names)):
        raise UserError(f"--output {output} holds files that this command did not write; give a new folder")
    if any(file.url.startswith(f"{output}/") for file in inputs):
        raise UserError(f"--output {output} holds the pairs themselves; give a new folder")
    if names and not overwrite:
        raise UserError(f"--output {output} holds predictions already; give a new folder, or add --overwrite")
    return names


def _score(asking: Asking, job: str, task: tuple[int, SourceFile]) -> Iterator[tuple[int, int]]:
    """A task that Ray runs again writes the same file again, so no pair is lost or doubled."""
    if job not in _loaded:
        _loaded.clear()
        _loaded[job] = asking.model()
    number, part = task
    answers = map(_loaded[job].predict, read_questions([part], asking.reading, PAIR))
    yield write_tables(answers, f"{asking.output}/part-{number:06d}.parquet")
