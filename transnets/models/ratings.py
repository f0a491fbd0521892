"""The baselines that read no text."""

import torch
from torch import Tensor

from transnets.config import ModelSettings
from transnets.corpus.reviews import Reviews, Split
from transnets.kernels.pool import Pool
from transnets.models.layers import Dropout, IdEmbedding
from transnets.models.model import Batch, Loss, Model


def centre(settings: ModelSettings, reviews: Reviews) -> Tensor:
    """The mean of what the model has to predict."""
    rows = reviews.rated(reviews.rows(Split.TRAIN))
    mean = 0 if settings.biases or not len(rows) else reviews.rating[rows].mean(dtype=float)
    return torch.tensor(float(mean))


class Constant(Model):
    """The mean rating or, on top of the biases, zero. It has no parameters, so it takes no steps."""

    reads = takes = frozenset[str]()
    value: Tensor

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.register_buffer("value", centre(settings, reviews))

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        return {}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return self.value.expand(len(user))


class MatrixFactorisation(Model):
    """μ + b_A + b_B + ⟨p_A, q_B⟩. A row holds an id's bias, and then its n factors.

    It takes no steps: `predictor.factors` solves for its weights.
    """

    reads = frozenset[str]()
    takes = frozenset({"model.biases", "model.latent", "model.penalty"})
    offset: Tensor

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.register_buffer("offset", centre(settings, reviews))
        self.user_ids = IdEmbedding(reviews.users, 1 + settings.latent, 0)
        self.item_ids = IdEmbedding(reviews.items, 1 + settings.latent, 0)
        # Format 1 stored the penalties of its gradient descent beside the weights.
        self.register_load_state_dict_pre_hook(lambda _, weights, *rest: weights.pop("penalties", None))

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        return {}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        p, q = self.user_ids(user), self.item_ids(item)
        return self.offset + p[:, 0] + q[:, 0] + (p[:, 1:] * q[:, 1:]).sum(dim=1)
