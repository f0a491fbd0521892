"""One optimisation step: a forward pass, a backward pass, an all-reduce and Adam."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss
from torch.nn.parallel import DistributedDataParallel

from transnets.config import Settings
from transnets.models.layers import IdEmbedding
from transnets.models.model import Batch, Model
from transnets.training.rows import RowAdam
from transnets.training.team import Team

LOSSES = {"absolute": partial(l1_loss, reduction="sum"), "squared": partial(mse_loss, reduction="sum")}


class Update:
    """Trains `model` on batches of `batch_size` examples, of which each worker of `team` brings its share."""

    def __init__(self, model: Model, settings: Settings, team: Team, batch_size: int) -> None:
        assert settings.train.loss is not None
        assert settings.model.dropout is not None
        self.model, self._team, self._batch_size, self._seed = model, team, batch_size, settings.seed
        self._loss, self._dropout = LOSSES[settings.train.loss], settings.model.dropout
        self._device = next(model.parameters()).device
        self._generator = torch.Generator(self._device)

        rate = settings.train.learning_rate * settings.train.batch_scale**0.5
        self._adam = torch.optim.Adam(model.parameters(), rate, fused=True)
        self._row_adams = {
            name: RowAdam(module, rate)
            for name, module in model.named_modules()
            if isinstance(module, IdEmbedding)
        }
        self._network: nn.Module = model
        if (
            team.size > 1
        ):  # every worker has built or loaded the same weights, so nothing is sent at the start
            self._network = DistributedDataParallel(
                model, init_sync=False, broadcast_buffers=False, gradient_as_bucket_view=True
            )

    def __call__(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Returns this worker's part of each summed loss, without waiting for the device."""
        # An odd multiplier spreads runs apart within the 32 bits of the seed that a CPU generator uses.
        self._generator.manual_seed((self._seed * 0x9E3779B1 + step) % 2**32)
        self._adam.zero_grad()
        losses = self._network(batch, self._loss, self._drop)
        # The losses are sums over the batch, and DDP takes a mean over the workers.
        (torch.stack(list(losses.values())).sum() * self._team.size).backward()
        self._adam.step()
        self._update_rows()
        return {name: loss.detach() for name, loss in losses.items()}

    def _drop(self, values: Tensor) -> Tensor:
        """Dropout. Each worker draws the whole batch's mask, so their number does not change it."""
        if not self._dropout:
            return values
        draws = torch.rand(self._batch_size, values.shape[1], generator=self._generator, device=self._device)
        return values * draws[self._team.share(self._batch_size)].ge_(self._dropout).div_(1 - self._dropout)

    def _update_rows(self) -> None:
        """Workers exchange only the ids that they looked up and those rows' gradients, in one message."""
        if not self._row_adams:
            return
        parts = []
        for adam in self._row_adams.values():
            assert adam.embedding.looked_up is not None
            ids, rows = adam.embedding.looked_up
            assert rows.grad is not None
            parts.append(torch.cat([ids[:, None], rows.grad.view(torch.int32)], dim=1))
        whole = self._team.gather(torch.stack(parts, dim=1), self._batch_size)  # [batch, tables, 1 + n]
        for adam, message in zip(self._row_adams.values(), whole.unbind(dim=1), strict=True):
            adam.step(message[:, 0].long(), message[:, 1:].view(torch.float32))

    def state_dict(self) -> dict[str, Tensor]:
        """The optimisers' moments and step counts, each under its parameter's name."""
        states = {name: self._adam.state[parameter] for name, parameter in self.model.named_parameters()}
        states |= {name: adam.state for name, adam in self._row_adams.items()}
        return {f"{name}/{part}": tensor for name, state in states.items() for part, tensor in state.items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        states: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            name, part = key.split("/")
            states.setdefault(name, {})[part] = tensor
        numbered = {index: states[name] for index, (name, _) in enumerate(self.model.named_parameters())}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": numbered})
        for name, adam in self._row_adams.items():
            for part, tensor in adam.state.items():
                tensor.copy_(states[name][part])
