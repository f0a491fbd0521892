"""NARRE (Chen, Zhang, Liu and Ma, 2018): attention picks out the useful reviews of each history."""

import torch
from torch import Tensor, nn

from transnets.config import ModelSettings
from transnets.corpus.histories import Side
from transnets.corpus.reviews import Reviews
from transnets.kernels.documents import Documents, Listed
from transnets.kernels.pool import Pool
from transnets.models.layers import Dropout, IdEmbedding, no_dropout, truncated_normal
from transnets.models.model import TEXT_SETTINGS, Batch, Loss, Model
from transnets.models.ratings import centre

ID_SPREAD = 0.1


class Tower(nn.Module):
    """One side's reviews to [owners, n]. `others` is the number of ids on the other side."""

    def __init__(self, settings: ModelSettings, pool: Pool, others: int) -> None:
        super().__init__()
        self.pool, m, n = pool, settings.filters, settings.latent
        self.filters = truncated_normal(m, settings.window, pool.vectors.shape[1], deviation=0.1)
        self.bias = nn.Parameter(torch.full((m,), 0.1))
        self.others = IdEmbedding(others, n, ID_SPREAD)
        self.attention = nn.Sequential(nn.Linear(m + n, n), nn.ReLU(), nn.Linear(n, 1, bias=False))
        self.output = nn.Linear(m, n)

    def forward(self, history: Listed, drop: Dropout) -> Tensor:
        reviews = Documents(history.tokens.flatten(0, 1), history.lengths.flatten())
        features = (self.pool(reviews, self.filters) + self.bias).relu().unflatten(0, history.lengths.shape)
        scores = self.attention(torch.cat([features, self.others(history.others)], dim=2))[..., 0]
        present = history.others >= 0
        attention = scores.masked_fill(~present, -1e30).softmax(dim=1) * present  # [owners, reviews]
        return self.output(drop((attention[..., None] * features).sum(dim=1)))


class Narre(Model):
    """μ + b_A + b_B + w · ((q_A + X_A) ⊙ (p_B + Y_B)). An id's row holds its bias, and then q or p."""

    reads = frozenset({"ids", "histories"})
    takes = TEXT_SETTINGS - {"train.loss"} | {"model.reviews"}

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.user_tower = Tower(settings, pool, reviews.items)
        self.item_tower = Tower(settings, pool, reviews.users)
        self.user_ids = IdEmbedding(reviews.users, 1 + settings.latent, ID_SPREAD)
        self.item_ids = IdEmbedding(reviews.items, 1 + settings.latent, ID_SPREAD)
        self.user_ids.table[:, 0] = self.item_ids.table[:, 0] = 0
        self.weight = truncated_normal(settings.latent, deviation=0.1)
        self.offset = nn.Parameter(centre(settings, reviews))

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        x, y = self.user_tower(batch.user_document, drop), self.item_tower(batch.item_document, drop)
        return {"source": loss(self.rate(x, y, batch.user, batch.item, drop), batch.rating)}

    def encode(self, side: Side, documents: Documents) -> Tensor:
        return (self.user_tower if side == "user" else self.item_tower)(documents, no_dropout)

    def rate(
        self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor, drop: Dropout = no_dropout
    ) -> Tensor:
        q, p = self.user_ids(user), self.item_ids(item)
        product = (q[:, 1:] + user_code) * (p[:, 1:] + item_code)
        return self.offset + q[:, 0] + p[:, 0] + drop(product) @ self.weight
