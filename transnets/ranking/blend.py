"""The blend: a small network that turns a candidate's features into its score."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, silu

from transnets.ranking.signals import VIEWS

# A likeness between the candidate and the history has one feature for each view of the history.
NEIGHBOURS, TERMS = ("next", "previous", "near"), ("listed", "said")
WIDTHS = {
    "network": 1,
    **dict.fromkeys(("vector", "topics", *NEIGHBOURS, *TERMS), VIEWS),
    "item": 5,  # its rows, whether none was trained on, how well it is liked, two counts of latest rows
    "trends": 4,  # its popularity around the time of the user's latest event
    "user": 5,  # the history's length, whether it has a time, how long ago it ended, its last gap and rating
}
COLUMNS = {
    name: slice(stop - width, stop)
    for (name, width), stop in zip(WIDTHS.items(), np.cumsum(list(WIDTHS.values())).tolist(), strict=True)
}
FEATURES = sum(WIDTHS.values())
UNTRAINED = COLUMNS["item"].start + 1
UNSCANNED = ("topics", "user")

HIDDEN = 32
LISTS, STEPS, CHECKS = 64, 1200, 12  # lists in a step; steps at most; looks at the lists that are set aside
EPOCHS = 16
RATE, DECAY = 0.01, 0.1
FEWEST_LISTS, SIEVE_LISTS = 50, 2048


def weights(**groups: Iterable[float]) -> np.ndarray:
    """A weight for every feature, of which the named groups' are not zero."""
    line = np.zeros(FEATURES, np.float32)
    for name, values in groups.items():
        line[COLUMNS[name]] = list(values)
    return line


@dataclass(frozen=True)
class Blend:
    """`features @ linear + silu(features @ hidden + bias) @ output`."""

    linear: np.ndarray
    hidden: np.ndarray
    bias: np.ndarray
    output: np.ndarray
    # A linear likeness of it, in the features that a scan of all items can afford. [2, FEATURES]: for the
    # items that have no training row, which are judged by their words, and for the others.
    sieve: np.ndarray

    @classmethod
    def of(cls, linear: np.ndarray) -> Blend:
        return cls(
            linear, np.zeros((FEATURES, 0), np.float32), linear[:0], linear[:0], np.stack([linear, linear])
        )

    def __call__(self, features: np.ndarray) -> np.ndarray:
        parts = (torch.tensor(part) for part in (self.linear, self.hidden, self.bias, self.output))
        return _scores(torch.from_numpy(features), *parts).numpy()

    def fitted(
        self, features: np.ndarray, offsets: np.ndarray, worth: np.ndarray, random: np.random.Generator
    ) -> Blend:
        """Trained by softmax to put the first of each list on top, starting from `linear`.

        `features` is [lists, candidates, FEATURES]. A candidate stands for e^offset items, and a list counts
        for its `worth`. An eighth of the lists are set aside, to choose the step at which to stop.
        """
        if len(features) < FEWEST_LISTS:
            return self
        order = random.permutation(len(features))
        aside, learnt = np.split(order, [len(order) // 8])
        sample = features[order[:1024]][np.isfinite(offsets[order[:1024]])].astype(np.float32)
        mean, spread = sample.mean(axis=0), sample.std(axis=0)
        scale = (spread > 1e-4) / (spread + 0.01)
        hidden = random.normal(0, 0.1, (FEATURES, HIDDEN))
        parts = [
            torch.tensor(part, dtype=torch.float32, requires_grad=True)
            for part in (np.zeros(FEATURES), hidden, np.zeros(HIDDEN), np.zeros(HIDDEN))
        ]
        start, centre, scales = map(torch.tensor, (self.linear, mean, scale))

        def unscaled() -> list[Tensor]:
            hidden = parts[1] * scales[:, None]
            return [start + parts[0] * scales, hidden, parts[2] - centre @ hidden, parts[3]]

        def loss(lists: np.ndarray) -> Tensor:
            logits = _scores(torch.from_numpy(features[lists]).float(), *unscaled())
            firsts = torch.zeros(len(lists), dtype=torch.int64)
            losses = cross_entropy(logits + torch.from_numpy(offsets[lists]), firsts, reduction="none")
            return losses @ torch.from_numpy(worth[lists])

        adam = torch.optim.AdamW(parts, RATE, weight_decay=DECAY)
        steps, kept = max(1, min(STEPS, EPOCHS * len(learnt) // LISTS) // CHECKS), []
        for check in range(CHECKS + 1):
            adam.param_groups[0]["lr"] = RATE * min(1, 2 - (2 * check - 1) / CHECKS)
            for _ in range(steps if check else 0):
                adam.zero_grad()
                loss(random.choice(learnt, LISTS)).backward()
                adam.step()
            with torch.no_grad():
                kept.append((loss(aside).item(), [part.detach().numpy().copy() for part in unscaled()]))
        blend = Blend(*min(kept, key=lambda each: each[0])[1], self.sieve)  # type: ignore[call-arg]
        return blend._with_sieve(
            features[order[:SIEVE_LISTS]].astype(np.float32), np.isfinite(offsets[order[:SIEVE_LISTS]])
        )

    def _with_sieve(self, features: np.ndarray, real: np.ndarray) -> Blend:
        """Least squares within each list."""
        scores, untrained = self(features)[..., None], features[..., UNTRAINED, None].copy()
        for name in UNSCANNED:
            features[..., COLUMNS[name]] = 0
        table = np.concatenate([features * untrained, features, scores], axis=2) * real[..., None]
        table = (
            table - table.sum(axis=1, keepdims=True) / real.sum(axis=1, dtype=np.float32)[:, None, None]
        )[real]
        products = table.T @ table
        extra, common = np.split(
            np.linalg.solve(products[:-1, :-1] + np.eye(2 * FEATURES), products[:-1, -1]), 2
        )
        return replace(self, sieve=np.array([common + extra, common], np.float32))


def _scores(features: Tensor, linear: Tensor, hidden: Tensor, bias: Tensor, output: Tensor) -> Tensor:
    return features @ linear + silu(features @ hidden + bias) @ output
