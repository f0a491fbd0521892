"""One worker's part in training the ranker's sequence network."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from transnets.config import TrainSettings
from transnets.corpus.histories import upload
from transnets.corpus.reviews import NO_TIME, Split
from transnets.ranking.baselines import Popularity, Sequential
from transnets.ranking.items import since
from transnets.ranking.lists import Lister, gains, ranks
from transnets.ranking.network import Design, Events, Network, gap_steps, rating_steps
from transnets.ranking.ranker import Ranker
from transnets.ranking.timeline import Timeline
from transnets.ranking.words import Words
from transnets.training.captured import Capture
from transnets.training.checkpoints import Checkpoints, State, StateDicts
from transnets.training.loop import Report, train
from transnets.training.order import Stream, read_in_process
from transnets.training.process_group import ProcessGroup
from transnets.training.schedule import NDCG
from transnets.training.update import agreement

VALIDATION_ROWS = 4096
FEWEST_LANES, FEWEST_STEPS = 8, 32  # a small corpus has smaller batches, to have about so many in an epoch
READ_STEPS = 512  # in one table
WARM_UP_STEPS = 20
# An update adds a step to every LATE_EVERY, on the latest share LATE of the rows and LEAD_IN before a user's.
LATE, LATE_EVERY, LEAD_IN = 0.1, 4, 4
BLANK = 0.1  # of the windows lose their ratings, as many their times, and as many their texts
NOISE = 1 << 20  # random numbers, of which each dropout mask is a stretch
SQUARES_RATE = 0.02  # at which a row's mean squared gradient follows the latest one


class Batch(NamedTuple):
    """Of one shape at every step. Each lane holds `window` + 1 events, of users packed end to end."""

    items: Tensor  # [all lanes × (window + 1) + negatives], the same on every worker
    # The others are for this worker's lanes, and then the negatives.
    topics: Tensor  # [items, TOPICS]
    with_id: Tensor  # [items]
    log_chance: Tensor  # [items], of being drawn as a negative
    events: Events  # [lanes, window]
    target: Tensor  # [lanes × window], the place among the items of what each event is to predict
    weight: Tensor  # [lanes × window], zero where a user has no next event
    noise: Tensor  # [3, lanes], where each dropout mask starts
    pace: Tensor  # [], the share of the learning rates


class Windows:
    """Which events make up each step. It holds a few bytes a user, and is sent to the tasks that read.

    An epoch shuffles each half's users, lays their training rows end to end, and cuts them into windows.
    A step takes one window for each of its lanes, all from one half.
    """

    def __init__(self, timeline: Timeline, words: Words, design: Design, seed: int, update: bool = False):
        """In an `update`, some steps take only the latest rows, which the older weights know least."""
        self._window, self._seed, self._half = design.window, seed, words.half
        reviews, rows = timeline.reviews, timeline.training
        lengths = np.bincount(reviews.user[rows], minlength=reviews.users).astype(np.int32)
        self._ends, self._lengths = lengths.cumsum(), [lengths * (lengths >= min(2, int(lengths.max())))]
        counts = np.ceil(np.bincount(words.half, self._lengths[0]) / design.window).astype(int)
        self.lanes = min(design.lanes, max(FEWEST_LANES, int(counts.sum()) // FEWEST_STEPS))
        self._steps = -(-counts // self.lanes)  # of each half, and then of each half's latest rows
        if update:
            times = reviews.time[rows]
            late = np.bincount(reviews.user[rows[times >= since(times, LATE)]], minlength=len(lengths))
            self._lengths.append(np.minimum(self._lengths[0], (late + LEAD_IN) * (late > 0)))
            filled = np.bincount(words.half, self._lengths[1]) > 0
            self._steps = np.append(self._steps, -(-self._steps // LATE_EVERY) * filled)
        self.epoch_steps, self.batch_size = int(self._steps.sum()), self.lanes * design.window
        steps = max(design.steps, design.fewest_epochs * self.epoch_steps)
        self.planned_steps = min(design.epochs * self.epoch_steps, steps) if lengths.max() > 1 else 1

    def windows(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return ((first, min(first + READ_STEPS, stop)) for first in range(start, stop, READ_STEPS))

    def read(self, start: int, stop: int, lanes: slice) -> pa.Table:
        """For each step and lane, a window and the event on either side of it.

        `place` is among the timeline's training rows. The rows go round to fill an epoch's last batch,
        and `sequence` tells a user's second lap from their first.
        """
        parts = []
        for epoch in range(start // self.epoch_steps, (stop - 1) // self.epoch_steps + 1):
            random, passed = np.random.default_rng([self._seed, 0, epoch]), epoch * self.epoch_steps
            wanted = slice(max(0, start - passed), stop - passed)
            groups = random.permutation(np.repeat(np.arange(len(self._steps)), self._steps))
            part = np.empty((len(groups[wanted]), lanes.stop - lanes.start, self._window + 2, 2), np.int64)
            for group in np.flatnonzero(self._steps):
                kind, half = divmod(group, len(self._steps) // len(self._lengths))
                users = random.permutation(np.flatnonzero(self._lengths[kind] * (self._half == half)))
                ends = self._lengths[kind][users].cumsum()
                windows, own = np.empty((len(groups), self.lanes), np.int64), groups[wanted] == group
                windows[groups == group] = random.permutation(self._steps[group] * self.lanes).reshape(
                    -1, self.lanes
                )
                along = windows[wanted][own][:, lanes, None] * self._window + np.arange(-1, self._window + 1)
                lap, along = np.divmod(along, ends[-1])
                turn = ends.searchsorted(along, "right")
                place = self._ends[users[turn]] + along - ends[turn]
                part[own] = np.stack([place, turn + lap * len(users)], axis=-1)
            parts.append(part.reshape(-1, 2))
        return pa.table(dict(zip(("place", "sequence"), np.concatenate(parts).T, strict=True)))


class Batches:
    """Fills in the windows. Every random choice is made for the whole batch, from the seed and the step."""

    def __init__(self, timeline: Timeline, words: Words, design: Design, seed: int, last_step: int) -> None:
        self._timeline, self._words, self._design = timeline, words, design
        self._seed, self._last_step = seed, last_step
        self.counts = np.bincount(timeline.reviews.item[timeline.training], minlength=len(words.topics))
        chances = (self.counts > 0) * 1.0 if design.plain else np.sqrt(self.counts)
        self._log_chance = np.log(np.maximum(chances / chances.max(), 1e-9), dtype=np.float32)
        self._cumulative = chances.cumsum()

    def __call__(
        self, step: int, places: np.ndarray, sequence: np.ndarray, share: slice, device: torch.device
    ) -> Batch:
        design, reviews, window = self._design, self._timeline.reviews, self._design.window
        random, rows = np.random.default_rng([self._seed, 1, step]), self._timeline.training[places]
        half = self._words.half[reviews.user[rows[0, 0]]]
        # One from each of equal strata, shuffled, as the first of them gives its place to the target.
        drawn = (random.permutation(design.negatives) + random.random(design.negatives)) / design.negatives
        negatives = self._cumulative.searchsorted(drawn * self._cumulative[-1], "right")
        lanes = reviews.item[rows[:, 1:]]

        id_luck, negative_luck = random.random(lanes.shape)[share], random.random(design.negatives)
        skipped = random.random((len(rows), window))[share] < design.skip
        rated, timed, written = (random.random((3, len(rows), 1)) >= BLANK)[:, share]
        noise = random.integers(NOISE, size=(3, len(rows)))[:, share]

        rows, sequence = rows[share], sequence[share]
        items = np.append(lanes[share], negatives)
        topics = self._words.topics_for_half[half][items].astype(np.float32)
        with_id = (np.append(id_luck, negative_luck) >= design.id_dropout) | ~topics.any(axis=1)
        own, users = rows[:, 1:-1], sequence[:, 1:-1]
        earlier = np.where((sequence[:, :-2] == users) & timed, reviews.time[rows[:, :-2]], NO_TIME)
        events = (
            users,
            rating_steps(reviews.rating[own], self._timeline.scale) * rated,
            gap_steps(reviews.time[own], earlier),
            self._words.lexicon.encode(reviews.texts, np.where(written, own, -1)),
        )
        skipped[:, -1] = False
        skipped[:, :-1] &= sequence[:, 3:] == users[:, :-1]
        target = np.arange(len(rows) * (window + 1)).reshape(-1, window + 1)[:, 1:] + skipped
        pace = min(1, (step + 1) / WARM_UP_STEPS, max(0, 2 - 2 * step / self._last_step) + 0.02)

        def tensors(*arrays: Any) -> list[Tensor]:
            return [upload(torch.from_numpy(np.asarray(array, order="C")), device) for array in arrays]

        first = tensors(np.append(lanes, negatives), topics, with_id, self._log_chance[items])
        last = tensors(target.ravel(), np.float32(sequence[:, 2:] == users).ravel(), noise, np.float32(pace))
        return Batch._make([*first, Events(*tensors(*events)), *last])


class SampledSoftmax(torch.autograd.Function):
    """The summed cross-entropy of each target against shared negatives.

    The gradients come straight from the softmax, which saves most of the passes over [targets, negatives].
    """

    @staticmethod
    def forward(
        context: Any, states: Tensor, negatives: Tensor, bias: Tensor, own: Tensor, weight: Tensor
    ) -> Tensor:
        logits = torch.addmm(bias, states, negatives.T)
        logits[:, 0] = own  # in the place of the first negative
        chances = logits.softmax(dim=1)
        hit = chances[:, 0].to(torch.float32, copy=True)
        chances[:, 0] = 0
        to_states = (chances @ negatives).float() * weight[:, None]
        to_negatives = (chances.T @ (states * weight[:, None])).float()
        context.save_for_backward(to_states, to_negatives, (hit - 1) * weight)
        return -(hit.clamp(min=1e-30).log() * weight).sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        to_states, to_negatives, to_own = (gradient * scale for gradient in context.saved_tensors)
        return to_states, to_negatives, None, to_own, None


class RankingLearner:
    """The learning rates fall to nearly zero at `settings.max_steps`, or else at the design's last step.

    Products are in bfloat16 where the hardware has it, unless the precision is exact. On a GPU the step
    is replayed from a CUDA graph.
    """

    metric = NDCG
    idle_steps = 0
    host_cost = 0.0  # its batches are made on the host too

    def __init__(
        self,
        timeline: Timeline,
        words: Words,
        design: Design,
        settings: TrainSettings,
        seed: int,
        device: torch.device,
        start: Ranker | None = None,
    ) -> None:
        self.group, self.order, self.device = (
            ProcessGroup.current(),
            Windows(timeline, words, design, seed, update=start is not None),
            device,
        )
        self._timeline, self._words = timeline, words
        self._batches = Batches(timeline, words, design, seed, settings.max_steps or self.order.planned_steps)
        self._share = self.group.share(self.order.lanes)
        self._validation = timeline.held_out(Split.VALIDATION, VALIDATION_ROWS)
        self.validation_cost = len(self._validation) * (5 + len(words.topics) / 2000)
        self._bfloat16 = settings.precision == "fast" and _has_bfloat16(device)

        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.model = Network(design, len(words.topics))
            self.model.ids.normal_(std=design.id_spread).mul_(
                torch.from_numpy(self._batches.counts > 0)[:, None]
            )
            noise = torch.rand(NOISE + design.window * design.width)
        if start:
            start.lend(self.model)
        self.model.to(device)
        # A large corpus is seen fewer times, and needs less against overfitting.
        share = self.order.planned_steps / (design.epochs * self.order.epoch_steps)
        rates = (share * rate for rate in (design.input_dropout, design.dropout, design.dropout))
        self._masks = [((noise >= rate) / (1 - rate)).to(device) for rate in rates]

        rate = torch.tensor(design.learning_rate, device=device)
        self.capture = Capture.on(device, agreement(self.group, device))
        self._adam = torch.optim.AdamW(
            self.model.parameters(), rate, betas=(0.9, 0.98), fused=True, capturable=bool(self.capture)
        )
        self._squares = torch.zeros(len(self.model.ids), device=device)
        self._place = torch.zeros(len(self.model.ids), dtype=torch.int64, device=device)

    def batches(self, start: int, stop: int, stream: Stream = read_in_process) -> Iterator[Batch]:
        """Every worker reads all the lanes, since it updates the rows of all their items."""
        steps, shape = count(start), (-1, self.order.lanes, self.model.design.window + 2)
        for table in stream(self.order, start, stop, slice(0, self.order.lanes)):
            for places, sequence in zip(
                *(column.to_numpy().reshape(shape) for column in table.columns), strict=True
            ):
                yield self._batches(next(steps), places, sequence, self._share, self.device)

    def update(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Returns this worker's part of the summed loss."""
        return self.capture(self, batch, step) if self.capture else self.run(batch)

    def draw(self, step: int) -> None:
        """A batch brings all that depends on its step."""

    def connect(self) -> None:
        """The exchange of gradients holds no state."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for part in self.state_dicts().values() for name, tensor in part.items()}

    def run(self, batch: Batch) -> dict[str, Tensor]:
        model, design = self.model, self.model.design
        own = slice(self._share.start * (design.window + 1), self._share.stop * (design.window + 1))
        shared = slice(-design.negatives, None)
        ids = model.ids.index_select(0, torch.cat([batch.items[own], batch.items[shared]])).requires_grad_()
        with torch.autocast(self.device.type, torch.bfloat16, self._bfloat16, cache_enabled=False):
            loss = self._loss(batch, model.items(ids * batch.with_id[:, None], batch.topics))
        parameters = list(model.parameters())
        to_ids, *gradients = torch.autograd.grad(loss, [ids, *parameters], materialize_grads=True)

        if self.group.size > 1:  # one message holds the gradients of the weights and of the batch's rows
            rows = to_ids.new_zeros(len(batch.items), design.width)
            rows[own], rows[shared] = to_ids[: -design.negatives], to_ids[shared]
            parts = [rows, *gradients]
            sums = self.group.sum(torch.cat([part.flatten() for part in parts])).split(
                [p.numel() for p in parts]
            )
            to_ids, *gradients = (total.view_as(part) for total, part in zip(sums, parts, strict=True))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self._adam.param_groups[0]["lr"].copy_(design.learning_rate * batch.pace)
        self._adam.step()
        self._update_rows(batch.items, to_ids, design.id_learning_rate * batch.pace)
        return {"next_item": loss.detach()}

    def _loss(self, batch: Batch, items: Tensor) -> Tensor:
        design = self.model.design
        shared, size = slice(-design.negatives, None), design.window * design.width

        def dropout(values: Tensor, site: int) -> Tensor:
            return values * self._masks[site].unfold(0, size, 1).index_select(0, batch.noise[site]).view_as(
                values
            )

        lanes = items[: -design.negatives].view(len(batch.events.sequence), design.window + 1, design.width)
        states = self.model(lanes[:, :-1], batch.events, dropout).flatten(0, 1)
        targets = self.model.as_targets(items)
        own = (states * targets.index_select(0, batch.target)).sum(dim=1) - batch.log_chance[batch.target]
        return SampledSoftmax.apply(states, targets[shared], -batch.log_chance[shared], own, batch.weight)

    def _update_rows(self, items: Tensor, gradients: Tensor, rate: Tensor) -> None:
        """Adam with no momentum and one second moment a row. Repeats of an item all write the same values."""
        self._place[items] = torch.arange(len(items), device=items.device)
        places = self._place[items]
        gradients = torch.zeros_like(gradients).index_add_(0, places, gradients).index_select(0, places)
        squares = self._squares[items].lerp_(gradients.square().mean(dim=1), SQUARES_RATE)
        self._squares[items] = squares
        rows = self.model.ids.index_select(0, items).addcmul_(
            gradients, (-rate / (squares.sqrt() + 1e-6))[:, None]
        )
        self.model.ids.index_copy_(0, items, rows)

    def validate(self) -> float:
        """The network's own NDCG@10 on a fixed sample. Each row is ranked by exactly one worker."""
        rows = self._validation[self.group.share(len(self._validation))]
        part = torch.from_numpy(self._gains(Sequential(self._timeline, self._words, self.model), rows))
        return self.group.gather(part.to(self.device), len(self._validation)).sum().item()

    def baselines(self) -> dict[str, float]:
        return {"popularity": float(self._gains(Popularity(self._timeline), self._validation).sum())}

    def _gains(self, lister: Lister, rows: np.ndarray) -> np.ndarray:
        return gains(ranks(lister, self._timeline, rows, 10)[0], "ndcg", 10) / len(self._validation)

    def state_dicts(self) -> StateDicts:
        states = {name: self._adam.state[parameter] for name, parameter in self.model.named_parameters()}
        moments = {
            f"{name}/{part}": tensor for name, state in states.items() for part, tensor in state.items()
        }
        return {"weights": self.model.state_dict(), "optimiser": moments | {"ids/squares": self._squares}}

    def load_state_dicts(self, tensors: StateDicts) -> None:
        self.close()  # Adam's state moves to other memory
        self.model.load_state_dict(tensors["weights"])
        self._squares.copy_(tensors["optimiser"]["ids/squares"])
        state = {
            index: {
                part: tensors["optimiser"][f"{name}/{part}"] for part in ("step", "exp_avg", "exp_avg_sq")
            }
            for index, (name, _) in enumerate(self.model.named_parameters())
        }
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state})

    def close(self) -> None:
        if self.capture:
            self.capture.reset()


def train_network(
    timeline: Timeline,
    words: Words,
    design: Design,
    settings: TrainSettings,
    seed: int,
    folder: str,
    device: torch.device,
    stream: Stream = read_in_process,
    report: Report | None = None,
    start: Ranker | None = None,
) -> State:
    """What every worker runs. It goes on from the latest checkpoint in `folder`, or else from `start`."""
    order = Windows(timeline, words, design, seed)
    steps = settings.max_steps or min(order.planned_steps, settings.max_epochs * order.epoch_steps)
    settings = replace(settings, max_steps=steps)
    build = partial(RankingLearner, timeline, words, design, settings, seed, device, start)
    return train(build, settings, folder, stream, report)


def best_network(folder: str, design: Design) -> Network:
    """The one that validated best, of those that `train_network` saved."""
    checkpoints = Checkpoints(folder)
    state = checkpoints.latest()
    assert state is not None
    return Network.of(design, checkpoints.load(state.best_step, "weights"))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "+avx512bf16" in get_host_cpu_features().flatten()
