"""Dropout whose masks follow from the seed and the step alone."""

import torch
from torch import Tensor


class StepDropout:
    """Each worker draws the whole batch's masks and uses its `share`, so their number changes nothing.

    `draw` refills the same memory before each step, so a CUDA graph needs no random state of its own.
    """

    def __init__(self, rate: float, seed: int, batch_size: int, share: slice, device: torch.device) -> None:
        self._rate, self._seed, self._batch_size, self._share = rate, seed, batch_size, share
        self._generator = torch.Generator(device)
        self._draws: list[Tensor] = []  # one for each call within a step
        self._used = 0

    def draw(self, step: int) -> None:
        # An odd multiplier spreads runs apart within the 32 bits of the seed that a CPU generator uses.
        self._generator.manual_seed((self._seed * 0x9E3779B1 + step) % 2**32)
        for draws in self._draws:
            draws.uniform_(generator=self._generator)
        self.rewind()

    def rewind(self) -> None:
        """Give this step's masks again."""
        self._used = 0

    def __call__(self, values: Tensor) -> Tensor:
        if not self._rate:
            return values
        if self._used == len(self._draws):  # the first step shows which masks the model takes
            draws = values.new_empty(self._batch_size, values.shape[1])
            self._draws.append(draws.uniform_(generator=self._generator))
        self._used += 1
        return values * ((self._draws[self._used - 1][self._share] >= self._rate) / (1 - self._rate))
