"""Run the training loop on Ray Train's workers, and start them again when one of them is lost."""

from dataclasses import replace
from functools import partial
from typing import Any

import ray.train
import ray.train.torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from transnets import storage
from transnets.config import TrainSettings
from transnets.corpus.store import Corpus
from transnets.errors import UserError, explained, keeping_handlers
from transnets.jobs.nodes import capacity
from transnets.jobs.placement import Placement, place
from transnets.jobs.rendezvous import NodeTorchConfig
from transnets.jobs.session import quieten_ray, user_errors
from transnets.jobs.solo import SoloTrainer
from transnets.jobs.stream import stream
from transnets.kernels.threads import train_with
from transnets.lease import leased
from transnets.progress import say
from transnets.runs.folder import RunFolder
from transnets.training.checkpoints import Checkpoints, State
from transnets.training.order import Stream
from transnets.training.stages import learn, trained
from transnets.training.stopping import stoppable

READERS = {"cpu": 1, "cuda": 4}  # Ray Data tasks at once, for each worker
# An idle OpenMP thread spins for milliseconds by default. If anything else wants its core, every step
# waits for that.
SHORT_SPIN = {"GOMP_SPINCOUNT": "3000"}
MOST_FAILURES = 3  # in a row, with no new checkpoint between them


def work(job: dict[str, Any]) -> None:
    """What every worker runs."""
    quieten_ray()  # on a caller's own Ray, each dataset's log would reach the terminal
    train_with(job["threads"])
    device = ray.train.torch.get_device()
    examples: Stream = partial(stream, readers=READERS[device.type])
    if not job["alone"]:
        examples = stoppable(examples, job["run"])
    validations = (Checkpoints(job["run"]).latest() or State()).validations

    def report(metrics: dict[str, Any], _: str | None) -> None:
        if "validation/mse" in metrics:
            validations.append({"step": metrics["step"], "mse": metrics["validation/mse"]})
        if not ray.train.get_context().get_world_rank():
            storage.write_json(f"{job['run']}/status.json", metrics | {"validations": validations})

    with explained():
        learn(RunFolder(job["run"]), Corpus(job["corpus"]), device, examples, report)


def fit(run: RunFolder, corpus: Corpus, train: TrainSettings, batch_size: int, alone: bool = True) -> None:
    """Train until the run's latest checkpoint is its last. A fault that the user must mend is not retried.

    A run that is not `alone` is one of an experiment's: it shares the cluster, and can be asked to stop.
    """
    checkpoints = Checkpoints(run.url)
    job = {"run": run.url, "corpus": corpus.url, "alone": alone}
    placement = place(train, capacity(), batch_size, alone)
    if alone:
        say(f"Training on {placement}")
    failures, reached = 0, -1
    while not trained(run):
        if state := checkpoints.latest():
            say(f"Going on from the checkpoint at step {state.step:,}")
        try:
            with user_errors(), keeping_handlers():
                _trainer(job, placement).fit()
            break
        except SystemExit:  # Ray Train answers Ctrl-C by exiting
            raise KeyboardInterrupt from None
        except ray.train.TrainingFailedError as error:
            if "WorkerGroupStartupTimeout" in repr(getattr(error, "controller_failure", None)):
                say(f"Still waiting for the cluster to have room for {placement}")
            else:
                step = (checkpoints.latest() or State()).step
                failures, reached = 1 if step > reached else failures + 1, step
                if failures == MOST_FAILURES:
                    raise
                say("A worker failed; starting the workers again")
            placement = _place_again(train, placement, batch_size, alone)
    storage.remove(f"{run.url}/.ray")


def _place_again(train: TrainSettings, before: Placement, batch_size: int, alone: bool) -> Placement:
    """Keep the number of workers if the cluster still can. Fewer would see the same batches."""
    train = replace(train, device="gpu" if before.gpu else "cpu")
    try:
        return place(replace(train, workers=before.workers), capacity(), batch_size, alone)
    except UserError:
        smaller = place(replace(train, workers=None), capacity(), batch_size, alone)
        say(f"The cluster has shrunk; going on with {smaller}")
        return smaller


def _trainer(job: dict[str, Any], placement: Placement) -> DataParallelTrainer:
    filesystem, path = storage.locate(job["run"])
    resources = {"CPU": placement.cpus} | ({"GPU": 1} if placement.gpu else {})
    team = partial(ray.train.torch.TorchTrainer, torch_config=NodeTorchConfig())
    trainer: Any = team if placement.workers > 1 else SoloTrainer
    return trainer(
        leased(work),
        train_loop_config=job | {"threads": placement.threads},
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers, use_gpu=placement.gpu, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            name=".ray",
            storage_path=path,
            storage_filesystem=PyFileSystem(FSSpecHandler(filesystem)),
            worker_runtime_env={"env_vars": SHORT_SPIN} if placement.threads > 1 else None,
            failure_config=ray.train.FailureConfig(max_failures=0, controller_failure_limit=0),
        ),
    )
