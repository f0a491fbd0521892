"""What holds reviews is no more open than the files that they came from. Buckets have policies instead."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from transnets import storage


def allowed(sources: Iterable[str], target: Path) -> int:
    """The permission bits that `target`, a file or a folder that exists, may have."""
    target, bits = target.resolve(), 0o777
    group = target.stat().st_gid
    for source in {Path(storage.absolute(url)).resolve() for url in sources if not storage.is_remote(url)}:
        # Folders that lie above both guard both.
        gates = [(folder, stat.S_IXOTH) for folder in source.parents if not target.is_relative_to(folder)]
        for path, needed in [(source, stat.S_IROTH), *gates] if source.exists() else []:
            status = path.stat()
            if not status.st_mode & needed:
                bits &= ~stat.S_IRWXO
            if not status.st_mode & (needed << 3 if status.st_gid == group else needed):
                bits &= ~stat.S_IRWXG
    return bits


def confine(folder: str, sources: Iterable[str]) -> None:
    """Make `folder`, and close it to whoever cannot read `sources`. What is written in it follows suit."""
    if storage.is_remote(folder):
        return
    os.makedirs(path := Path(storage.absolute(folder)), exist_ok=True)
    if (mode := stat.S_IMODE(path.stat().st_mode)) & (closed := ~allowed(sources, path) & 0o077):
        path.chmod(mode & ~closed)


def output_mode(url: str, sources: Iterable[str]) -> int | None:
    """For a file that is about to be written: no more open than one that it replaces, or than `sources`."""
    if storage.is_remote(url):
        return None
    storage.make_folder((path := Path(storage.absolute(url))).parent)
    return (path.stat().st_mode if path.exists() else 0o666) & 0o666 & allowed(sources, path.parent)
