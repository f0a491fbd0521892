"""Run a sweep's trials on Ray Tune. Each trial is a Ray Train job in a run folder of its own.

Tune keeps its state in pickles, so none of it is read again: `Sweep` is the record. A job that goes on
with one gives a new Tuner the trials that are left, after the earlier ones have reported their curves again.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import ray.tune
from pyarrow.fs import PyFileSystem
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from transnets import storage
from transnets.corpus.store import Corpus
from transnets.errors import Diverged, UserError, explained
from transnets.experiments.sweep import Sweep, Trial
from transnets.jobs.controller import RunFileSystem
from transnets.jobs.fit import Stopped, fit, stop
from transnets.jobs.session import configure_libraries, launching, variables
from transnets.jobs.tasks import with_model
from transnets.lease import leased
from transnets.progress import say
from transnets.runs.folder import RunFolder
from transnets.runs.watch import Terminal, Tracker
from transnets.training import stages
from transnets.training.schedule import Validations

# A trial's driver stays beside this process, off spot machines. A core for it would be one less to train on.
DRIVER_BYTES, DRIVER_SHARE = 256 << 20, 0.001
TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner however quiet it is told to be
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the runs write their own curves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or an interrupted sweep would go on to name a winner
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
}


def run_trials(sweep: Sweep, corpus: Corpus, slots: int, tracker: Tracker) -> None:
    search, (filesystem, path) = _Search(sweep, corpus, tracker), storage.locate(sweep.url)
    driver = {"memory": DRIVER_BYTES, f"node:{ray.util.get_node_ip_address()}": DRIVER_SHARE}
    drive = leased(_drive)
    for name in sweep.models:
        drive = with_model(name, drive)
    storage.remove(f"{sweep.url}/.ray")
    with variables(TUNE_VARIABLES):
        ray.tune.Tuner(
            ray.tune.with_resources(
                partial(drive, corpus=corpus.url), ray.tune.PlacementGroupFactory([driver])
            ),
            tune_config=ray.tune.TuneConfig(
                search_alg=search,
                scheduler=_Halving(sweep, search) if sweep.tune.search == "optuna" else None,
                num_samples=len(search.earlier) + sweep.remaining,
                max_concurrent_trials=slots,
                reuse_actors=True,  # a driver imports its libraries once, not once a trial
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=ray.tune.RunConfig(
                name=".ray",
                storage_path=path,
                storage_filesystem=PyFileSystem(RunFileSystem(filesystem)),
                verbose=0,
            ),
        ).fit()
    storage.remove(f"{sweep.url}/.ray")


def _drive(config: dict[str, Any], corpus: str) -> dict[str, str] | None:
    """A trial's driver: launch its Train job, and pass the workers' reports on to Tune."""
    for report in config["reported"]:
        ray.tune.report(report)
    if "run" not in config:
        return None
    configure_libraries()
    try:
        with launching(), explained():
            fit(
                RunFolder(config["run"]),
                Corpus(corpus),
                config["settings"],
                [ray.tune.report],
                alone=False,
                only=config["metric"],
            )
    except Stopped:
        return {"status": "stopped"}
    except UserError as error:  # a full disk or a store that is away says nothing about the settings
        return {"status": "failed" if isinstance(error, Diverged) else "lost", "error": str(error)}
    return {"status": "finished"}


class _Running(NamedTuple):
    trial: Trial
    validations: Validations
    tracker: Tracker
    began: float


class _Search(Searcher):
    """Hands the sweep's trials to Tune, and records what they report and how they end."""

    def __init__(self, sweep: Sweep, corpus: Corpus, tracker: Tracker) -> None:
        metric = sweep.metric
        super().__init__(f"validation/best_{metric.name}", "max" if metric.higher_is_better else "min")
        self._sweep, self._corpus, self._tracker, self._terminal = sweep, corpus, tracker, Terminal()
        self._running: dict[str, _Running] = {}
        self.earlier = [trial for trial in sweep.trials if trial.scored and sweep.tune.search == "optuna"]

    def suggest(self, trial_id: str) -> dict[str, Any]:
        if self.earlier:
            return {"reported": list(self._judged(self.earlier.pop(0).curve))}
        sweep, trial = self._sweep, self._sweep.next_trial()
        run, settings, began = sweep.run(trial), sweep.settings(trial), time.monotonic()
        stages.start(run, settings, self._corpus, sweep.metric)
        sweep.log_start(trial)
        validations = state.validations if (state := stages.learners(run)[sweep.metric].latest()) else []
        self._running[trial_id] = _Running(trial, validations, Tracker(settings, self._tracker), began)
        return {
            "reported": list(self._judged(sweep.curve(validations))),
            "run": run.url,
            "settings": settings,
            "metric": sweep.metric,
            "spared": trial is sweep.default,  # the winner is judged against it
        }

    def _judged(self, curve: list[list[float]]) -> Iterator[dict[str, float]]:
        """The points of a curve that ASHA looks at."""
        rung = self._sweep.tune.grace_steps
        for step, best in curve:
            while step >= rung:
                rung *= self._sweep.tune.reduction
                yield {"step": step, self.metric: best}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if running := self._running.get(trial_id):
            self._terminal(result)
            running.tracker(result)
            if (value := result.get(f"validation/{self._sweep.metric.name}")) is not None:
                # After a worker has failed, the steps since the checkpoint come again.
                running.validations[:] = [
                    each for each in running.validations if each["step"] < result["step"]
                ]
                running.validations.append({"step": result["step"], self._sweep.metric.name: value})

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if trial_id in self._running:
            trial, validations, tracker, began = self._running.pop(trial_id)
            lost = {"status": "lost", "error": "its processes kept failing; RAY_LOG_TO_DRIVER=1 shows why"}
            outcome: dict[str, Any] = result if result and "status" in result else lost
            trial.seconds = round(trial.seconds + time.monotonic() - began, 1)
            self._sweep.end(trial, outcome["status"], validations, outcome.get("error"))
            tracker.end("FINISHED" if trial.scored else "FAILED")
            say(str(trial))

    def save(self, checkpoint_path: str) -> None:
        open(checkpoint_path, "wb").close()  # Tune moves this file into place


class _Halving(ASHAScheduler):
    """ASHA on each trial's best validation so far, by the step count of the learner that is searched for.

    A poor trial's Train job is stopped. Tune would kill its driver, and leave its workers' cores reserved.
    """

    def __init__(self, sweep: Sweep, search: Searcher) -> None:
        rungs = {"grace_period": sweep.tune.grace_steps, "reduction_factor": sweep.tune.reduction}
        super().__init__("step", search.metric, search.mode, 2**40, stop_last_trials=False, **rungs)
        self._poor: set[str] = set()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        if super().on_trial_result(tune_controller, trial, result) == self.STOP and not trial.config.get(
            "spared"
        ):
            self._poor.add(trial.trial_id)
        if trial.trial_id in self._poor and "finished" in result and not result["finished"]:
            stop(trial.config["run"])
        return self.CONTINUE
