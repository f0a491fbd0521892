"""Adam for id embeddings, touching only the rows of a batch."""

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
        """`ids` (int64) may repeat. Every repeat gets the summed gradient, and so writes the same values."""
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
