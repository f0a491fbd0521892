"""Run a sweep's trials on Ray Tune. Each trial is a Ray Train job in a run folder of its own.

Tune keeps its state in pickles, so none of it is read again: `Sweep` is the record, and a job that goes on
with one gives a new Tuner the trials that are left.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ray.tune
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from transnets import storage
from transnets.config import Settings
from transnets.corpus.store import Corpus
from transnets.errors import Diverged, UserError, explained
from transnets.experiments.hparams import log_end, log_start
from transnets.experiments.space import TuneSettings
from transnets.experiments.sweep import Status, Sweep, Trial, curve
from transnets.jobs.experiment import fit_among_others
from transnets.jobs.placement import side_by_side
from transnets.jobs.private_ray import lacks_api_server
from transnets.jobs.session import capacity, continue_in_worker
from transnets.lease import leased
from transnets.progress import say
from transnets.runs.folder import RunFolder
from transnets.training import stages
from transnets.training.checkpoints import Checkpoints, State
from transnets.training.stopping import Stopped, request_stop, withdraw_stop

DRIVER_BYTES = 256 << 20  # Tune needs a trial to reserve something, and a core would be one less to train on
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner however quiet it is told to be
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the runs write their own curves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or an interrupted sweep would go on to name a winner
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
}


def run_trials(sweep: Sweep, settings: Settings, corpus: Corpus) -> None:
    slots = side_by_side(
        settings.train, capacity(), min(sweep.tune.parallel or sweep.remaining, sweep.remaining)
    )
    say(f"{sweep.remaining} of {max(sweep.tune.count, len(sweep.trials))} trials to run, {slots} at a time")
    filesystem, path = storage.locate(sweep.url)
    storage.remove(f"{sweep.url}/.ray")
    with patch.dict(os.environ, TUNE_ENVIRONMENT):
        ray.tune.Tuner(
            ray.tune.with_resources(
                partial(leased(_drive), tune=sweep.tune, corpus=corpus.url, bare=lacks_api_server()),
                ray.tune.PlacementGroupFactory([{"memory": DRIVER_BYTES}]),
            ),
            tune_config=ray.tune.TuneConfig(
                search_alg=_Search(sweep, corpus),
                scheduler=Halving(sweep) if sweep.tune.search == "optuna" else None,
                num_samples=sweep.remaining,
                max_concurrent_trials=slots,
                reuse_actors=True,  # a driver imports its libraries once, not once a trial
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=ray.tune.RunConfig(
                name=".ray",
                storage_path=path,
                storage_filesystem=PyFileSystem(FSSpecHandler(filesystem)),
                verbose=0,
            ),
        ).fit()
    storage.remove(f"{sweep.url}/.ray")


def _drive(config: dict[str, Any], tune: TuneSettings, corpus: str, bare: bool) -> None:
    """A trial's driver: launch its Train job, and pass on to Tune the validations that ASHA judges."""
    continue_in_worker(bare)
    run, rung = RunFolder(config["run"]), tune.grace_steps
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(_train, run, config["settings"], corpus)
        while not wait([job], timeout=2 if storage.is_remote(run.url) else 0.25).done:
            with suppress(OSError, UserError):  # there is no status yet, or the store is away
                for step, mse in curve(storage.read_json(f"{run.url}/status.json")["validations"]):
                    if step >= rung:
                        ray.tune.report({"step": step, "mse": mse})
                    while step >= rung:
                        rung *= tune.reduction
    ray.tune.report(job.result())


def _train(run: RunFolder, settings: Settings, corpus: str) -> dict[str, str]:
    try:
        with explained():
            fit_among_others(run, settings, Corpus(corpus))
    except Stopped:
        return {"status": "stopped"}
    except UserError as error:  # a full disk or a store that is away says nothing about the settings
        return {"status": "failed" if isinstance(error, Diverged) else "lost", "error": str(error)}
    return {"status": "finished"}


class _Search(Searcher):
    """Hands the sweep's trials to Tune, and records how they end."""

    def __init__(self, sweep: Sweep, corpus: Corpus) -> None:
        super().__init__(metric="mse", mode="min")
        self._sweep, self._corpus = sweep, corpus
        self._running: dict[str, tuple[Trial, float]] = {}

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trial = self._sweep.next_trial()
        run, settings = self._sweep.run(trial), self._sweep.settings(trial)
        self._running[trial_id] = trial, time.monotonic()
        stages.start(run, settings, self._corpus)
        log_start(run.url, trial)
        return {"run": run.url, "settings": settings}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        trial, began = self._running.pop(trial_id)
        run = self._sweep.run(trial).url
        outcome = result or {}
        status: Status = outcome.get("status", "lost")
        reason = "its processes kept failing; RAY_LOG_TO_DRIVER=1 shows why" if status == "lost" else None
        state = Checkpoints(run).latest() or State()
        validations = state.validations
        if status == "stopped" and storage.exists(
            f"{run}/status.json"
        ):  # it may have gone past its checkpoint
            validations = max(validations, storage.read_json(f"{run}/status.json")["validations"], key=len)
        trial.seconds = round(trial.seconds + time.monotonic() - began, 1)
        self._sweep.end(trial, status, validations, outcome.get("error", reason))
        withdraw_stop(run)
        storage.remove(f"{run}/.ray")
        log_end(run, trial)
        say(str(trial))

    def save(self, checkpoint_path: str) -> None:
        open(checkpoint_path, "wb").close()  # Tune moves this file into place


class Halving(ASHAScheduler):
    """ASHA on each trial's lowest validation MSE so far, by its own step count.

    A poor trial is asked to stop, never killed: a killed driver would leave its workers holding their cores.
    """

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(
            time_attr="step",
            metric="mse",
            mode="min",
            max_t=2**40,
            grace_period=sweep.tune.grace_steps,
            reduction_factor=sweep.tune.reduction,
            stop_last_trials=False,
        )
        for trial in sweep.trials:  # those of an earlier job set the bar too
            if trial.scored:
                earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
                self.on_trial_add(None, earlier)  # type: ignore[arg-type]
                for step, mse in trial.curve:
                    super().on_trial_result(None, earlier, {"step": step, "mse": mse})  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        if super().on_trial_result(tune_controller, trial, result) == self.STOP:
            request_stop(trial.config["run"])
        return self.CONTINUE
