"""What the cluster's nodes have, what they may come to have, and which folders they share."""

import contextlib
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transnets import storage
from transnets.errors import UserError

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "cifs", "smb", "ceph", "gpfs", "beegfs", "weka", "fuse", "virtiofs")


@dataclass(frozen=True)
class Nodes:
    """`count` nodes, each of this size. The count is infinite where an autoscaler has no limit."""

    cpus: float
    gpus: float
    count: float = 1

    def room(self, cpus: float, gpus: float) -> float:
        sizes = [(self.cpus, cpus), (self.gpus, gpus)]
        each = min(math.floor(have / need + 1e-9) for have, need in sizes if need)
        return each * self.count if each else 0


@dataclass(frozen=True)
class Capacity:
    now: tuple[Nodes, ...]  # one entry for each live node
    limit: tuple[Nodes, ...]  # with every group of the autoscaler at its largest; `now` if there is none

    @property
    def max_cpus(self) -> float:
        return sum(group.cpus * group.count for group in self.limit if group.cpus)

    @property
    def max_gpus(self) -> float:
        return sum(group.gpus * group.count for group in self.limit if group.gpus)

    @property
    def max_nodes(self) -> float:
        return sum(group.count for group in self.limit)

    def max_workers(self, cpus: float, gpus: float = 0) -> float:
        """The most workers of this size that can ever run at once. A worker cannot span nodes."""
        return sum(group.room(cpus, gpus) for group in self.limit)


def capacity() -> Capacity:
    import ray

    sizes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    now = tuple(Nodes(size.get("CPU", 0), size.get("GPU", 0)) for size in sizes)
    if ray.util.get_node_ip_address() in ("127.0.0.1", "::1"):
        return Capacity(now, now)  # no other node could join
    on_head = ray.remote(_autoscaler_groups).options(num_cpus=0, resources={"node:__internal_head__": 0.001})
    return Capacity(now, ray.get(on_head.remote()) or now)


def _autoscaler_groups() -> tuple[Nodes, ...]:
    """Ray keeps no record of its autoscaler's limits, so read them where the autoscaler does."""
    import yaml

    launcher = Path.home() / "ray_bootstrap_config.yaml"  # left on the head by `ray up`
    if launcher.exists():
        return groups_of(yaml.safe_load(launcher.read_text()))
    if "RAY_CLUSTER_NAME" in os.environ and NAMESPACE_FILE.exists():
        from ray.autoscaler._private.kuberay import autoscaling_config, node_provider
        from requests import HTTPError

        kubernetes = node_provider.KubernetesHttpApiClient(NAMESPACE_FILE.read_text().strip())
        # KubeRay lets a head read its own RayCluster only if that autoscales.
        with contextlib.suppress(HTTPError):
            cluster = kubernetes.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
            return groups_of(autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster))
    return ()


def groups_of(config: dict[str, Any]) -> tuple[Nodes, ...]:
    """Every kind of node in an autoscaler's configuration, the head included, at its greatest number."""
    groups = []
    for name, kind in config.get("available_node_types", {}).items():
        workers = min(kind.get("max_workers", math.inf), config.get("max_workers", math.inf))
        size = kind.get("resources", {})
        if count := workers + (name == config.get("head_node_type")):
            groups.append(Nodes(size.get("CPU", 0), size.get("GPU", 0), count))
    return tuple(groups)


def require_shared(url: str, flag: str) -> None:
    """Refuse a local path, given as `flag`, that some node of the cluster would not see."""
    if storage.is_remote(url) or storage.in_job_copy(url) or (cluster := capacity()).max_nodes <= 1:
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
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def entries(path: Path) -> set[str]:  # listing a folder also refreshes an NFS client's view of it
        return set(os.listdir(path)) if path.is_dir() else set()

    with contextlib.ExitStack() as cleanup:
        if os.access(folder, os.W_OK):
            marker = cleanup.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".transnets-"))
            expected = {os.path.basename(marker.name)}
        else:
            expected = entries(folder)
        ask = ray.remote(entries)
        views = [
            ask.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote(folder)
            for node in ray.nodes()
            if node["Alive"]
        ]
        return all(expected <= view for view in ray.get(views))


def _on_network_mount(folder: Path) -> bool:
    import psutil  # Ray brings its own copy

    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype.startswith(NETWORK_FILE_SYSTEMS)
