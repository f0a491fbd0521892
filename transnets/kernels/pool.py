"""One autograd function for convolution and maximum, whichever device's kernel runs it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from transnets.kernels.checks import Agree, alone, fast_paths, passes, require_close, runs_triton
from transnets.kernels.cpu import CpuKernel
from transnets.kernels.documents import Documents
from transnets.kernels.plain import plain_pool

LONGEST_IN_BYTES = 128  # of a word vector; the error of 8-bit scores grows with the root of its length


class Kernel(Protocol):
    def forward(self, documents: Documents, weight: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        """Each filter's highest score in each document, and that window's position: both [documents, m]."""

    def backward(
        self, documents: Documents, positions: Tensor, upstream: Tensor, shape: torch.Size, exact: bool
    ) -> Tensor:
        """The gradient of the weights, [m, t, d], to which only the winning windows add."""


class FusedPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, documents: Documents, kernel: Kernel, exact: bool) -> Tensor:
        scores, positions = kernel.forward(documents, weight.detach(), exact)
        context.kept = kernel, documents, positions, weight.shape, exact
        return scores

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        kernel, documents, positions, shape, exact = context.kept
        return kernel.backward(documents, positions, upstream, shape, exact), None, None, None


class Pool:
    """Frozen word vectors on one device, and the highest score of each filter over documents of those words.

    Row 0 of `vectors` is zero. Unless `exact`, scores are computed in 8 bits on a CPU and 16 on a GPU.
    """

    def __init__(self, vectors: Tensor, exact: bool) -> None:
        self.vectors, self.exact = vectors, exact or (vectors.is_cpu and vectors.shape[1] > LONGEST_IN_BYTES)
        self.kernel: Kernel | None = CpuKernel(vectors) if vectors.device.type == "cpu" else None
        self._triton = runs_triton(vectors.device)
        self._checked: set[torch.Size] = set()
        self._stacks = False

    def __call__(self, documents: Documents, weight: Tensor) -> Tensor:
        """`weight` is [m, t, d], and the result [documents, m]."""
        self.check(weight.shape)
        if self.kernel is None:
            return plain_pool(documents, self.vectors, weight)
        return FusedPool.apply(weight, documents, self.kernel, self.exact)

    def together(self, texts: Sequence[Documents], weights: Sequence[Tensor]) -> Sequence[Tensor]:
        """The scores of several texts of one shape, each by its own weights."""
        return self._stacked(texts, weights) if self._stacks else list(map(self, texts, weights, strict=True))

    def _stacked(self, texts: Sequence[Documents], weights: Sequence[Tensor]) -> Sequence[Tensor]:
        """A launch lasts as long as its longest document, however few others it has. So they share one."""
        documents = Documents(*map(torch.cat, zip(*texts, strict=True)))
        return FusedPool.apply(torch.stack([*weights]), documents, self.kernel, self.exact).chunk(len(texts))

    def check(self, shape: torch.Size, agree: Agree = alone) -> None:
        """On a GPU, take the Triton kernel if it matches `plain_pool` with filters of this shape."""
        if isinstance(self.kernel, CpuKernel):
            fast_paths["cpu_kernel"] = True
        if not self._triton or shape in self._checked:
            return

        def try_kernel(packed: bool) -> None:
            from transnets.kernels.gpu import GpuKernel  # torch brings Triton only in its GPU builds

            self.kernel = GpuKernel(self.vectors, packed)
            _compare(self.kernel, self.vectors, shape, self.exact)

        self._checked.add(shape)
        if not passes(partial(try_kernel, False), "gpu_kernel", agree):
            self.kernel, self._triton = None, False
        unpacked = self.kernel
        if unpacked and not self.exact and not passes(partial(try_kernel, True), "packed_scores", agree):
            self.kernel = unpacked

    def check_together(self, weights: Sequence[Tensor], agree: Agree) -> None:
        """After `check`: give these weights one launch, if it finds what a launch for each does."""

        def compare() -> None:
            random, device = torch.Generator().manual_seed(0), self.vectors.device
            tokens = torch.randint(len(self.vectors), (len(weights), 5, 90), generator=random).to(
                torch.uint16
            )
            lengths = torch.randint(91, (len(weights), 5), generator=random, dtype=torch.int32)
            texts = list(map(Documents, tokens.to(device), lengths.to(device), strict=True))
            results = []
            for parts in self._stacked(texts, weights), list(map(self, texts, weights, strict=True)):
                scores = torch.cat([*parts])
                gradients = torch.autograd.grad(scores.square().sum(), weights)
                results.append((scores.detach(), torch.stack(gradients)))
            for found, expected, what in zip(*results, ("its scores", "its gradient"), strict=True):
                require_close(found, expected, 1e-6, what)

        self._stacks = self._triton and passes(compare, "one_launch", agree)


def _compare(kernel: Kernel, vectors: Tensor, shape: torch.Size, exact: bool) -> None:
    """Raise unless the kernel's scores, positions and gradient on random documents are right."""
    random, device, window = torch.Generator().manual_seed(0), vectors.device, shape[1]
    lengths = torch.tensor([0, 1, window - 1, window, 63 + window, 64 + window, 200], dtype=torch.int32)
    tokens = torch.randint(len(vectors), (len(lengths), 200), generator=random)
    weight = torch.randn(shape, generator=random)
    upstream = torch.randn(len(lengths), shape[0], generator=random)

    documents = Documents(tokens.to(torch.uint16).to(device), lengths.to(device))
    scores, positions = kernel.forward(documents, weight.to(device), exact)
    gradient = kernel.backward(documents, positions, upstream.to(device), shape, exact).cpu()

    vectors, tolerance = vectors.cpu(), 1e-4 if exact else 2e-3
    expected = plain_pool(Documents(tokens, lengths), vectors, weight)
    require_close(scores.cpu(), expected, tolerance, "its scores")
    # Rounding may pick another of two close windows, so the rest is held to the windows that it picked.
    tokens *= torch.arange(tokens.shape[1]) < lengths[:, None]
    places = positions.cpu()[:, :, None] + torch.arange(window)
    winners = tokens.gather(1, places.flatten(1)).view_as(places)  # [documents, m, t]
    winning = torch.stack([(vectors[words] * weight).sum(dim=(1, 2)) for words in winners])
    require_close(winning, expected, 2 * tolerance, "the scores at its positions")
    terms = (vectors[words] * row[:, None, None] for words, row in zip(winners, upstream, strict=True))
    require_close(gradient, sum(terms, torch.zeros(shape)), 1e-4, "its gradient")
