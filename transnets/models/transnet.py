"""TransNet and TransNet-Ext (Catherine and Cohen, 2017, sections 2.4 to 2.7)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from transnets.config import ModelSettings
from transnets.kernels.pool import Pool
from transnets.models.layers import Dense, Dropout, FactorisationMachine, IdEmbedding, TextEncoder, no_dropout
from transnets.models.model import Batch, Loss, Model


class TransNet(Model):
    """A source network learns to guess, from other reviews, how a target network would encode the real one."""

    def __init__(self, settings: ModelSettings, pool: Pool, users: int, items: int) -> None:
        super().__init__()
        n = settings.latent
        self.target_encoder = TextEncoder(settings, pool)  # Γ_T
        self.target_machine = FactorisationMachine(n, settings)  # FM_T
        self.user_encoder = TextEncoder(settings, pool)  # Γ_A
        self.item_encoder = TextEncoder(settings, pool)  # Γ_B
        self.transform = nn.Sequential(Dense(2 * n, n), *(Dense(n, n) for _ in range(settings.layers - 1)))
        self.source_machine = FactorisationMachine(n, settings)  # FM_S

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        """The three steps. Each `detach` confines a loss to its own parameters, so one Adam makes all three."""
        # 1. The target network reads the real review.
        x_t = self.target_encoder(batch.review)
        target = loss(self.target_machine(drop(x_t)), batch.rating)

        # 2. The source network learns to produce that encoding from the user's and the item's other reviews.
        z_0 = torch.cat(
            [self.user_encoder(batch.user_document), self.item_encoder(batch.item_document)], dim=1
        )
        z_l = drop(self.transform(z_0))
        transform = mse_loss(z_l, x_t.detach(), reduction="sum")

        # 3. The predictor learns the rating from that guess.
        source = loss(
            self.source_machine(self.features(z_l.detach(), batch.user, batch.item, drop)), batch.rating
        )
        return {"target": target, "transform": transform, "source": source}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        z_l = self.transform(torch.cat([user_code, item_code], dim=1))
        return self.source_machine(self.features(z_l, user, item, no_dropout))

    def features(self, z_l: Tensor, user: Tensor, item: Tensor, drop: Dropout) -> Tensor:
        """What FM_S reads."""
        return z_l


class TransNetExt(TransNet):
    """The predictor also sees who the user and the item are."""

    def __init__(self, settings: ModelSettings, pool: Pool, users: int, items: int) -> None:
        super().__init__(settings, pool, users, items)
        self.user_ids = IdEmbedding(users, settings)  # Ω_A
        self.item_ids = IdEmbedding(items, settings)  # Ω_B
        self.source_machine = FactorisationMachine(3 * settings.latent, settings)

    def features(self, z_l: Tensor, user: Tensor, item: Tensor, drop: Dropout) -> Tensor:
        return torch.cat([drop(self.user_ids(user)), drop(self.item_ids(item)), z_l], dim=1)
