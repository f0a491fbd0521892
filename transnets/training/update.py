"""One optimisation step: a forward pass, a backward pass, an all-reduce and Adam."""

import gc
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss
from torch.nn.parallel import DistributedDataParallel

from transnets.config import Settings
from transnets.kernels.checks import Agree, runs_triton
from transnets.kernels.pool import Pool
from transnets.models.layers import IdEmbedding, Layer
from transnets.models.model import Batch, Model
from transnets.models.registry import MODELS
from transnets.training.captured import Capture
from transnets.training.compiled import Function, compiled
from transnets.training.dropout import StepDropout
from transnets.training.packed import Packed
from transnets.training.process_group import ProcessGroup
from transnets.training.rows import Lookup, RowAdam, changes, update_rows

LOSSES = {"absolute": partial(l1_loss, reduction="sum"), "squared": partial(mse_loss, reduction="sum")}
COMPILED_ROWS = 2048  # in a batch at most, as the compiled update compares each id with every other


def agreement(group: ProcessGroup, device: torch.device) -> Agree:
    """A check counts as passed if it failed on no worker."""
    return lambda passed: not group.sum(torch.tensor([int(not passed)], device=device)).item()


class Update:
    """Trains `model` on batches of `batch_size` examples, of which each worker of `group` brings its share.

    On a GPU the step is replayed from a CUDA graph, unless `graph` is false. If the run is `long` enough to
    repay it, the small kernels are compiled first.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        group: ProcessGroup,
        batch_size: int,
        graph: bool = True,
        long: bool = False,
    ) -> None:
        assert settings.train.loss is not None
        assert settings.model.dropout is not None
        self.model, self._group, self._batch_size = model, group, batch_size
        self._loss = LOSSES[settings.train.loss]
        device = next(model.parameters()).device
        # The losses are sums over the batch, and DDP takes a mean over the workers.
        self._workers = torch.tensor(float(group.size), device=device)
        self._drop = StepDropout(
            settings.model.dropout, settings.seed, batch_size, group.share(batch_size), device
        )

        self._agree = agree = agreement(group, device)
        for module in cast(Iterable[Any], model.modules()):
            if isinstance(getattr(module, "pool", None), Pool):
                module.pool.check(module.filters.shape, agree)
        # A user's own model may do anything with its layers and texts, and `exact` rounds as torch does.
        shortcuts = settings.model.name in MODELS and settings.train.precision == "fast"
        self._readers = model.readers() if shortcuts else {}
        for module in model.modules():
            if isinstance(module, Layer):
                module.fused = shortcuts and device.type == "cpu"
        if encoders := list(self._readers.values()):
            encoders[0].pool.check_together([encoder.filters for encoder in encoders], agree)
        self._layers_to_compile = long and bool(encoders) and runs_triton(device)
        self._rows_to_compile = self._layers_to_compile and batch_size <= COMPILED_ROWS
        self._step_rows: Function = update_rows
        self._frozen: list[nn.Module] = []
        graph = graph and not model.frozen(0)  # a graph could not change what it updates
        self.capture = Capture.on(device, agree) if graph else None
        # A packed batch's tensors share autograd's count of changes, and a user's model may change one.
        self.takes_packed = bool(self.capture) and settings.model.name in MODELS

        rate = settings.train.learning_rate * settings.train.batch_scale**0.5
        self._adam = torch.optim.Adam(model.parameters(), rate, fused=True, capturable=bool(self.capture))
        self._row_adams = {
            name: RowAdam(module, rate)
            for name, module in model.named_modules()
            if isinstance(module, IdEmbedding)
        }
        self._network: nn.Module = model
        with self.capture.recorder.stream() if self.capture else nullcontext():
            self.connect()

    def __call__(self, batch: Batch | Packed, step: int) -> dict[str, Tensor]:
        """Returns this worker's part of each summed loss, without waiting for the device."""
        if self.capture:
            return self.capture(self, batch, step)
        self.draw(step)
        return self.run(batch)

    def close(self) -> None:
        """Drop the CUDA graph. NCCL cannot shut down while a graph holds its all-reduce."""
        if self.capture:
            self.capture.reset()

    def connect(self) -> None:
        if self._group.size == 1:
            return
        if self._network is not self.model:
            self._network = self.model
            gc.collect()  # the old wrapper's hooks stay on the parameters for as long as it lives
        # Every worker has built or loaded the same weights, so nothing is sent at the start.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of a name torch 2.11 lacks
            self._network = DistributedDataParallel(
                self.model, init_sync=False, broadcast_buffers=False, gradient_as_bucket_view=True
            )

    def draw(self, step: int) -> None:
        self._drop.draw(step)
        self._frozen = self.model.frozen(step)

    def run(self, given: Batch | Packed) -> dict[str, Tensor]:
        batch: Batch = given.unpack(given.memory) if isinstance(given, Packed) else given
        if self._layers_to_compile:
            self._compile_layers(batch)
        self._adam.zero_grad()
        losses = self._network(self._scored(batch), self._loss, self._drop)
        trained = [loss for loss in losses.values() if loss.requires_grad]
        torch.autograd.backward(trained, [self._workers.expand_as(loss) for loss in trained])
        for part in self._frozen:
            part.zero_grad()  # Adam passes over a parameter that has no gradient
        self._adam.step()
        self._update_rows()
        return {name: loss.detach() for name, loss in losses.items()}

    def _scored(self, batch: Batch) -> Batch:
        """Texts go first: a GPU scores them in one launch, and each of them empties a CPU's cache."""
        if not (encoders := list(self._readers.values())):
            return batch
        texts = [getattr(batch, name) for name in self._readers]
        scores: Any = encoders[0].pool.together(texts, [encoder.filters for encoder in encoders])
        return batch._replace(**dict(zip(self._readers, scores, strict=True)))

    def _compile_layers(self, batch: Batch) -> None:
        def trial(forward: Function) -> dict[str, Tensor]:
            self._drop.rewind()
            losses = forward(self._scored(batch), self._loss, self._drop)
            leaves: dict[str, Tensor] = dict(self.model.named_parameters())
            leaves |= {name: adam.embedding.rows for name, adam in self._row_adams.items()}
            gradients = torch.autograd.grad(list(losses.values()), list(leaves.values()))
            found = {f"the {name} loss": loss.detach() for name, loss in losses.items()}
            return found | {
                f"the gradient of {name}": each for name, each in zip(leaves, gradients, strict=True)
            }

        self.model.forward = compiled(self.model.forward, trial, "compiled_layers", self._agree)  # type: ignore[method-assign]
        self._layers_to_compile = False
        self._drop.rewind()

    def _update_rows(self) -> None:
        lookups = []
        for adam in self._row_adams.values():
            ids, rows = adam.embedding.ids, adam.embedding.rows
            lookups.append((adam, ids, cast(Tensor, rows.grad)))
            rows.grad = None
        if lookups and self._group.size > 1:
            lookups = self._exchange(lookups)
        lookups = [
            (adam, ids.flatten(), gradients.flatten(0, -2))
            for adam, ids, gradients in lookups
            if adam.embedding not in self._frozen
        ]
        if lookups and self._rows_to_compile:
            self._step_rows = compiled(update_rows, partial(changes, lookups), "compiled_rows", self._agree)
            self._rows_to_compile = False
        self._step_rows(lookups)

    def _exchange(self, lookups: list[Lookup]) -> list[Lookup]:
        """Workers exchange only the ids that they looked up and those rows' gradients, in one message."""
        parts = [  # the gradients are divided as DDP divides the others
            torch.cat([ids[..., None], (gradients / self._group.size).view(torch.int32)], dim=-1).flatten(1)
            for _, ids, gradients in lookups
        ]
        whole = self._group.gather(torch.cat(parts, dim=1), self._batch_size)
        everyones = []
        for (adam, *_), part in zip(
            lookups, whole.split([each.shape[1] for each in parts], dim=1), strict=True
        ):
            message = part.reshape(-1, 1 + adam.embedding.table.shape[1])  # an id and its gradient
            everyones.append((adam, message[:, 0], message[:, 1:].view(torch.float32)))
        return everyones

    def tensors(self) -> dict[str, Tensor]:
        return self.model.state_dict() | self.state_dict()

    def state_dict(self) -> dict[str, Tensor]:
        """The optimisers' moments and step counts, each under its parameter's name."""
        states = {name: self._adam.state[parameter] for name, parameter in self.model.named_parameters()}
        states |= {name: adam.state for name, adam in self._row_adams.items()}
        return {f"{name}/{part}": tensor for name, state in states.items() for part, tensor in state.items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        self.close()  # Adam's state moves to other memory
        states: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            name, part = key.split("/")
            states.setdefault(name, {})[part] = tensor
        names = [name for name, _ in self.model.named_parameters()]
        numbered = {index: states[name] for index, name in enumerate(names) if name in states}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": numbered})
        for name, adam in self._row_adams.items():
            for part, tensor in adam.state.items():
                tensor.copy_(states[name][part])
