"""Convolution and maximum in plain torch operations: the reference that the fused kernels must match."""

import torch
from torch import Tensor
from torch.nn import functional

from transnets.kernels.documents import Documents

ELEMENTS = 2**26  # of the word vectors or the scores that are held at once: 256 MiB in float32


def plain_pool(documents: Documents, vectors: Tensor, weight: Tensor) -> Tensor:
    """Pad, convolve, mask the windows that reach into the padding, and take the maximum."""
    filters, window, dimensions = weight.shape
    count = max(1, ELEMENTS // (max(documents.tokens.shape[1], window) * max(filters, dimensions)))
    parts = zip(documents.tokens.split(count), documents.lengths.split(count), strict=True)
    return torch.cat([_pool(tokens, lengths[:, None], vectors, weight) for tokens, lengths in parts])


def _pool(tokens: Tensor, lengths: Tensor, vectors: Tensor, weight: Tensor) -> Tensor:
    window = weight.shape[1]
    tokens = functional.pad(tokens.long(), (0, max(0, window - tokens.shape[1])))
    places = torch.arange(tokens.shape[1], device=tokens.device)
    tokens, windows = tokens * (places < lengths), len(places) - window + 1

    # A product for each tap, since cuDNN would round a convolution's inputs to 10 bits.
    def tap_scores(tap: int) -> Tensor:  # [documents, windows, m]
        return functional.embedding(tokens[:, tap : tap + windows], vectors) @ weight[:, tap].T

    scores = sum(map(tap_scores, range(1, window)), tap_scores(0))
    padding = places[:windows] > (lengths - window).clamp(min=0)
    return scores.masked_fill(padding[:, :, None], -torch.inf).max(dim=1).values
