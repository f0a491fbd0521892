"""What the cluster has and may come to have, how many workers a job gets, and how much each of them takes."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from transnets.config import TrainSettings
from transnets.errors import UserError
from transnets.jobs.session import is_private
from transnets.progress import say

DEFAULT_THREADS = 4  # beyond this, another worker does more than another thread
SMALLEST_SHARE = 0.5  # of a core


class Nodes(NamedTuple):
    """So many nodes of this size. Their number is infinite where an autoscaler has no known limit."""

    cpus: float
    gpus: float
    number: float = 1


class Capacity(NamedTuple):
    now: tuple[Nodes, ...]  # one entry for each live node
    limit: tuple[Nodes, ...]  # with every group of the autoscaler at its largest; `now` if there is none


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: float  # for each worker
    gpu: bool
    elastic: bool = False  # Ray Train takes as many of the workers as there is room for, and more when it can

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": 1} if self.gpu else {})

    def __str__(self) -> str:
        threads = f"{self.threads} CPU thread{'s' * (self.threads > 1)}" if self.cpus >= 1 else "half a core"
        each = "a GPU" if self.gpu else threads
        many = f"{'up to ' * self.elastic}{self.workers} workers, each with {each}"
        return many if self.workers > 1 else f"1 worker with {each}"


def capacity(device: str = "cpu") -> Capacity:
    """What there is for a job with this `--train.device`. A GPU counts only if torch can use it."""
    import ray

    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    with_gpu = [node for node, size in nodes.items() if size.get("GPU")]
    usable = device != "cpu" and all(_has_cuda(node) for node in with_gpu[:1])
    now = limit = tuple(Nodes(size.get("CPU", 0), size.get("GPU", 0)) for size in nodes.values())
    if "RAY_CLUSTER_NAME" in os.environ and os.environ.get("RAY_enable_autoscaler_v2") in ("1", "true"):  # noqa: SIM112
        # KubeRay's autoscaler. It is taken to have more of the nodes that are up, and whatever is asked for.
        limit = tuple(nodes._replace(number=math.inf) for nodes in (*now, Nodes(1, int(device == "gpu"))))
    elif not is_private():
        on_head = ray.remote(_launcher_groups).options(
            num_cpus=0, resources={"node:__internal_head__": 0.001}
        )
        limit = ray.get(on_head.remote()) or now
    return Capacity(*(tuple(n._replace(gpus=n.gpus if usable else 0) for n in each) for each in (now, limit)))


def on_node(function: Callable[..., Any], node: str, **options: Any) -> Any:
    """A task for this node or, should that die, for any."""
    import ray

    options |= {"label_selector": {"ray.io/node-id": node}, "fallback_strategy": [{"label_selector": {}}]}
    return ray.remote(num_cpus=0, **options)(function)


@cache
def _has_cuda(node: str) -> bool:
    """Ray also counts Apple's GPU, and cards that the driver or this build of torch cannot use."""
    import ray

    def fault() -> str | None:
        import torch

        try:
            torch.ones(1, device="cuda").add(1).item()
        except Exception as error:
            return str(error).strip().partition("\n")[0]
        return None

    # It reserves no GPU, as all may be busy. Its process then ends, and gives the GPU's memory back.
    unmasked = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
    if reason := ray.get(on_node(fault, node, max_calls=1, runtime_env=unmasked).remote()):
        say(f"warning: Ray counts a GPU, but torch cannot use it: {reason}")
    return not reason


def _launcher_groups() -> tuple[Nodes, ...]:
    """Ray keeps no record of its autoscaler's limits, so read the file that `ray up` leaves on the head."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return groups_of(yaml.safe_load(file.read_text())) if file.exists() else ()


def groups_of(config: dict[str, Any]) -> tuple[Nodes, ...]:
    """Every kind of node in an autoscaler's configuration, the head included, at its greatest number."""
    groups = []
    for name, kind in config.get("available_node_types", {}).items():
        workers = min(kind.get("max_workers", math.inf), config.get("max_workers", math.inf))
        size = kind.get("resources", {})
        if number := workers + (name == config.get("head_node_type")):
            groups.append(Nodes(size.get("CPU", 0), size.get("GPU", 0), number))
    return tuple(groups)


def room(groups: tuple[Nodes, ...], cpus: float, gpu: bool = False) -> float:
    """How many workers of this size these nodes can hold. A worker cannot span nodes."""
    each = [min(int(nodes.cpus / cpus), int(nodes.gpus) if gpu else math.inf) for nodes in groups]
    return sum(workers * nodes.number for workers, nodes in zip(each, groups, strict=True) if workers)


def place(settings: TrainSettings, cluster: Capacity, batch_size: int, alone: bool = True) -> Placement:
    """Spread the workers over what the cluster has now or, if that is too little, what it can grow to.

    A job that is not `alone` leaves room for others: a worker takes one core, and by default there is one.
    """
    gpu = settings.device != "cpu" and any(nodes.gpus for nodes in cluster.limit)
    if settings.device == "gpu" and not gpu:
        raise UserError("--train.device gpu was asked for, but the cluster has no GPU and cannot get one")
    require_examples(settings, batch_size)
    workers = settings.workers or (min(_default_workers(cluster, gpu), batch_size) if alone else 1)
    largest = 1 if gpu or not alone else int(max(nodes.cpus for nodes in cluster.limit))
    whole = [(groups, cpus) for groups in cluster for cpus in range(largest, 0, -1)]
    for groups, cpus in [*whole, (cluster.limit, SMALLEST_SHARE)]:
        if room(groups, cpus, gpu) >= workers:
            return Placement(workers, cpus, gpu)
    most = sum((nodes.gpus if gpu else nodes.cpus) * nodes.number for nodes in cluster.limit if nodes[gpu])
    raise UserError(
        f"--train.workers {workers} is more than the cluster can ever hold: with at most {most:g} "
        f"{'GPUs' if gpu else 'cores'} it has room for {room(cluster.limit, SMALLEST_SHARE, gpu):g}"
    )


def place_again(before: Placement, cluster: Capacity) -> Placement:
    """After waiting in vain. The same number of workers keeps a run exact; fewer see the same batches."""
    smaller = [*range(int(before.cpus) - 1, 0, -1), SMALLEST_SHARE] if cluster.now == cluster.limit else []
    for cpus in [before.cpus, *smaller]:
        if room(cluster.now, cpus, before.gpu) >= before.workers:
            return replace(before, cpus=cpus)
    return replace(before, elastic=before.workers > 1)


def require_examples(settings: TrainSettings, batch_size: int) -> None:
    if settings.workers and settings.workers > batch_size:
        raise UserError(
            f"--train.workers {settings.workers} is more than the {batch_size} examples of a batch"
        )


def side_by_side(settings: TrainSettings, cluster: Capacity, runs: int, parallel: int | None) -> int:
    """How many of these runs train at once. The cluster grows for them only if `parallel` asks for that."""
    each = place(settings, cluster, settings.scaled_batch_size, alone=False)
    fitting = room(cluster.limit if parallel else cluster.now, each.cpus, each.gpu) / each.workers
    return max(1, int(min(runs, parallel or runs, fitting)))


def _default_workers(cluster: Capacity, gpu: bool) -> int:
    """Enough for every GPU, or else every core, that is there. An empty cluster is asked for one node."""
    nodes, kinds = ([node for node in groups if room((node,), 1, gpu)] for groups in cluster)
    nodes = nodes or kinds[:1]
    if gpu or not nodes:
        return max(1, int(sum(node.gpus for node in nodes)))
    threads = max(n for n in range(1, DEFAULT_THREADS + 1) if all(int(node.cpus) % n == 0 for node in nodes))
    return sum(int(node.cpus) // threads for node in nodes)
