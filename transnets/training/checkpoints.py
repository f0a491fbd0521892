"""Checkpoints: `checkpoint_<step>` folders of safetensors and JSON, so that loading one runs no code."""

import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from transnets import storage
from transnets.config import TrainSettings
from transnets.stored import Damaged, Reader, Writer
from transnets.tensors import load_tensors, save_tensors
from transnets.training.schedule import MSE, Validations

type StateDicts = dict[str, dict[str, Tensor]]  # by their files' names, such as "weights" and "optimiser"

FORMAT = 2
STATE = "state.json"  # written last and removed first: a checkpoint without it is partial, and is never read


@dataclass
class State:
    """All that the loop must remember, beside the tensors. Examples and dropout follow from the step."""

    step: int = 0
    finished: bool = False
    limits: list[int | None] | None = None  # on epochs and on steps, under which it has finished or not
    validations: Validations = field(default_factory=list)
    best_step: int = 0
    resumed_from_step: int | None = None
    timed_examples: int = 0
    timed_seconds: float = 0.0
    execution: dict[str, Any] = field(default_factory=dict)  # the latest `device`, `workers` and `fast_paths`
    warnings: list[str] = field(default_factory=list)


def limits(settings: TrainSettings) -> list[int | None]:
    return [settings.max_epochs, settings.max_steps]


class Checkpoints:
    """A learner's. A damaged one gives way to an older whole one, and is refused if there is none."""

    def __init__(self, folder: str) -> None:
        self._url = folder

    def save(self, state: State, tensors: StateDicts) -> str:
        """Returns the checkpoint's folder."""
        writer = Writer(self._folder(state.step))
        storage.remove(f"{writer.url}/{STATE}")
        for name, part in tensors.items():
            writer.checksums[f"{name}.safetensors"] = save_tensors(self.file(state.step, name), part)
        storage.sync(writer.url)
        writer.seal(STATE, {"format": FORMAT} | asdict(state))
        storage.sync(writer.url)
        return writer.url

    def prune(self, state: State) -> None:
        """Drop every checkpoint but this one and the best."""
        for step in set(self._steps()) - {state.step, state.best_step}:
            storage.remove(f"{self._folder(step)}/{STATE}")
            storage.remove(self._folder(step))

    def latest(self) -> State | None:
        return self._newest(self._state)

    def finished(self, settings: TrainSettings) -> State | None:
        """The last state, if training has ended under the limits in `settings`."""
        state = self.latest()
        return state if state and state.finished and state.limits == limits(settings) else None

    def restore(self, names: Collection[str]) -> tuple[State, StateDicts] | None:
        return self._newest(lambda step: (self._state(step), {name: self.load(step, name) for name in names}))

    def load(self, step: int, name: str) -> dict[str, Tensor]:
        return load_tensors(self.file(step, name), self._open(step).checksum(f"{name}.safetensors"))

    def file(self, step: int, name: str) -> str:
        return f"{self._folder(step)}/{name}.safetensors"

    def _newest[T](self, read: Callable[[int], T]) -> T | None:
        damage = None
        for step in reversed(self._steps()):
            try:
                if STATE in storage.names(self._folder(step)):
                    found = read(step)
                    if damage:
                        warnings.warn(f"{damage}; using the checkpoint at step {step:,}", stacklevel=1)
                    return found
            except Damaged as error:
                damage = damage or error
        if damage:
            raise Damaged(f"{damage}; no older checkpoint is whole, so remove this one to train anew")
        return None

    def _state(self, step: int) -> State:
        record = self._open(step).json(STATE)
        try:
            if record.pop("format", 1) == 1 and record["validations"]:  # it kept the first of equals
                record["best_step"] = MSE.best(record["validations"][::-1])["step"]
            return State(**record)
        except (AttributeError, KeyError, TypeError) as error:
            raise Damaged(f"{self._folder(step)}/{STATE} is not the state of a checkpoint") from error

    def _open(self, step: int) -> Reader:
        return Reader.of(self._folder(step), STATE, "the checkpoint", FORMAT)

    def _folder(self, step: int) -> str:
        return f"{self._url}/checkpoint_{step:09d}"

    def _steps(self) -> list[int]:
        matches = (re.fullmatch(r"checkpoint_(\d{9})", name) for name in storage.names(self._url))
        return [int(match[1]) for match in matches if match]
