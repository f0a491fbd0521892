"""DeepCoNN (Zheng, Noroozi and Yu, 2017), the baseline that TransNets builds on."""

import torch
from torch import Tensor

from transnets.config import ModelSettings
from transnets.corpus.histories import Side
from transnets.corpus.reviews import Reviews
from transnets.kernels.documents import Documents
from transnets.kernels.pool import Pool
from transnets.models.layers import Dropout, FactorisationMachine, TextEncoder
from transnets.models.model import TEXT_SETTINGS, Batch, Loss, Model


class DeepConnRevAB(Model):
    """A factorisation machine on the two encoded documents, trained as it is scored."""

    reads = frozenset({"documents"})
    takes = TEXT_SETTINGS | {"model.factors"}

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.user_encoder = TextEncoder(settings, pool)  # Γ_A
        self.item_encoder = TextEncoder(settings, pool)  # Γ_B
        self.machine = FactorisationMachine(2 * settings.latent, settings)

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        x_a, x_b = self.encode("user", batch.user_document), self.encode("item", batch.item_document)
        return {"source": loss(self.rate(drop(x_a), drop(x_b), batch.user, batch.item), batch.rating)}

    def encode(self, side: Side, documents: Documents) -> Tensor:
        return (self.user_encoder if side == "user" else self.item_encoder)(documents)

    def readers(self) -> dict[str, TextEncoder]:
        return {"item_document": self.item_encoder, "user_document": self.user_encoder}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return self.machine(torch.cat([user_code, item_code], dim=1))


class DeepConn(DeepConnRevAB):
    """As published: it learns to rely on a review that is not there when it predicts."""

    trains_on_own_review = True
