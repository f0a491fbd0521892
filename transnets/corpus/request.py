"""What a job asks for, checked before any work starts: these files, with these settings, in this folder."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from transnets import storage
from transnets.config import DataSettings, flatten
from transnets.corpus import folder
from transnets.corpus.store import FORMAT, Corpus
from transnets.errors import UserError
from transnets.reading.catalogue import review_files
from transnets.reading.reviews import check_source, read_reviews
from transnets.reading.sources import SourceFile, list_files
from transnets.reading.tables import FRAME, StoredFrame


@dataclass(frozen=True)
class Request:
    data: DataSettings
    files: Sequence[SourceFile]
    url: str
    scale: tuple[float, float] | None  # of the ratings, if the source's layout fixes it

    def finished(self) -> Corpus | None:
        return folder.finished(self.url, identify(self.files), shaping(self.data))


def plan(data: DataSettings, cache: str) -> Corpus | Request:
    """The corpus if it is there already, or else the request to build it."""
    if data.source is None:
        return _open(data)
    return plan_files(review_files(list_files(data.source, data.corpus or cache), data), data, cache)


def plan_files(files: Sequence[SourceFile], data: DataSettings, cache: str) -> Corpus | Request:
    url = storage.absolute(data.corpus or f"{cache}/{_fingerprint(files, data)}")
    if corpus := folder.finished(url, identify(files), shaping(data)):
        return corpus
    scale = check_source(files, data)
    if data.split == "time":
        _require_times(files, data)
    return Request(data, files, url, scale)


def shaping(data: DataSettings) -> dict[str, Any]:
    """The settings that shape a corpus's content, as a manifest holds them."""
    flat = {name: value for name, value in flatten(data).items() if name not in ("source", "corpus")}
    return json.loads(json.dumps(flat))


def identify(files: Sequence[SourceFile]) -> list[dict[str, Any]]:
    if isinstance(files[0], StoredFrame):  # its stamp covers all its rows, however they were stored
        return [{"url": FRAME, "stamp": files[0].stamp}]
    return [{"url": storage.identity(file.url), "size": file.size, "stamp": file.stamp} for file in files]


def _fingerprint(files: Sequence[SourceFile], data: DataSettings) -> str:
    return hashlib.sha256(json.dumps([FORMAT, identify(files), shaping(data)]).encode()).hexdigest()[:16]


def _open(data: DataSettings) -> Corpus:
    if data.corpus is None:
        raise UserError("give --data.source, or --data.corpus for a corpus that is already prepared")
    usual = shaping(DataSettings())
    return open_with(data, [f"data.{name}" for name, value in shaping(data).items() if value != usual[name]])


def open_with(data: DataSettings, chosen: Collection[str]) -> Corpus:
    """Open `data.corpus`, unless it contradicts one of the `chosen` settings."""
    corpus = Corpus(str(data.corpus))
    settings = {name: value for name, value in shaping(data).items() if f"data.{name}" in chosen}
    if difference := folder.other_setting(corpus.manifest, settings):
        raise UserError(f"the corpus {data.corpus} {difference}; leave the setting out, or prepare another")
    return corpus


def _require_times(files: Sequence[SourceFile], data: DataSettings) -> None:
    for file in files:
        times = next((batch.table["time"] for batch in read_reviews(file, data) if len(batch.table)), None)
        if times is not None and times.null_count < len(times):
            return
    raise UserError(
        f"--data.split time needs the reviews' times, and {data.source or FRAME} starts with none"
    )
