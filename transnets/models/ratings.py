"""The baselines that read no text."""

import torch
from torch import Tensor, nn

from transnets.config import ModelSettings
from transnets.corpus.reviews import Reviews, Split
from transnets.kernels.pool import Pool
from transnets.models.layers import Dropout, IdEmbedding
from transnets.models.model import Batch, Loss, Model

FACTOR_SPREAD = 0.02  # small, so that an id which training never met adds next to nothing
BIAS_PENALTY = 0.05  # on the squares of the two biases that an example looks up


def _centre(settings: ModelSettings, reviews: Reviews) -> Tensor:
    """The mean of what the model has to predict."""
    rows = reviews.rated(reviews.rows(Split.TRAIN))
    mean = 0 if settings.biases or not len(rows) else reviews.rating[rows].mean(dtype=float)
    return torch.tensor(float(mean))


class Constant(Model):
    """The mean rating or, on top of the biases, zero. It has no parameters, so it takes no steps."""

    reads = frozenset[str]()
    value: Tensor

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.register_buffer("value", _centre(settings, reviews))

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        return {}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return self.value.expand(len(user))


class MatrixFactorisation(Model):
    """μ + b_A + b_B + ⟨p_A, q_B⟩. A row holds an id's bias, and then its n factors."""

    reads = frozenset({"ids"})
    penalties: Tensor

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.register_buffer("penalties", torch.tensor([BIAS_PENALTY] + [settings.penalty] * settings.latent))
        self.offset = nn.Parameter(_centre(settings, reviews))
        self.user_ids = IdEmbedding(reviews.users, 1 + settings.latent, FACTOR_SPREAD)
        self.item_ids = IdEmbedding(reviews.items, 1 + settings.latent, FACTOR_SPREAD)

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        p, q = self.user_ids(batch.user), self.item_ids(batch.item)
        penalty = ((p * p + q * q) * self.penalties).sum()
        return {"source": loss(self._rate(p, q), batch.rating), "penalty": penalty}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return self._rate(self.user_ids(user), self.item_ids(item))

    def _rate(self, p: Tensor, q: Tensor) -> Tensor:
        return self.offset + p[:, 0] + q[:, 0] + (p[:, 1:] * q[:, 1:]).sum(dim=1)
