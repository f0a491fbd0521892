"""The training loop: the same for one worker or a hundred, on CPUs or GPUs."""

import math
import time
from collections.abc import Iterator
from contextlib import closing

import torch
from torch import Tensor

from transnets.config import Settings
from transnets.errors import UserError
from transnets.models.model import Batch
from transnets.training.checkpoints import Checkpoints, State
from transnets.training.learner import Learner, Stream, read_in_process
from transnets.training.logbook import Logbook

LOG_STEPS = {"cpu": 20, "cuda": 200}  # reading the losses waits for the device, and for the other workers
PROGRESS = 5e-4  # a smaller share off the validation MSE is kept as the best, but renews no patience
GRACE_STEPS = 500  # an epoch of a small corpus is too few steps to judge by


class Diverged(UserError):
    """These settings would fail again, however often they were tried."""


class Loop:
    """Trains into the folder `run`, going on from its latest checkpoint if it has one."""

    def __init__(self, learner: Learner, settings: Settings, run: str) -> None:
        self._learner, self._settings, self._run = learner, settings.train, run
        self._idle_steps = settings.model.target_steps  # in which the predictor cannot yet improve
        self._checkpoints = Checkpoints(run)
        self._last_step = learner.order.last_step(settings)
        self._log_steps = LOG_STEPS[next(learner.model.parameters()).device.type]
        self._losses: list[dict[str, Tensor]] = []
        self._logbook: Logbook | None = None

        self.state = self._checkpoints.latest() or State()
        if self.state.step:
            self.state.resumed_from_step = self.state.step
            learner.model.load_state_dict(self._checkpoints.load(self.state.step, "weights"))
            learner.update.load_state_dict(self._checkpoints.load(self.state.step, "optimiser"))

    def run(self, stream: Stream = read_in_process) -> State:
        batches = self._learner.batches(self.state.step, self._last_step, stream)
        if not self._learner.team.leader:
            return self._train(batches)
        with closing(Logbook(self._run, self.state.step, self._learner.baselines())) as self._logbook:
            return self._train(batches)

    def _train(self, batches: Iterator[Batch]) -> State:
        state, settings = self.state, self._settings
        self._clock, self._clock_step, self._waited = time.perf_counter(), state.step, 0.0
        first_step = state.step + 1
        while not state.finished:
            asked = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - asked
            self._losses.append(self._learner.update(batch, state.step))
            state.step += 1

            state.finished = state.step == self._last_step
            epoch_ends = state.step % self._learner.order.epoch_steps == 0
            validating = state.finished or epoch_ends or state.step % settings.validate_every == 0
            saving = state.step % settings.checkpoint_every == 0
            if state.step == first_step and not state.finished:  # the rate leaves out starting and compiling
                self._clock, self._clock_step, self._waited = time.perf_counter(), state.step, 0.0
            if validating or saving or state.step % self._log_steps == 0:
                self._log()
            if validating:
                self._validate()
                state.finished = state.finished or self._patience_is_spent()
            if saving or state.finished or state.step == state.best_step:
                self._save()
            if self._logbook:
                self._logbook.set_status(step=state.step, validations=state.validations)
        return state

    def _log(self) -> None:
        """Log the steps since the last call. Every worker sees the same losses, so all stop together."""
        state, names = self.state, list(self._losses[0])
        losses = torch.stack([loss for step in self._losses for loss in step.values()]).view(-1, len(names))
        losses = self._learner.team.sum(losses).cpu() / self._learner.order.batch_size
        self._losses.clear()
        if len(broken := losses.isfinite().all(dim=1).logical_not().nonzero()):
            raise _diverged("the loss", state.step - len(losses) + 1 + int(broken[0]))
        scalars = {
            f"loss/{name}": loss for name, loss in zip(names, losses.mean(dim=0).tolist(), strict=True)
        }

        now, examples = time.perf_counter(), (state.step - self._clock_step) * self._learner.order.batch_size
        if examples:
            scalars["speed/examples_per_second"] = examples / (now - self._clock)
            scalars["speed/data_wait_seconds"] = self._waited
            state.timed_examples += examples
            state.timed_seconds += now - self._clock
        self._clock, self._clock_step, self._waited = now, state.step, 0.0
        if self._logbook:
            self._logbook.log(state.step, scalars)

    def _validate(self) -> None:
        mse = self._learner.validate()
        if not math.isfinite(mse):
            raise _diverged("the validation MSE", self.state.step)
        self.state.validations.append({"step": self.state.step, "mse": mse})
        if self._logbook:
            self._logbook.log_validation(self.state.step, mse)

    def _patience_is_spent(self) -> bool:
        since, lowest = 0.0, math.inf  # the last validation that made progress
        for validation in self.state.validations:
            if validation["mse"] < lowest * (1 - PROGRESS):
                since, lowest = validation["step"], validation["mse"]
        since = max(since, self._idle_steps)
        failures = sum(validation["step"] > since for validation in self.state.validations)
        grace = max(GRACE_STEPS, self._learner.order.epoch_steps)
        waited = failures >= self._settings.patience and self.state.step - since >= grace
        return waited and self._settings.max_steps is None

    def _save(self) -> None:
        if not self._learner.team.leader:
            return
        weights = self._learner.model.state_dict()
        if not all(tensor.sum().isfinite() for tensor in weights.values()):
            raise _diverged("a weight", self.state.step)
        self._checkpoints.save(self.state, weights, self._learner.update.state_dict())


def _diverged(what: str, step: int) -> Diverged:
    return Diverged(
        f"{what} is not finite at step {step}; start a new run with a lower --train.learning_rate"
    )
