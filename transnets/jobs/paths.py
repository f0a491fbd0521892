"""Where a job reads and writes: each path's default, in a form that means the same on every worker."""

import os
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from transnets import storage
from transnets.config import BESIDE, DataSettings, Settings, override
from transnets.corpus.demo import demo_source
from transnets.errors import UserError
from transnets.jobs.placement import capacity, on_node
from transnets.progress import say

NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "cifs", "smb", "ceph", "gpfs", "beegfs", "weka", "fuse", "virtiofs")


def with_paths(settings: Settings) -> Settings:
    source, corpus = settings.data.source, settings.data.corpus
    if settings.run.dir is None:
        run = (
            f"{persistent_path(storage.root())}/runs/{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        )
    else:
        run = persistent_path(settings.run.dir)
    if corpus is not None:  # a corpus that came with the job is read where it lies
        corpus = storage.absolute(corpus) if source is None else persistent_path(corpus)
    files = {
        f"data.{name}": storage.absolute(url)
        for name in ("source", *BESIDE)
        if (url := getattr(settings.data, name))
    }
    return override(settings, files | {"run.dir": run, "data.corpus": corpus})


def with_data(settings: Settings) -> Settings:
    if settings.data.source is not None or settings.data.corpus is not None:
        return settings
    say("No --data.source was given, so this trains on generated reviews")
    return override(settings, {"data.source": demo_source(corpus_cache(str(settings.run.dir)))})


def locate(settings: Settings) -> Settings:
    return with_data(with_paths(settings))


def for_preparing(data: DataSettings) -> tuple[DataSettings, str]:
    """The settings and the corpus cache of a job that only prepares, and so has no run's folder."""
    data = override(data, {"corpus": data.corpus and persistent_path(data.corpus)})
    return data, f"{persistent_path(storage.root())}/corpora"


def corpus_cache(run: str) -> str:
    """Where corpora go unless one is named. A run in a bucket must not depend on one node's disk."""
    root = persistent_path(storage.root())
    return f"{run}/.corpora" if storage.is_remote(run) and not storage.is_remote(root) else f"{root}/corpora"


def persistent_path(url: str) -> str:
    """The absolute form of an output path, moved out of Ray's temporary copy of a job's working directory."""
    path = storage.absolute(url)
    if not storage.in_job_copy(path):
        return path
    root, start = storage.root(), os.getcwd()
    if storage.in_job_copy(root):
        start = root if Path(path).is_relative_to(root) else start
        root = storage.absolute("~/transnets")
    moved = "/".join([root, *(part for part in Path(os.path.relpath(path, start)).parts if part != "..")])
    say(f"{url} would vanish with Ray's copy of the working directory, so {moved} is used instead")
    return moved


def require_shared(url: str, flag: str) -> None:
    """Refuse a local path, given as `flag`, that some node of the cluster would not see."""
    if storage.is_remote(url) or storage.in_job_copy(url):
        return
    cluster = capacity()
    if sum(nodes.number for nodes in cluster.limit) <= 1:
        return
    path = Path(storage.absolute(url))
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    # Nodes that have yet to start cannot be asked, so with none to ask, the kind of mount decides.
    shared = _seen_by_every_node(folder) if len(cluster.now) > 1 else _on_network_mount(folder)
    if not shared:
        raise UserError(
            f"{flag} {url} is on this node only, and the cluster runs on several: give an s3:// URL or a "
            "folder that every node mounts (TRANSNETS_STORAGE sets the default)"
        )


def _seen_by_every_node(folder: Path) -> bool:
    import ray

    def entries(path: Path) -> set[str]:  # listing a folder also refreshes an NFS client's view of it
        return set(os.listdir(path)) if path.is_dir() else set()

    with ExitStack() as cleanup:
        if os.access(folder, os.W_OK):
            marker = cleanup.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".transnets-"))
            expected = {os.path.basename(marker.name)}
        else:
            expected = entries(folder)
        views = [on_node(entries, node["NodeID"]).remote(folder) for node in ray.nodes() if node["Alive"]]
        return all(expected <= view for view in ray.get(views))


def _on_network_mount(folder: Path) -> bool:
    import psutil  # Ray brings its own copy

    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype.startswith(NETWORK_FILE_SYSTEMS)
