"""How many workers a job gets, and how much of a node each of them takes."""

from dataclasses import dataclass

from transnets.config import TrainSettings
from transnets.errors import UserError
from transnets.jobs.nodes import Capacity, Nodes

DEFAULT_THREADS = 4  # beyond this, another worker does more than another thread
SMALLEST_SHARE = 0.5  # of a core


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: float  # for each worker
    gpu: bool

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        each = "a GPU" if self.gpu else f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        return f"{self.workers} workers, each with {each}" if self.workers > 1 else f"1 worker with {each}"


def place(settings: TrainSettings, cluster: Capacity, batch_size: int, alone: bool = True) -> Placement:
    """Spread the workers over what the cluster has now or, if that is too little, what it can grow to.

    A job that is not `alone` leaves room for others: a worker takes one core, and by default there is one.
    """
    if settings.device == "gpu" and not cluster.max_gpus:
        raise UserError("--train.device gpu was asked for, but the cluster has no GPU and cannot get one")
    gpu = settings.device != "cpu" and cluster.max_gpus > 0
    require_examples(settings, batch_size)
    workers = settings.workers or (min(_default_workers(cluster, gpu), batch_size) if alone else 1)

    largest = 1 if gpu or not alone else int(max(nodes.cpus for nodes in cluster.limit))
    whole = [(groups, cpus) for groups in (cluster.now, cluster.limit) for cpus in range(largest, 0, -1)]
    for groups, cpus in [*whole, (cluster.limit, SMALLEST_SHARE)]:
        if _room(groups, cpus, gpu) >= workers:
            return Placement(workers, cpus, gpu)
    most = f"{cluster.max_gpus:g} GPUs" if gpu else f"{cluster.max_cpus:g} cores"
    raise UserError(
        f"--train.workers {workers} is more than the cluster can ever hold: with at most {most} it has room "
        f"for {_room(cluster.limit, SMALLEST_SHARE, gpu):g}"
    )


def require_examples(settings: TrainSettings, batch_size: int) -> None:
    if settings.workers and settings.workers > batch_size:
        raise UserError(
            f"--train.workers {settings.workers} is more than the {batch_size} examples of a batch"
        )


def side_by_side(settings: TrainSettings, cluster: Capacity, most: int) -> int:
    """How many such jobs the cluster can hold at once, up to `most`."""
    each = place(settings, cluster, settings.scaled_batch_size, alone=False)
    return max(1, int(min(most, cluster.max_workers(each.cpus, each.gpu) / each.workers)))


def _default_workers(cluster: Capacity, gpu: bool) -> int:
    """Enough for every GPU, or else every core, that is there. An empty cluster is asked for one node."""
    one_of_each = tuple(Nodes(nodes.cpus, nodes.gpus) for nodes in cluster.limit)
    nodes = [node for node in cluster.now if node.room(1, gpu)]
    nodes = nodes or [node for node in one_of_each if node.room(1, gpu)][:1]
    if gpu or not nodes:
        return max(1, int(sum(node.gpus for node in nodes)))
    threads = max(n for n in range(1, DEFAULT_THREADS + 1) if all(int(node.cpus) % n == 0 for node in nodes))
    return sum(int(node.cpus) // threads for node in nodes)


def _room(groups: tuple[Nodes, ...], cpus: float, gpu: bool) -> float:
    return sum(nodes.room(cpus, gpu) for nodes in groups)
