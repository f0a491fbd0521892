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
from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from transnets import storage
from transnets.config import Settings
from transnets.corpus.store import Corpus
from transnets.jobs.controller import Forward, RunFileSystem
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
    task = with_model(settings.model.name, leased(work))
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    reports: Any = Queue(actor_options={"name": run.url, "num_cpus": 0, "label_selector": here})
    errors: list[Exception] = []

    def supervise() -> None:
        try:
            _supervise(task, run, corpus, settings, reports, callbacks, alone, only)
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
    task: Any,
    run: RunFolder,
    corpus: Corpus,
    settings: Settings,
    reports: Queue,
    callbacks: Sequence[Any],
    alone: bool,
    only: Metric | None,
) -> None:
    """Ray Train restarts failed workers. Launch it anew if it finds no room, or gives up amid progress."""

    def saved() -> list[Any]:
        return [(state := each.latest()) and state.step for each in stages.learners(run).values()]

    train, batch_size = settings.train, training_order(settings, corpus).batch_size
    placement = place(train, capacity(train.device), batch_size, alone)
    if alone:
        reports.put({"notice": f"Training on {placement}"})
    job = {"run": run.url, "corpus": corpus.url, "watched": bool(callbacks), "only": only}
    while True:
        before = saved()
        try:
            return _launch(task, job, placement, [Forward(reports), *callbacks])
        except ray.train.TrainingFailedError as error:
            cause = error.controller_failure if isinstance(error, ray.train.ControllerError) else error
        if isinstance(cause, WorkerGroupStartupTimeoutError):
            other = place_again(placement, capacity(train.device)) if alone else placement
            change = "still waiting" if other == placement else f"going on with {other}"
            reports.put({"notice": f"The cluster has no room for {placement}; {change}"})
            placement = other
        elif (
            not isinstance(cause, ray.train.WorkerGroupError | WorkerGroupStartupFailedError)
            or saved() == before
        ):
            raise cause


def _launch(task: Any, job: dict[str, Any], placement: Placement, callbacks: list[Any]) -> None:
    filesystem, path = storage.locate(job["run"])
    # One worker needs no process group, and its controller then starts without importing torch.
    distributed = partial(ray.train.torch.TorchTrainer, torch_config=NodeTorchConfig())
    trainer: Any = distributed if placement.workers > 1 else DataParallelTrainer
    scaling = ray.train.ScalingConfig(
        num_workers=(1, placement.workers) if placement.elastic else placement.workers,
        use_gpu=placement.gpu,
        resources_per_worker={"CPU": placement.cpus} | ({"GPU": 1} if placement.gpu else {}),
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
