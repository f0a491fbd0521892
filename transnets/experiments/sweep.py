"""A sweep's trials: which to run next, and what became of each.

tune.json       the sweep's settings and corpus; marks the folder
trials.json     every trial so far, which is all that the search needs to go on
trials/NNN/     each trial's run
"""

import math
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import optuna
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from transnets import storage
from transnets.config import Settings, flatten, override, resolve, show
from transnets.errors import UserError
from transnets.experiments.space import TuneSettings, grid
from transnets.runs.folder import RunFolder
from transnets.training.next_item import DESIGNS
from transnets.training.schedule import MSE, NDCG, Metric, Validations

RANDOM_TRIALS = 6  # before Optuna starts to learn from the results
MOST_LOSSES = 3  # a trial that is lost so often has failed: its own settings may exhaust the memory

# A trial that failed would fail again. One that was lost to a passing fault is tried again next time.
type Status = Literal["running", "finished", "stopped", "failed", "lost"]


@dataclass
class Trial:
    number: int
    values: dict[str, Any]
    status: Status = "running"
    curve: list[list[float]] = field(
        default_factory=list
    )  # each validation's step, and the best value by then
    seconds: float = 0.0
    error: str | None = None
    losses: int = 0
    metric: Metric = MSE

    @property
    def scored(self) -> bool:
        return self.status in ("finished", "stopped") and bool(self.curve)

    @property
    def score(self) -> float:
        return self.curve[-1][1]

    def __str__(self) -> str:
        outcome = self.error or "no validation"
        if self.scored:
            outcome = f"validation {self.metric.name.upper()} {self.score:.4f} in {self.curve[-1][0]:,} steps"
        values = show(self.values) or "the defaults"
        return f"Trial {self.number} {self.status} after {self.seconds:.0f} s ({values}): {outcome}"


class Sweep:
    """A search. Its `metric` is the one that a learner reports while it trains: MSE, or NDCG@10 for a ranker.

    Only the job that holds the folder's lease may change one.
    """

    def __init__(self, settings: Settings, tune: TuneSettings) -> None:
        metric = NDCG if tune.ranks else MSE
        if k := str(tune.metric).partition("@")[2]:
            settings = override(settings, {"ranker.cutoffs": sorted({*settings.ranker.cutoffs, int(k)})})
        self.url, self.tune, self.metric, self._settings = str(settings.run.dir), tune, metric, settings
        self._file, self.key = f"{self.url}/trials.json", f"validation_{metric.name}"
        try:
            records = storage.read_json(self._file) if storage.exists(self._file) else []
            self.trials = [
                Trial(**{k: v for k, v in r.items() if k != self.key}, metric=metric) for r in records
            ]
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(f"{self._file} is not the record of a sweep's trials") from error
        self._unfinished = [trial for trial in self.trials if trial.status in ("running", "lost")]

    @property
    def models(self) -> list[str]:
        return (self.tune.space or {}).get("model.name", [self._settings.model.name])

    @property
    def remaining(self) -> int:
        return len(self._unfinished) + max(0, self.tune.count - len(self.trials))

    @property
    def default(self) -> Trial | None:
        """The first trial whose settings are those that the sweep was given, but for a grid's seed."""
        usual = self._usual().items()
        return next((each for each in self.trials if all(each.values.get(k) == v for k, v in usual)), None)

    def _usual(self) -> dict[str, Any]:
        """A value is None if no number has the effect of leaving it unset, as with the ranker's epochs."""
        flat = flatten(resolve(self._settings))
        if design := DESIGNS.get(flat["ranker.name"]):
            own = flatten(design, "ranker.")
            flat |= {k: v for k, v in own.items() if k != "ranker.epochs" and flat.get(k) is None}
        return {name: flat[name] for name in self.tune.space or {}}

    def run(self, trial: Trial) -> RunFolder:
        return RunFolder(f"{self.url}/trials/{trial.number:03d}")

    def settings(self, trial: Trial) -> Settings:
        return resolve(override(self._settings, trial.values | {"run.dir": self.run(trial).url}))

    def next_trial(self) -> Trial:
        """One that an earlier job left unfinished, or else a new one."""
        if self._unfinished:
            trial = self._unfinished.pop(0)
            trial.status, trial.error = "running", None
        else:
            number = len(self.trials)
            values = self._next_point() if self.tune.search == "grid" else self._suggest(number)
            self.trials.append(trial := Trial(number, values, metric=self.metric))
        self._save()
        return trial

    def log_start(self, trial: Trial) -> None:
        """For TensorBoard's HParams tab, which takes the curves from the folders below the run's."""
        name = f"{self.url.rpartition('/')[2]}/{trial.number:03d}"
        self._log(trial, "0-start", 0, hparams_pb(trial.values, trial_id=name))

    def end(self, trial: Trial, status: Status, validations: Validations, error: str | None = None) -> None:
        trial.losses += status == "lost"
        trial.status = "failed" if trial.losses >= MOST_LOSSES else status
        trial.error, trial.curve = error, self.curve(validations)
        self._save()
        if trial.scored:  # the tab shows each curve's last point, but a trial is judged by its best
            best = Summary(value=[Summary.Value(tag=f"best_{self.key}", simple_value=trial.score)])
            self._log(trial, "1-end", int(trial.curve[-1][0]), best)

    def curve(self, validations: Validations) -> list[list[float]]:
        better = np.maximum if self.metric.higher_is_better else np.minimum
        best = better.accumulate([validation[self.metric.name] for validation in validations]).tolist()
        return [[validation["step"], value] for validation, value in zip(validations, best, strict=True)]

    def _log(self, trial: Trial, name: str, step: int, summary: Summary) -> None:
        with storage.writing(f"{self.run(trial).url}/events.out.tfevents.{name}") as file:
            RecordWriter(file).write(
                Event(wall_time=time.time(), step=step, summary=summary).SerializeToString()
            )

    def _next_point(self) -> dict[str, Any]:
        tried = {frozenset(trial.values.items()) for trial in self.trials}
        return next(point for point in grid(self.tune) if frozenset(point.items()) not in tried)

    def _save(self) -> None:
        records = [asdict(trial) | {self.key: trial.score if trial.curve else None} for trial in self.trials]
        storage.write_json(self._file, [{k: v for k, v in r.items() if k != "metric"} for r in records])

    def _suggest(self, number: int) -> dict[str, Any]:
        """The study is rebuilt from the trials each time, so it has no state of its own to store."""
        if not number:
            return {name: value for name, value in self._usual().items() if value is not None}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {name: _distribution(domain) for name, domain in (self.tune.space or {}).items()}
        seed = int(np.random.default_rng([self._settings.seed, number]).integers(2**32))
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        )
        for trial in self.trials:
            # A failure counts as the worst, to steer away from it.
            if trial.scored or trial.status == "failed":
                value = self.metric.cost(trial.score) if trial.scored else math.inf
                own = {name: space[name] for name in trial.values}
                with suppress(ValueError):  # the default may lie outside the space
                    study.add_trial(
                        optuna.trial.create_trial(params=trial.values, distributions=own, value=value)
                    )
        tried = [trial.values for trial in self.trials]
        values = study.ask(space).params
        study.sampler = optuna.samplers.RandomSampler(seed)
        for _ in range(50):  # the same point and seed would only give the same result
            if values not in tried:
                break
            values = study.ask(space).params
        return {name: values[name] for name in space}


def _distribution(domain: Any) -> optuna.distributions.BaseDistribution:
    if isinstance(domain, list):
        return optuna.distributions.CategoricalDistribution(domain)
    if isinstance(domain["low"], int):
        return optuna.distributions.IntDistribution(**domain)
    return optuna.distributions.FloatDistribution(**domain)
