"""Adam for id embeddings, touching only the rows of a batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from transnets.models.layers import IdEmbedding

BETAS, EPSILON = (0.9, 0.999), 1e-8


class RowAdam:
    """The update of torch's SparseAdam, with shapes that never change and no need to wait for a GPU."""

    def __init__(self, embedding: IdEmbedding, learning_rate: float) -> None:
        self.embedding, self._rate = embedding, learning_rate
        table = embedding.table
        self.state = {
            "mean": torch.zeros_like(table),
            "square": torch.zeros_like(table),
            "step": torch.zeros((), device=table.device, dtype=torch.float64),
        }
        self._place = torch.zeros(len(table), dtype=torch.int64, device=table.device)

    def step(self, ids: Tensor, gradients: Tensor) -> None:
        """`ids` may repeat. Every repeat gets the summed gradient, and so writes the same values."""
        ids = ids.long() % len(self._place)
        if torch.compiler.is_compiling():  # where `index_put_` would add in any order
            gradients = torch.where((ids[:, None] == ids)[:, :, None], gradients, 0).sum(dim=1)
        else:
            self._place[ids] = torch.arange(len(ids), device=ids.device)
            places = self._place[ids]
            gradients = torch.zeros_like(gradients).index_put_((places,), gradients, accumulate=True)[places]

        step = self.state["step"].add_(1)
        mean = self.state["mean"].index_select(0, ids).lerp_(gradients, 1 - BETAS[0])
        square = self.state["square"].index_select(0, ids).lerp_(gradients * gradients, 1 - BETAS[1])
        self.state["mean"].index_copy_(0, ids, mean)
        self.state["square"].index_copy_(0, ids, square)
        size = self._rate * (1 - BETAS[1] ** step).sqrt() / (1 - BETAS[0] ** step)
        table = self.embedding.table
        table.index_copy_(0, ids, table.index_select(0, ids) - size * mean / (square.sqrt() + EPSILON))


Lookup = tuple[RowAdam, Tensor, Tensor]  # with ids, and the gradients of their rows


def update_rows(lookups: list[Lookup]) -> None:
    for adam, ids, gradients in lookups:
        adam.step(ids, gradients)


def changes(lookups: list[Lookup], update: Callable[[list[Lookup]], None]) -> dict[str, Tensor]:
    """What `update` adds to each tensor's rows. They are then put back, even if it fails."""
    touched = {
        f"the {name} of embedding {number}": (tensor, ids.long() if tensor.ndim else None)
        for number, (adam, ids, _) in enumerate(lookups)
        for name, tensor in (adam.state | {"table": adam.embedding.table}).items()
    }
    before = {name: tensor[rows].clone() for name, (tensor, rows) in touched.items()}
    try:
        update(lookups)
        return {name: tensor[rows] - before[name] for name, (tensor, rows) in touched.items()}
    finally:
        for name, (tensor, rows) in touched.items():
            tensor[rows] = before[name]
