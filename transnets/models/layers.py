"""The parts that the models are made of, started as in the paper and its authors' program."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from transnets.config import ModelSettings
from transnets.kernels.dense import FusedDense
from transnets.kernels.documents import Documents
from transnets.kernels.pool import Pool

Dropout = Callable[[Tensor], Tensor]


def no_dropout(values: Tensor) -> Tensor:
    return values


def tanh(values: Tensor) -> Tensor:
    """`values` may be overwritten. On a CPU, NumPy's tanh is many times as fast as torch's."""
    if torch.is_grad_enabled() or not values.is_cpu:
        return values.tanh()
    np.tanh(values.numpy(), out=values.numpy())
    return values


def truncated_normal(*shape: int, deviation: float) -> nn.Parameter:
    values = nn.init.trunc_normal_(torch.empty(shape), std=deviation, a=-2 * deviation, b=2 * deviation)
    return nn.Parameter(values)


class Layer(nn.Module):
    fused = False  # whether to take the CPU's kernel, which rounds otherwise than torch


class Dense(Layer):
    """A dense layer and its tanh."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = truncated_normal(inputs, outputs, deviation=0.1)
        self.bias = nn.Parameter(torch.full((outputs,), 0.1))

    def forward(self, values: Tensor) -> Tensor:
        if self.fused:
            return FusedDense.apply(values, self.weight, self.bias)
        return tanh(torch.addmm(self.bias, values, self.weight))


class TextEncoder(Layer):
    """Γ: documents to [documents, n]."""

    def __init__(self, settings: ModelSettings, pool: Pool) -> None:
        super().__init__()
        self.pool = pool
        self.filters = truncated_normal(
            settings.filters, settings.window, pool.vectors.shape[1], deviation=0.1
        )
        self.bias = nn.Parameter(torch.full((settings.filters,), 0.1))
        self.dense = Dense(settings.filters, settings.latent)

    def forward(self, documents: Documents | Tensor) -> Tensor:
        """A tensor holds the documents' scores, if the step has found them ahead: see `Model.readers`."""
        scores = documents if isinstance(documents, Tensor) else self.pool(documents, self.filters)
        # The bias and tanh keep the order of the scores, so they can wait until after the maximum.
        return self.dense(
            FusedDense.apply(scores, None, self.bias) if self.fused else tanh(scores + self.bias)
        )


class FactorisationMachine(nn.Module):
    """w₀ + Σᵢ wᵢzᵢ + Σᵢ<ⱼ ⟨vᵢ, vⱼ⟩ zᵢzⱼ, from [rows, inputs] to [rows]."""

    def __init__(self, inputs: int, settings: ModelSettings) -> None:
        super().__init__()
        # A correction to the biases starts at nothing.
        self.offset = nn.Parameter(torch.tensor([0.0 if settings.biases else 0.1]))
        self.linear = nn.Parameter(torch.full((inputs,), 0.0 if settings.biases else 0.001))
        self.factors = truncated_normal(inputs, settings.factors, deviation=0.001)

    def forward(self, z: Tensor) -> Tensor:
        # Σᵢ<ⱼ is half of the sum over all i and j, less the diagonal.
        # So thin a product is three times as quick transposed, but training keeps its order of rounding.
        projected = z @ self.factors if torch.is_grad_enabled() else (self.factors.T @ z.T).T
        diagonal = (z * z) @ (self.factors * self.factors).sum(dim=1)
        return self.offset + z @ self.linear + 0.5 * ((projected * projected).sum(dim=1) - diagonal)


class IdEmbedding(nn.Module):
    """Ω: a vector for each id, and a last one for the unknown id, -1.

    The table is a buffer, so that neither autograd nor DDP ever makes a gradient of its full size.
    In training, `ids` and `rows` are those of the latest call, and `RowAdam` updates just those.
    """

    table: Tensor
    ids: Tensor
    rows: Tensor

    def __init__(self, ids: int, width: int, spread: float) -> None:
        super().__init__()
        self.register_buffer("table", torch.empty(ids + 1, width).uniform_(-spread, spread))

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.is_grad_enabled():  # ids that came after training are unknown too
            return self.table[ids.clamp(max=len(self.table) - 1)]
        self.ids = ids
        if torch.compiler.is_compiling():
            # Compiled code cannot make a leaf, so that of an earlier call takes the gradient. It adds zero.
            return self.table[ids] + (self.rows - self.rows.detach())
        self.rows = self.table[ids].requires_grad_()
        return self.rows
