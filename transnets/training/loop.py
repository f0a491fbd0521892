"""The training loop: the same for any learner, for one worker or a hundred, on CPUs or GPUs."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any, Protocol

import torch
from torch import Tensor

from transnets.config import TrainSettings
from transnets.errors import Diverged
from transnets.kernels.checks import fast_paths
from transnets.training.checkpoints import Checkpoints, State, StateDicts, limits
from transnets.training.logbook import Logbook
from transnets.training.order import Examples, Stream, read_in_process
from transnets.training.process_group import ProcessGroup, let_senders_finish
from transnets.training.schedule import UNAIDED, Metric, Schedule

LOG_STEPS = {"cpu": 20, "cuda": 200}  # reading the losses waits for the device, and for the other workers
CHECKPOINT_STEPS = {"cpu": 1000, "cuda": 10_000}  # some seconds, unless the settings say otherwise
LOGS_IN_REPORT = 5

# Every worker calls it at the same steps, with its metrics and, on rank 0, a new checkpoint's folder or None.
# If it returns True, as it then must on all of them, the next step is saved.
Report = Callable[[dict[str, Any], str | None], bool | None]


class Learner(Protocol):
    """One worker's model, examples and optimiser. Every worker makes the same calls, in the same order."""

    metric: Metric
    device: torch.device
    idle_steps: int  # the first ones, in which the metric cannot yet improve; they are not part of the epochs
    validation_cost: float  # about how many examples take as long to train on as one validation takes
    host_cost: float  # and as many more, if the training is on a GPU and part of the validation is not

    @property
    def order(self) -> Examples: ...

    def batches(self, start: int, stop: int, stream: Stream) -> Iterator[Any]:
        """This worker's share of each of these steps."""

    def update(self, batch: Any, step: int) -> dict[str, Tensor]:
        """Make a step. Returns each loss, summed over this worker's examples."""

    def validate(self) -> float:
        """The metric, which must be the same on every worker."""

    def baselines(self) -> dict[str, float]:
        """The metric for simpler predictors, to draw beside it."""

    def state_dicts(self) -> StateDicts:
        """All that a step changes. The model's own tensors are under "weights"."""

    def load_state_dicts(self, tensors: StateDicts) -> None: ...

    def close(self) -> None: ...


def train(
    build: Callable[[], Learner],
    settings: TrainSettings,
    folder: str,
    stream: Stream = read_in_process,
    report: Report | None = None,
) -> State:
    """Train a learner into `folder`, going on from the latest checkpoint. A finished one is not built."""
    if state := Checkpoints(folder).finished(settings):
        return state
    let_senders_finish()
    fast_paths.clear()
    with warnings.catch_warnings(record=True) as caught, closing(build()) as learner:
        return _Loop(learner, settings, folder, report, caught).run(stream)


class _Loop:
    def __init__(
        self,
        learner: Learner,
        settings: TrainSettings,
        folder: str,
        report: Report | None,
        caught: list[warnings.WarningMessage],
    ) -> None:
        self._learner, self._folder, self._send, self._caught = learner, folder, report, caught
        self._group, self._checkpoints = ProcessGroup.current(), Checkpoints(folder)
        validation_steps = 1 + learner.validation_cost / learner.order.batch_size
        baselines = learner.baselines()
        self._schedule = Schedule(
            settings,
            learner.metric,
            learner.order.epoch_steps,
            learner.idle_steps,
            validation_steps,
            baselines.get(UNAIDED),
            learner.host_cost / learner.order.batch_size,
        )
        self._tag = f"validation/{learner.metric.name}"
        self._baselines = {f"{self._tag}_of_{name}": value for name, value in baselines.items()}
        self._losses: list[dict[str, Tensor]] = []
        self._logbook: Logbook | None = None
        self._state, tensors = self._checkpoints.restore(learner.state_dicts()) or (State(), None)
        if tensors:
            self._state.resumed_from_step = self._state.step
            learner.load_state_dicts(tensors)
        self._state.limits = limits(settings)
        self._state.finished = self._schedule.ends(self._state.step, self._state.validations)

    def run(self, stream: Stream) -> State:
        with ExitStack() as stack:
            if not self._group.rank:
                logbook = Logbook(self._folder, self._state.step, [self._tag, *self._baselines])
                self._logbook = stack.enter_context(closing(logbook))
            self._report({"started": True})
            self._train(self._learner.batches(self._state.step, self._schedule.last_step, stream))
        return self._state

    def _train(self, batches: Iterator[Any]) -> None:
        state, schedule, log_steps = self._state, self._schedule, LOG_STEPS[self._learner.device.type]
        save_steps = schedule.settings.checkpoint_every or CHECKPOINT_STEPS[self._learner.device.type]
        first_step, urgent = state.step + 1, False
        self._restart_clock()
        while not state.finished:
            asked = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - asked
            self._losses.append(self._learner.update(batch, state.step))
            state.step += 1
            if state.step == first_step < schedule.last_step:  # the rate leaves out starting and compiling
                self._restart_clock()

            validating = schedule.validates(state.step, state.validations)
            saving = urgent or state.step % save_steps == 0
            if validating or saving or state.step % log_steps == 0:
                metrics = self._measure() | (self._validate() if validating else {})
                if self._logbook:
                    self._logbook.log(state.step, metrics)
                if validating or saving or state.step % (LOGS_IN_REPORT * log_steps) == 0:
                    urgent = self._report(metrics, saving or state.finished or state.step == state.best_step)

    def _restart_clock(self) -> None:
        self._clock, self._clock_step, self._waited = time.perf_counter(), self._state.step, 0.0

    def _measure(self) -> dict[str, float]:
        """The losses and the speed since the last call. Every worker sees the same, so all stop together."""
        state, names, batch_size = self._state, list(self._losses[0]), self._learner.order.batch_size
        losses = torch.stack([loss for step in self._losses for loss in step.values()]).view(-1, len(names))
        losses = self._group.sum(losses).cpu() / batch_size
        self._losses.clear()
        if len(broken := losses.isfinite().all(dim=1).logical_not().nonzero()):
            raise _diverged("the loss", state.step - len(losses) + 1 + int(broken[0]))
        means = zip(names, losses.mean(dim=0).tolist(), strict=True)
        metrics = {f"loss/{name}": loss for name, loss in means}
        seconds = time.perf_counter() - self._clock
        if examples := (state.step - self._clock_step) * batch_size:
            metrics["speed/examples_per_second"] = examples / seconds
            metrics["speed/data_wait_seconds"] = self._waited
            state.timed_examples += examples
            state.timed_seconds += seconds
        self._restart_clock()
        return metrics

    def _validate(self) -> dict[str, float]:
        state, metric, value = self._state, self._learner.metric, self._learner.validate()
        if not math.isfinite(value):
            raise _diverged(f"the validation {metric.name.upper()}", state.step)
        state.validations.append({"step": state.step, metric.name: value})
        best = metric.best(state.validations)
        if best["step"] == state.step:
            state.best_step = state.step
        state.finished = self._schedule.ends(state.step, state.validations)
        return {self._tag: value, f"validation/best_{metric.name}": best[metric.name]} | self._baselines

    def _report(self, metrics: dict[str, Any], saving: bool = False) -> bool:
        """The older checkpoint goes only after the report, so that whoever hears of one can still read it."""
        state, device, checkpoint = self._state, self._learner.device, None
        told = self._group.gather_objects([str(warning.message) for warning in self._caught])
        self._caught.clear()
        news = list(dict.fromkeys(line for lines in told for line in lines if line not in state.warnings))
        state.warnings += news
        state.execution = {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "workers": self._group.size,
            "fast_paths": sorted(name for name, taken in fast_paths.items() if taken),
        }
        if saving and not self._group.rank:
            tensors = self._learner.state_dicts()
            if not all(tensor.sum().isfinite() for tensor in tensors["weights"].values()):
                raise _diverged("a weight", state.step)
            checkpoint = self._checkpoints.save(state, tensors)
        metrics = metrics | {"step": state.step, "last_step": self._schedule.last_step}
        metrics |= {"metric": self._learner.metric.name, "finished": state.finished}
        urgent = self._send and self._send(metrics | ({"warnings": news} if news else {}), checkpoint)
        if checkpoint:
            self._checkpoints.prune(state)
        return bool(urgent)


def _diverged(what: str, step: int) -> Diverged:
    return Diverged(
        f"{what} is not finite at step {step}; start a new run with a lower --train.learning_rate"
    )
