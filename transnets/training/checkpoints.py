"""Checkpoints: `checkpoint_<step>` folders of safetensors and JSON, so that loading one runs no code."""

import re
from dataclasses import asdict, dataclass, field

from torch import Tensor

from transnets import storage
from transnets.tensors import load_tensors, save_tensors

STATE = "state.json"  # written last and removed first: a checkpoint without it is partial, and is never read


@dataclass
class State:
    """All that the loop must remember, beside the tensors. Examples and dropout follow from the step."""

    step: int = 0
    finished: bool = False
    validations: list[dict[str, float]] = field(default_factory=list)  # each with its `step` and `mse`
    resumed_from_step: int | None = None
    timed_examples: int = 0
    timed_seconds: float = 0.0

    @property
    def best(self) -> dict[str, float] | None:
        return min(self.validations, key=lambda validation: validation["mse"], default=None)

    @property
    def best_step(self) -> int:
        return int(self.best["step"]) if self.best else 0


class Checkpoints:
    def __init__(self, run: str) -> None:
        self._run = run

    def save(self, state: State, weights: dict[str, Tensor], optimiser: dict[str, Tensor]) -> None:
        """Save this step, then drop every other checkpoint but the best."""
        for name, tensors in {"weights": weights, "optimiser": optimiser}.items():
            save_tensors(self.file(state.step, name), tensors)
        storage.sync(self._folder(state.step))
        storage.write_json(f"{self._folder(state.step)}/{STATE}", asdict(state))
        storage.sync(self._folder(state.step))
        for step in set(self._steps()) - {state.step, state.best_step}:
            storage.remove(f"{self._folder(step)}/{STATE}")
            storage.remove(self._folder(step))

    def latest(self) -> State | None:
        for step in reversed(self._steps()):
            if STATE in storage.names(self._folder(step)):
                return State(**storage.read_json(f"{self._folder(step)}/{STATE}"))
        return None

    def load(self, step: int, name: str) -> dict[str, Tensor]:
        return load_tensors(self.file(step, name))

    def file(self, step: int, name: str) -> str:
        return f"{self._folder(step)}/{name}.safetensors"

    def _folder(self, step: int) -> str:
        return f"{self._run}/checkpoint_{step:09d}"

    def _steps(self) -> list[int]:
        matches = (re.fullmatch(r"checkpoint_(\d{9})", name) for name in storage.names(self._run))
        return [int(match[1]) for match in matches if match]
