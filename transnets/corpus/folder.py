"""A corpus's folder: whether it can be reused, whether we may write there, and who is writing now."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from transnets import storage
from transnets.corpus.store import FORMAT, Corpus, Manifest
from transnets.errors import UserError
from transnets.lease import LOCK, lease

WORK = ".preparing"  # marks a folder as ours; holds the staged files
FRAME_COPY = ".frame-"  # starts the name of a folder that holds a data frame while it is read


def finished(url: str, source: list[dict[str, Any]], settings: dict[str, Any]) -> Corpus | None:
    """The corpus at `url` if it has this source and these settings; None if there is room for one."""
    try:
        names = [name for name in storage.names(url) if not name.startswith((FRAME_COPY, LOCK))]
    except OSError as error:
        raise UserError(f"cannot keep a corpus in {url}: {error.strerror or error}") from error
    if "manifest.json" in names:
        corpus = Corpus(url)
        if other := difference(corpus.manifest, source, settings):
            raise UserError(f"the corpus {url} {other}; give another --data.corpus, or delete that one")
        if corpus.manifest.format != FORMAT:
            raise UserError(
                f"the corpus {url} was prepared under older rules, which lost the rows that have no text or "
                "no rating: give another --data.corpus, or leave out --data.source to use it as it is"
            )
        return corpus
    if names and WORK not in names:
        raise UserError(
            f"--data.corpus {url} holds files that are no corpus, such as {names[0]!r}; "
            "give a new or empty folder"
        )
    return None


def other_setting(manifest: Manifest, settings: dict[str, Any]) -> str | None:
    """The first of `settings` that the corpus contradicts, as the end of a sentence about it."""
    for name, value in settings.items():
        if manifest.settings.get(name) != value:
            return f"was prepared with --data.{name} {manifest.settings.get(name)}, not {value}"
    return None


def difference(manifest: Manifest, source: list[dict[str, Any]], settings: dict[str, Any]) -> str | None:
    old, new = ({file["url"]: file for file in files} for files in (manifest.source, source))
    for url, file in old.items():
        if url not in new:
            return f"was prepared from {url}, which is not in --data.source"
        if file != new[url]:
            return f"was prepared from {url}, which has changed since"
    if added := new.keys() - old.keys():
        return f"was prepared without {min(added)}"
    return other_setting(manifest, settings)


@contextmanager
def claim(url: str) -> Iterator[str]:
    """Hold the folder, once any other job has left it. Yields a private staging folder."""
    staging = f"{url}/{WORK}/{uuid.uuid4().hex}"
    with lease(url, wait=True):
        try:
            storage.write_bytes(f"{url}/{WORK}/unfinished", b"")  # a bucket has no empty folders
            yield staging
        finally:
            done = storage.exists(f"{url}/manifest.json")  # from now on, no job needs the lock
            for leaving in [f"{url}/{WORK}", f"{url}/{LOCK}"] if done else [staging]:
                with suppress(OSError):
                    storage.remove(leaving)


def sweep(url: str, manifest: Manifest) -> None:
    """Remove what interrupted jobs left beside a finished corpus: half-written files, and shards too many."""
    listed = {shard["path"] for shards in manifest.shards.values() for shard in shards}
    for folder in ["", "arrays/", *(f"{kind}/" for kind in manifest.shards)]:
        for name in storage.names(f"{url}/{folder}"):
            if re.fullmatch(r"\.\w{32}\.partial|part-\d{5,}\.parquet", name) and folder + name not in listed:
                with suppress(FileNotFoundError):
                    storage.remove(f"{url}/{folder}{name}")
