"""One autograd function for convolution and maximum, whichever device's kernel runs it."""

from typing import Any, Protocol

import torch
from torch import Tensor

from transnets.kernels.cpu import CpuKernel
from transnets.kernels.documents import Documents
from transnets.kernels.plain import plain_pool


class Kernel(Protocol):
    def forward(self, documents: Documents, weight: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        """Each filter's highest score in each document, and that window's position: both [documents, m]."""

    def backward(
        self, documents: Documents, positions: Tensor, upstream: Tensor, window: int, exact: bool
    ) -> Tensor:
        """The gradient of the weights, [m, t, d], to which only the winning windows add."""


class FusedPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, documents: Documents, kernel: Kernel, exact: bool) -> Tensor:
        scores, positions = kernel.forward(documents, weight.detach(), exact)
        context.kept = kernel, documents, positions, weight.shape[1], exact
        return scores

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        kernel, documents, positions, window, exact = context.kept
        return kernel.backward(documents, positions, upstream, window, exact), None, None, None


class Pool:
    """Frozen word vectors on one device, and the highest score of each filter over documents of those words.

    Row 0 of `vectors` is zero. Unless `exact`, scores are computed in 16 bits.
    """

    def __init__(self, vectors: Tensor, exact: bool) -> None:
        self.vectors, self.exact = vectors, exact
        self.kernel: Kernel | None = CpuKernel(vectors) if vectors.device.type == "cpu" else None

    def __call__(self, documents: Documents, weight: Tensor) -> Tensor:
        """`weight` is [m, t, d], and the result [documents, m]."""
        if self.kernel is None:
            return plain_pool(documents, self.vectors, weight)
        return FusedPool.apply(weight, documents, self.kernel, self.exact)
