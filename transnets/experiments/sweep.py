"""A sweep's trials: which to run next, and what became of each.

tune.json       the sweep's settings and corpus; marks the folder
trials.json     every trial so far, which is all that the search needs to go on
trials/NNN/     each trial's run
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import optuna

from transnets import storage
from transnets.config import Settings, override, resolve, show
from transnets.errors import UserError
from transnets.experiments.space import TuneSettings, grid
from transnets.runs.folder import RunFolder

RANDOM_TRIALS = 6  # before Optuna starts to learn from the results

# A trial that failed would fail again. One that was lost to a passing fault is tried again next time.
Status = Literal["running", "finished", "stopped", "failed", "lost"]


@dataclass
class Trial:
    number: int
    values: dict[str, Any]
    status: Status = "running"
    validation_mse: float | None = None  # the lowest
    curve: list[list[float]] = field(
        default_factory=list
    )  # each validation's step, and the lowest MSE by then
    seconds: float = 0.0
    error: str | None = None

    @property
    def scored(self) -> bool:
        return self.status in ("finished", "stopped") and self.validation_mse is not None

    def __str__(self) -> str:
        outcome = self.error or "no validation"
        if self.scored:
            outcome = f"validation MSE {self.validation_mse:.4f} in {self.curve[-1][0]:,} steps"
        return (
            f"Trial {self.number} {self.status} after {self.seconds:.0f} s ({show(self.values)}): {outcome}"
        )


class Sweep:
    """Only the job that holds the folder's lease may change one."""

    def __init__(self, settings: Settings, tune: TuneSettings) -> None:
        self.url, self.tune, self._settings = str(settings.run.dir), tune, settings
        self._file = f"{self.url}/trials.json"
        try:
            self.trials = (
                [Trial(**t) for t in storage.read_json(self._file)] if storage.exists(self._file) else []
            )
        except (ValueError, TypeError) as error:
            raise UserError(f"{self._file} is not the record of a sweep's trials") from error
        self._unfinished = [trial for trial in self.trials if trial.status in ("running", "lost")]

    @property
    def remaining(self) -> int:
        return len(self._unfinished) + max(0, self.tune.count - len(self.trials))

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
            trial = Trial(number, self._next_point() if self.tune.search == "grid" else self._suggest(number))
            self.trials.append(trial)
        self._save()
        return trial

    def end(
        self, trial: Trial, status: Status, validations: list[dict[str, float]], error: str | None = None
    ) -> None:
        trial.status, trial.error, trial.curve = status, error, curve(validations)
        trial.validation_mse = trial.curve[-1][1] if trial.curve else None
        self._save()

    def _next_point(self) -> dict[str, Any]:
        tried = {frozenset(trial.values.items()) for trial in self.trials}
        return next(point for point in grid(self.tune) if frozenset(point.items()) not in tried)

    def _save(self) -> None:
        storage.write_json(self._file, [asdict(trial) for trial in self.trials])

    def _suggest(self, number: int) -> dict[str, Any]:
        """The study is rebuilt from the trials each time, so it has no state of its own to store."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {name: _distribution(domain) for name, domain in (self.tune.space or {}).items()}
        seed = int(np.random.default_rng([self._settings.seed, number]).integers(2**32))
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        )
        for trial in self.trials:
            if (
                trial.scored or trial.status == "failed"
            ):  # a failure counts as the worst, to steer away from it
                value = trial.validation_mse if trial.scored else math.inf
                study.add_trial(
                    optuna.trial.create_trial(params=trial.values, distributions=space, value=value)
                )
        tried = [trial.values for trial in self.trials]
        values = study.ask(space).params
        study.sampler = optuna.samplers.RandomSampler(seed)
        for _ in range(50):  # the same point and seed would only give the same result
            if values not in tried:
                break
            values = study.ask(space).params
        return {name: values[name] for name in space}


def curve(validations: list[dict[str, float]]) -> list[list[float]]:
    lowest = np.minimum.accumulate([validation["mse"] for validation in validations]).tolist()
    return [[validation["step"], mse] for validation, mse in zip(validations, lowest, strict=True)]


def _distribution(domain: Any) -> optuna.distributions.BaseDistribution:
    if isinstance(domain, list):
        return optuna.distributions.CategoricalDistribution(domain)
    if isinstance(domain["low"], int):
        return optuna.distributions.IntDistribution(**domain)
    return optuna.distributions.FloatDistribution(**domain)
