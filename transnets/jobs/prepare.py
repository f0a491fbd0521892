"""Prepare a corpus, with the tasks of each stage on Ray Data."""

import sys
from functools import partial
from typing import Any

from transnets import storage
from transnets.config import DataSettings
from transnets.corpus.request import Request, plan, plan_files
from transnets.corpus.store import Corpus
from transnets.jobs.paths import require_shared
from transnets.jobs.session import start_ray
from transnets.jobs.tasks import map_blocks, on_ray
from transnets.progress import Progress
from transnets.reading.layouts import REVIEW
from transnets.reading.tables import column_labels, frame_layout


def prepare(data: DataSettings, cache: str) -> Corpus:
    """The corpus that `data` describes: at `data.corpus`, or else in a folder under `cache`.

    One that is there already is opened without Ray.
    """
    found = plan(data, cache)
    return found if isinstance(found, Corpus) else build_on_ray(found)


def prepare_frame(frame: Any, data: DataSettings, cache: str) -> Corpus:
    """The same for the reviews in a data frame or a Ray Dataset. A Dataset's blocks stay on the workers."""
    from transnets.corpus import frames  # imports Numba

    parent = storage.absolute(data.corpus or cache)
    is_dataset = isinstance(frame, getattr(sys.modules.get("ray.data"), "Dataset", ()))
    if is_dataset:
        start_ray()
        require_shared(parent, "--data.corpus")
    layout = frame_layout((frame.columns() or []) if is_dataset else column_labels(frame), data, REVIEW)
    with frames.scratch(parent) as folder:
        store, parts = partial(frames.store, layout, folder), []
        with Progress("reading the data frame", None, "bytes") as progress:
            for part in map_blocks(store, frame) if is_dataset else store(frame):
                parts.append(part)
                progress.advance(part.size)
        found = plan_files(frames.as_files(layout, parts), data, cache)
        return found if isinstance(found, Corpus) else build_on_ray(found)


def build_on_ray(request: Request) -> Corpus:
    from transnets.corpus.build import build  # imports Numba, which opening a corpus does not need

    start_ray()
    if request.data.source is not None:
        require_shared(request.files[0].url, "--data.source")
    require_shared(request.url, "--data.corpus")
    return build(request, on_ray)
