"""Predict on Ray Data: a task for each stretch of the pairs, which writes one Parquet file."""

import pickle
import re
import uuid
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from transnets import storage
from transnets.errors import UserError
from transnets.jobs.paths import persistent_path, require_shared
from transnets.jobs.session import start_ray
from transnets.jobs.tasks import on_ray, with_model
from transnets.permissions import confine
from transnets.progress import Progress
from transnets.reading.layouts import PAIR
from transnets.reading.questions import read_questions
from transnets.reading.records import is_parquet
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import SourceFile, list_files
from transnets.reading.tables import split_parquet
from transnets.serving.output import write_tables
from transnets.serving.queries import BatchQuery, written

if TYPE_CHECKING:
    from transnets.serving.recommender import Recommender

TASK_PAIRS = 1_000_000
DONE = "_SUCCESS"
OWN_FILE = re.compile(
    rf"part-\d{{6}}\.parquet|{DONE}|\.[0-9a-f]{{32}}\.partial"
)  # the last is a file or a folder

_loaded: dict[str, "Recommender"] = {}  # in a worker: the model of the latest job, by that job's name


def predict(query: BatchQuery, source: str) -> str:
    """The files, in the order of their names, hold the pairs in the order of the input."""
    output, files = persistent_path(str(query.output)), list_files(source)
    earlier = _earlier_files(output, query.files(), query.overwrite)
    next(read_questions(files, query.reading, PAIR))
    model = pickle.dumps(query.model())  # whatever is wrong with it shows before Ray starts
    parts = [part for file in files for part in _stretches(file)]

    start_ray()
    for name, url in {
        "the run": storage.absolute(query.run),
        "the pairs": files[0].url,
        "--output": output,
    }.items():
        require_shared(url, name)
    job, rows, cold = uuid.uuid4().hex, 0, 0
    staging = (
        f"{output}/.{job}.partial" if earlier else output
    )  # earlier scores stay until all new ones are there
    if earlier:
        confine(staging, [f"{output}/{name}" for name in earlier])
    score = with_model(query.allow_model, _score) if query.allow_model else _score
    try:
        with Progress("scoring", len(parts), "parts") as progress:
            for counts in on_ray(partial(score, model, job, query.reading, staging), list(enumerate(parts))):
                rows, cold = rows + counts[0], cold + counts[1]
                progress.advance(1)
    except BaseException:
        if earlier:
            storage.remove(staging)
        raise
    if earlier:
        filesystem, path = storage.locate(output)
        place = filesystem.cp_file if storage.is_remote(output) else filesystem.mv
        storage.remove(f"{output}/{DONE}")
        for name in (names := [_name(number) for number in range(len(parts))]):
            place(f"{path}/.{job}.partial/{name}", f"{path}/{name}")
        for name in {*earlier, f".{job}.partial"} - {*names}:
            storage.remove(f"{output}/{name}")
    storage.write_bytes(f"{output}/{DONE}", b"")
    return written(rows, cold, "predictions", output)


def _name(part: int) -> str:
    return f"part-{part:06d}.parquet"


def _stretches(file: SourceFile) -> list[SourceFile]:
    """Only Parquet can be read from the middle."""
    groups: list[SourceFile] = list(split_parquet(file, TASK_PAIRS)) if is_parquet(file) else []
    return groups or [file]


def _earlier_files(output: str, inputs: list[str], overwrite: bool) -> list[str]:
    """What an earlier job left in the folder. Anything else is refused."""
    names = storage.names(output)
    if not all(map(OWN_FILE.fullmatch, names)):
        raise UserError(f"--output {output} holds files that this command did not write; give a new folder")
    if any(storage.within(url, output) for url in inputs) or storage.within(output, inputs[0]):
        raise UserError(f"--output {output} holds the pairs themselves, or other input; give a new folder")
    if names and not overwrite:
        raise UserError(f"--output {output} holds predictions already; give a new folder, or add --overwrite")
    return names


def _score(
    model: bytes, job: str, reading: SourceSettings, folder: str, task: tuple[int, SourceFile]
) -> Iterator[tuple[int, int]]:
    """A task that Ray runs again writes the same file again, so no pair is lost or doubled."""
    if job not in _loaded:
        _loaded.clear()
        _loaded[job] = pickle.loads(model)
    number, part = task
    answers = map(_loaded[job].predict, read_questions([part], reading, PAIR))
    yield write_tables(answers, f"{folder}/{_name(number)}")
