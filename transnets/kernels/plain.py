"""Convolution and maximum in plain torch operations: the reference that the fused kernels must match."""

import torch
from torch import Tensor
from torch.nn import functional

from transnets.kernels.documents import Documents


def plain_pool(documents: Documents, vectors: Tensor, weight: Tensor) -> Tensor:
    """Pad, convolve, mask the windows that reach into the padding, and take the maximum."""
    window = weight.shape[1]
    tokens = functional.pad(documents.tokens.long(), (0, max(0, window - documents.tokens.shape[1])))
    places = torch.arange(tokens.shape[1], device=tokens.device)
    lengths = documents.lengths[:, None]
    words = functional.embedding(tokens * (places < lengths), vectors)
    scores = functional.conv1d(words.transpose(1, 2), weight.transpose(1, 2))  # [documents, m, windows]
    padding = places[: scores.shape[2]] > (lengths - window).clamp(min=0)
    return scores.masked_fill(padding[:, None], -torch.inf).max(dim=2).values
