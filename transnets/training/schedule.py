"""When a learner is validated, which of its validations is the best, and when it stops."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from transnets.config import TrainSettings

Validations = list[dict[str, float]]  # each has its `step`, and the metric's value under the metric's name

VALIDATE_EVERY = 1000  # steps, unless the settings say otherwise
PROGRESS = 5e-4  # a smaller gain, as a share of the metric, is kept as the best but renews no patience
GRACE_STEPS = 500  # an epoch of a small corpus is too few steps to judge by
TRIAL_STEPS = 1000  # in which a learner must improve on the baseline UNAIDED, if it has one
UNAIDED = "closed_forms"


class Metric(NamedTuple):
    name: str
    higher_is_better: bool = False

    def cost(self, value: float) -> float:
        """A number that is lower for a better value."""
        return -value if self.higher_is_better else value

    def best(self, validations: Validations) -> dict[str, float]:
        """A tie goes to the latest, which has learnt the most of whatever the metric does not see."""
        return min(reversed(validations), key=lambda validation: self.cost(validation[self.name]))


MSE, NDCG = Metric("mse"), Metric("ndcg", higher_is_better=True)


@dataclass(frozen=True)
class Schedule:
    """All of it follows from counts, never from the clock, so a run can be repeated."""

    settings: TrainSettings
    metric: Metric
    epoch_steps: int
    idle_steps: int = 0  # the first ones, in which the metric cannot yet improve
    validation_steps: float = 0  # about how many steps take as long as one validation
    unaided: float | None = None  # the metric without this learner
    host_steps: float = 0  # for how many more steps a validation keeps a GPU waiting

    @property
    def last_step(self) -> int:
        return self.settings.max_steps or self.idle_steps + self.settings.max_epochs * self.epoch_steps

    def validates(self, step: int, done: Validations) -> bool:
        """Without `validate_every`, those are skipped that would make validation over a tenth of the run.

        A GPU's waiting adds at most a tenth of the steps so far, or a short run's best step would go unseen.
        """
        last = done[-1]["step"] if done else 0
        pause = 9 * self.validation_steps + min(9 * self.host_steps, last / 10)
        rested = bool(self.settings.validate_every) or step - last >= pause
        return step == self.last_step or (rested and self._due(step) > self._due(step - 1))

    def ends(self, step: int, done: Validations) -> bool:
        """Whether training is over. A skipped validation uses up patience as one without a gain does."""
        if step >= self.last_step or self.settings.max_steps or not done:
            return step >= self.last_step
        since, lowest = 0, math.inf  # the last validation that made progress
        for validation in done:
            cost = self.metric.cost(validation[self.metric.name])
            if lowest == math.inf or cost < lowest - PROGRESS * abs(lowest):
                since, lowest = int(validation["step"]), cost
        since, latest = max(since, self.idle_steps), int(done[-1]["step"])
        if self.unaided is not None and latest - self.idle_steps >= TRIAL_STEPS:
            best = self.metric.best(done)[self.metric.name]
            if self.metric.cost(best) >= self.metric.cost(self.unaided) - 1e-6 * abs(self.unaided):
                return True
        waited = latest - since >= max(GRACE_STEPS, self.epoch_steps)
        return waited and self._due(latest) - self._due(since) >= self.settings.patience

    def _due(self, step: int) -> int:
        """How many validations have fallen due: one every so many steps, and one at each epoch's end."""
        every = self.settings.validate_every or VALIDATE_EVERY
        return step // every + step // self.epoch_steps - step // math.lcm(every, self.epoch_steps)
