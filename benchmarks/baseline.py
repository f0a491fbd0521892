"""TransNet as one would write it in plain PyTorch, tuned fairly: the baseline of the speed figures.

It has one backward pass and one fused Adam, pads each batch only to its longest document, applies tanh
after the maximum, and is handed its batches ready made.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from transnets.config import ModelSettings
from transnets.kernels.documents import Documents
from transnets.models.layers import Dense, FactorisationMachine


def pad(documents: Documents, window: int) -> Tensor:
    width = max(int(documents.lengths.max()), window)
    real = torch.arange(width, device=documents.tokens.device) < documents.lengths[:, None]
    return documents.tokens[:, :width].long() * real


class PaddedEncoder(nn.Module):
    def __init__(self, settings: ModelSettings, vectors: Tensor) -> None:
        super().__init__()
        self.words = nn.Embedding.from_pretrained(vectors)
        # Conv1d over embeddings, spelt as a channels-last Conv2d, which spares transposing every batch.
        self.convolution = nn.Conv2d(vectors.shape[1], settings.filters, (1, settings.window))
        self.dense = Dense(settings.filters, settings.latent)

    def forward(self, tokens: Tensor) -> Tensor:
        scores = self.convolution(self.words(tokens).transpose(1, 2).unsqueeze(2))
        return self.dense(functional.max_pool2d(scores, (1, scores.shape[3])).flatten(1).tanh())


class PaddedTransNet(nn.Module):
    def __init__(self, settings: ModelSettings, vectors: Tensor) -> None:
        super().__init__()
        n = settings.latent
        self.target, self.user, self.item = (PaddedEncoder(settings, vectors) for _ in range(3))
        self.transform = nn.Sequential(Dense(2 * n, n), *(Dense(n, n) for _ in range(settings.layers - 1)))
        self.target_machine, self.source_machine = (FactorisationMachine(n, settings) for _ in range(2))
        self.drop = nn.Dropout(0.5)

    def forward(self, review: Tensor, user: Tensor, item: Tensor, rating: Tensor) -> Tensor:
        x_t = self.target(review)
        z_l = self.drop(self.transform(torch.cat([self.user(user), self.item(item)], dim=1)))
        target = (self.target_machine(self.drop(x_t)) - rating).abs().sum()
        source = (self.source_machine(z_l.detach()) - rating).abs().sum()
        return target + (z_l - x_t.detach()).square().sum() + source
