"""What a job asks for, checked before any work starts: these files, with these settings, in this folder."""

import hashlib
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from transnets import storage
from transnets.config import BESIDE, DataSettings, flatten
from transnets.corpus import folder
from transnets.corpus.store import FORMAT, Corpus
from transnets.corpus.vectors import vector_lines
from transnets.errors import UserError
from transnets.reading.catalogue import find_catalogue, read_catalogue, review_files
from transnets.reading.reviews import check_source, read_reviews
from transnets.reading.sources import SourceFile, list_files
from transnets.reading.tables import FRAME, StoredFrame


@dataclass(frozen=True)
class Request:
    data: DataSettings
    files: Sequence[SourceFile]
    beside: dict[str, list[SourceFile]]  # for each of BESIDE
    cache: str
    scale: tuple[float, float] | None = None  # of the ratings, if the source's layout fixes it

    @property
    def urls(self) -> list[str]:
        """Of every file that holds reviews."""
        return [file.url for file in chain(self.files, self.beside["validation"], self.beside["test"])]

    @property
    def source(self) -> list[dict[str, Any]]:
        """The files, as a manifest holds them."""
        if isinstance(self.files[0], StoredFrame):  # its stamp covers all its rows, however they were stored
            return [{"url": FRAME, "stamp": self.files[0].stamp}, *_identify_beside(self.beside)]
        return [*map(_identify, self.files), *_identify_beside(self.beside)]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([FORMAT, self.source, shaping(self.data)]).encode()).hexdigest()[:16]

    @property
    def url(self) -> str:
        return storage.absolute(self.data.corpus or f"{self.cache}/{self.fingerprint}")

    def finished(self) -> Corpus | None:
        return folder.finished(self.url, self.source, shaping(self.data))


def plan(data: DataSettings, cache: str, begun: str | None = None) -> Corpus | Request:
    """The corpus if it is there already, or else the request to build it.

    `begun` is the digest of the corpus on which work has begun. That one serves even if its format is older.
    """
    if data.source is None:
        return _open(data)
    files = review_files(list_files(data.source, output := data.corpus or cache), data)
    return plan_files(
        files,
        replace(data, catalogue=data.catalogue or find_catalogue(data.source, data, output)),
        cache,
        begun,
    )


def plan_files(
    files: Sequence[SourceFile], data: DataSettings, cache: str, begun: str | None = None
) -> Corpus | Request:
    beside = _beside(data, data.corpus or cache)
    apart = [file.url for file in chain(*beside.values())]
    if not (files := [file for file in files if not any(storage.within(file.url, url) for url in apart)]):
        raise UserError(f"--data.source {data.source} holds nothing but the files that other flags name")
    request = Request(data, files, beside, cache)
    if corpus := (begun and _older(request, begun)) or request.finished():
        return corpus
    scale = check_source([*files, *beside["validation"], *beside["test"]], data)
    if data.catalogue:
        read_catalogue(data.catalogue, data, request.url)  # a wrong file shows before the long stages
    if data.vectors and not next(vector_lines(beside["vectors"]), None):
        raise UserError(f"--data.vectors {data.vectors} holds no vector")
    if data.split != "random":
        _require_times(files, data)
    return replace(request, scale=scale)


def shaping(data: DataSettings) -> dict[str, Any]:
    """The settings that shape a corpus's content, as a manifest holds them."""
    flat = {name: value for name, value in flatten(data).items() if name not in ("source", "corpus", *BESIDE)}
    return json.loads(json.dumps(flat))


def _beside(data: DataSettings, output: str | None) -> dict[str, list[SourceFile]]:
    files = {name: list_files(source, output) if (source := getattr(data, name)) else [] for name in BESIDE}
    reviews = review_files(files["catalogue"], data)  # a downloaded folder holds both
    return files | {"catalogue": [file for file in files["catalogue"] if file not in reviews] or [*reviews]}


def _identify(file: SourceFile) -> dict[str, Any]:
    return {"url": storage.identity(file.url), "size": file.size, "stamp": file.stamp}


def _identify_beside(beside: dict[str, list[SourceFile]]) -> list[dict[str, Any]]:
    return [_identify(file) | {"as": name} for name, files in beside.items() for file in files]


def _older(request: Request, digest: str) -> Corpus | None:
    cached = (
        [] if request.data.corpus else [f"{request.cache}/{name}" for name in storage.names(request.cache)]
    )
    for url in [request.url, *cached]:
        with suppress(UserError):
            corpus = Corpus(url)
            same = not folder.difference(corpus.manifest, request.source, shaping(request.data))
            if same and corpus.manifest.digest == digest:
                return corpus
    return None


def _open(data: DataSettings) -> Corpus:
    if data.corpus is None:
        raise UserError("give --data.source, or --data.corpus for a corpus that is already prepared")
    usual = shaping(DataSettings())
    return open_with(data, [f"data.{name}" for name, value in shaping(data).items() if value != usual[name]])


def open_with(data: DataSettings, chosen: Collection[str]) -> Corpus:
    """Open `data.corpus`, unless it contradicts one of the `chosen` settings."""
    corpus = Corpus(str(data.corpus))
    settings = {name: value for name, value in shaping(data).items() if f"data.{name}" in chosen}
    given = _identify_beside(_beside(data, data.corpus))
    others = [f"was prepared without {file['url']}" for file in given if file not in corpus.manifest.source]
    if difference := folder.other_setting(corpus.manifest, settings) or next(iter(others), None):
        raise UserError(f"the corpus {data.corpus} {difference}; leave the setting out, or prepare another")
    return corpus


def _require_times(files: Sequence[SourceFile], data: DataSettings) -> None:
    for file in files:
        times = next((batch.table["time"] for batch in read_reviews(file, data) if len(batch.table)), None)
        if times is not None and times.null_count < len(times):
            return
    raise UserError(
        f"--data.split {data.split} needs the reviews' times, and {data.source or FRAME} starts with none"
    )
