"""Run a Ray Train job, and hear its workers' reports."""

import posixpath
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ray.train
from pyarrow.fs import PyFileSystem
from ray.exceptions import RayActorError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from transnets import storage
from transnets.config import Settings
from transnets.corpus.store import Corpus
from transnets.jobs.controller import CallbackFailed, Forward, Guarded, RunFileSystem
from transnets.jobs.placement import Placement, capacity, place, place_again
from transnets.jobs.tasks import with_model
from transnets.jobs.worker import NodeTorchConfig, work
from transnets.lease import leased
from transnets.runs.folder import RunFolder
from transnets.training import stages
from transnets.training.order import training_order
from transnets.training.schedule import Metric

# An idle OpenMP thread spins for milliseconds by default. If anything else wants its core, every step
# waits for that.
SHORT_SPIN = {"GOMP_SPINCOUNT": "3000"}
MOST_FAILED_STARTS = 3  # in a row. One may be only a wait for room, which came just too late
RAYS_FILES = ("checkpoint_manager_snapshot.json", ".validate_storage_marker")


class Stopped(Exception):
    """The job was ended by `stop`."""


def fit(
    run: RunFolder,
    corpus: Corpus,
    settings: Settings,
    listeners: Sequence[Callable[[dict[str, Any]], None]],
    callbacks: Sequence[ray.train.UserCallback] = (),
    alone: bool = True,
    only: Metric | None = None,
) -> None:
    """Train all that the run has left to train. `listeners` get rank 0's reports, and each `notice`.

    A run that is not `alone` is one of an experiment's, and shares the cluster. A trial trains `only`
    the learner that is searched for.
    Ray Train runs in a thread, where it leaves signals alone. It ends at a report once its queue is gone.
    """
    if stages.trained(run, only):
        return
    placement = place(
        settings.train, capacity(settings.train.device), training_order(settings, corpus).batch_size, alone
    )
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    reports: Any = Queue(actor_options={"name": run.url, "num_cpus": 0, "label_selector": here})
    job = {"run": run.url, "corpus": corpus.url, "watched": bool(callbacks), "only": only}
    guarded = [Guarded(callback) for callback in (Forward(reports), *callbacks)]
    launch = partial(_launch, with_model(settings.model.name, leased(work)), job, guarded)
    errors: list[Exception] = []

    def crowded(before: Placement) -> Placement:
        other = place_again(before, capacity(settings.train.device)) if alone else before
        change = "still waiting" if other == before else f"going on with {other}"
        reports.put({"notice": f"The cluster has no room for {before}; {change}"})
        return other

    def supervise() -> None:
        try:
            if alone:
                reports.put({"notice": f"Training on {placement}"})
            _supervise(run, launch, placement, crowded)
        except Exception as error:
            errors.append(error)
        with suppress(RayActorError):
            reports.put(None)

    (thread := threading.Thread(target=supervise, daemon=True)).start()
    try:
        for report in iter(reports.get, None):
            for listen in listeners:
                listen(report)
    except RayActorError:
        thread.join()
        raise Stopped from None
    finally:
        ray.kill(reports.actor)
        thread.join(timeout=5)
    if errors:
        raise errors[0]


def stop(run: str) -> None:
    """End the job that trains into this folder, in good order: its workers' cores are free afterwards."""
    with suppress(ValueError):  # there is none
        ray.kill(ray.get_actor(run))


def _supervise(
    run: RunFolder,
    launch: Callable[[Placement], None],
    placement: Placement,
    crowded: Callable[[Placement], Placement],
) -> None:
    """Ray Train restarts failed workers. Launch it anew if it gives up amid progress, or cannot start them.

    `crowded` gives the placement to try next when there is no room for one.
    """

    def saved() -> list[Any]:
        return [(state := each.latest()) and state.step for each in stages.learners(run).values()]

    failed_starts = 0
    while True:
        before = saved()
        try:
            return launch(placement)
        except ray.train.TrainingFailedError as error:
            cause = error.controller_failure if isinstance(error, ray.train.ControllerError) else error
        if isinstance(cause, CallbackFailed):
            raise cause.args[0]
        in_worker = isinstance(cause, ray.train.WorkerGroupError)
        if not in_worker and not _has_room(placement):
            placement, failed_starts = crowded(placement), 0
        elif saved() != before:
            failed_starts = 0
        elif in_worker or (failed_starts := failed_starts + 1) == MOST_FAILED_STARTS:
            raise cause


def _has_room(placement: Placement) -> bool:
    """Whether the workers could be reserved now. Other jobs may hold the cores that the nodes have."""
    group = ray.util.placement_group([placement.resources] * (1 if placement.elastic else placement.workers))
    try:
        return group.wait(timeout_seconds=3)
    finally:
        ray.util.remove_placement_group(group)


def _launch(task: Any, job: dict[str, Any], callbacks: list[Guarded], placement: Placement) -> None:
    filesystem, path = storage.locate(job["run"])
    # One worker needs no process group, and its controller then starts without importing torch.
    distributed = partial(ray.train.torch.TorchTrainer, torch_config=NodeTorchConfig())
    trainer: Any = distributed if placement.workers > 1 else DataParallelTrainer
    scaling = ray.train.ScalingConfig(
        num_workers=(1, placement.workers) if placement.elastic else placement.workers,
        use_gpu=placement.gpu,
        resources_per_worker=placement.resources,
    )
    config = ray.train.RunConfig(
        name=posixpath.basename(path),
        storage_path=posixpath.dirname(path),
        storage_filesystem=PyFileSystem(RunFileSystem(filesystem)),
        callbacks=callbacks,
        worker_runtime_env={"env_vars": SHORT_SPIN} if placement.threads > 1 else None,
        failure_config=ray.train.FailureConfig(max_failures=2, controller_failure_limit=1),
    )
    _forget(job["run"])
    try:
        job = job | {"threads": placement.threads}
        trainer(task, train_loop_config=job, scaling_config=scaling, run_config=config).fit()
    finally:
        _forget(job["run"])


def _forget(run: str) -> None:
    """Ray's list of checkpoints holds some that the loop has dropped, so Ray could not start from it."""
    for name in RAYS_FILES:
        storage.remove(f"{run}/{name}")
