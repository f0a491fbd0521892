"""Which examples make up each step, for any number of workers and from any step on.

An epoch shuffles the shards, shuffles the rows within each, and lays them end to end. That sequence is
cut into windows of a few shards. A window is cut into one lane for each place in the batch, and a step
takes the next example of every lane. So a batch mixes several shards, a worker reads only the shards
under its own lanes, and the batch is the same however many workers share it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from transnets.config import Settings
from transnets.corpus.store import Corpus, Shard
from transnets.models.registry import find_model

WINDOW_ROWS = 256_000  # about 100 MB of tokens


class Examples(Protocol):
    """What a stream needs of an order. It is sent to the tasks that read, so it must be small."""

    @property
    def batch_size(self) -> int: ...

    @property
    def epoch_steps(self) -> int: ...

    def windows(self, start: int, stop: int) -> Iterator[tuple[int, int]]: ...

    def read(self, start: int, stop: int, lanes: slice) -> pa.Table: ...


# Reads the given lanes of the steps from a start up to a stop, in tables of whole batches.
Stream = Callable[[Examples, int, int, slice], Iterable[pa.Table]]


def read_in_process(order: Examples, start: int, stop: int, lanes: slice) -> Iterator[pa.Table]:
    """A Stream for machines without Ray."""
    return (order.read(*window, lanes) for window in order.windows(start, stop))


@dataclass(frozen=True)
class Order:
    shards: tuple[Shard, ...]
    batch_size: int
    seed: int

    @property
    def epoch_steps(self) -> int:
        """An epoch has every row. Its first rows come again to fill the last batch."""
        return -(-sum(shard.rows for shard in self.shards) // self.batch_size)

    def windows(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The steps from `start` up to `stop`, as ranges that each lie within one window."""
        while start < stop:
            end = min(self._window(start).stop, stop)
            yield start, end
            start = end

    def read(self, start: int, stop: int, lanes: slice) -> pa.Table:
        """The examples in `lanes` for one of those ranges, step after step.

        Beside the shards' columns there is `key`, a random int32 that orders the example's documents.
        """
        epoch, window = start // self.epoch_steps, self._window(start)
        first = window.start % self.epoch_steps * self.batch_size
        steps = np.arange(start, stop) - window.start
        places = (first + steps[:, None] + np.arange(lanes.start, lanes.stop) * len(window)).ravel()

        sequence = np.random.default_rng([self.seed, epoch]).permutation(len(self.shards))
        bounds = np.cumsum([0] + [self.shards[shard].rows for shard in sequence])
        places %= bounds[-1]
        turns = np.searchsorted(bounds, places, side="right") - 1
        tables: list[pa.Table] = []
        picks, keys = np.empty_like(places), np.empty(len(places), np.int32)
        for turn in np.unique(turns):
            rows = (shard := self.shards[sequence[turn]]).rows
            random = np.random.default_rng([self.seed, epoch, 1 + turn])
            here = turns == turn
            within = places[here] - bounds[turn]
            picks[here] = random.permutation(rows)[within] + sum(map(len, tables))
            keys[here] = random.integers(2**31, size=rows)[within]
            tables.append(shard.read())
        return pa.concat_tables(tables).take(picks).append_column("key", pa.array(keys))

    def _window(self, step: int) -> range:
        """The steps of the window that holds `step`. An epoch's windows are nearly equal in length."""
        count = min(-(-self.epoch_steps * self.batch_size // WINDOW_ROWS), self.epoch_steps)
        length = -(-self.epoch_steps // count)
        within = step % self.epoch_steps
        start = step - within % length
        return range(start, min(start + length, step - within + self.epoch_steps))


def training_order(settings: Settings, corpus: Corpus) -> Order:
    """A rating with no text is an example only for a model that reads none, outside the paper's recipe."""
    textless = settings.recipe != "paper" and not find_model(settings.model.name).reads - {"ids"}
    shards = corpus.shards("train", *["ratings"] * textless)
    rows = sum(shard.rows for shard in shards)
    return Order(shards, min(settings.train.scaled_batch_size, rows or corpus.manifest.kept), settings.seed)
