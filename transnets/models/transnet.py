"""TransNet and TransNet-Ext (Catherine and Cohen, 2017, sections 2.4 to 2.7)."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from transnets.config import ModelSettings
from transnets.corpus.histories import Side
from transnets.corpus.reviews import Reviews
from transnets.kernels.documents import Documents
from transnets.kernels.pool import Pool
from transnets.models.layers import (
    Dense,
    Dropout,
    FactorisationMachine,
    IdEmbedding,
    TextEncoder,
    no_dropout,
    tanh,
)
from transnets.models.model import CONTEXT, TEXT_SETTINGS, Batch, Loss, Model

# Scales FM_S's output when it has a context. What the closed-form terms leave is so small that, at full
# scale, the noise of Adam's steps would drown it.
CORRECTION = 0.1


class TransNet(Model):
    """From other reviews, a source network guesses how a target network would encode the real one."""

    answers = frozenset({"rate", "explain", "estimate"})
    takes = TEXT_SETTINGS | {"model.layers", "model.factors", "model.context", "model.joint_loss"}
    takes |= {"model.target_steps", "model.shared_encoder", "model.transform_dropout"}

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__()
        self.settings, n = settings, settings.latent
        self.target_encoder = TextEncoder(settings, pool)  # Γ_T
        self.target_machine = FactorisationMachine(n, settings)  # FM_T
        if not settings.shared_encoder:
            self.user_encoder = TextEncoder(settings, pool)  # Γ_A
            self.item_encoder = TextEncoder(settings, pool)  # Γ_B
        self.transform = nn.Sequential(Dense(2 * n, n), *(Dense(n, n) for _ in range(settings.layers - 1)))
        self.context = 2 * CONTEXT if settings.context and settings.biases else 0  # with its squares
        self.source_machine = FactorisationMachine(n + self.context, settings)  # FM_S

    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        """The three steps. Each `stop` confines a loss to its own parameters, so one Adam makes all three."""
        # 1. The target network reads the real review.
        x_t = self.target_encoder(batch.review)
        target = loss(self.target_machine(drop(x_t)), batch.own_rating)

        # 2. The source network learns to produce that encoding from the user's and the item's other reviews.
        x_a, x_b = self.encode("user", batch.user_document), self.encode("item", batch.item_document)
        z_l = self.guess(x_a, x_b)
        z_bar = drop(z_l)
        transform = mse_loss(
            z_bar if self.settings.transform_dropout else z_l, self.stop(x_t), reduction="sum"
        )

        # 3. The predictor learns the rating from that guess.
        source = loss(
            self._predict(self.stop(z_bar), batch.user, batch.item, batch.context, drop), batch.rating
        )
        return {"target": target, "transform": transform, "source": source}

    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return self.rate_in_context(user_code, item_code, user, item, user_code.new_zeros(len(user), CONTEXT))

    def rate_in_context(
        self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor, context: Tensor
    ) -> Tensor:
        return self._predict(self.guess(user_code, item_code), user, item, context, no_dropout)

    def for_ranking(self, item_codes: Tensor) -> Tensor:
        """The items' half of the first Transform layer's sums."""
        return item_codes @ self.get_parameter("transform.0.weight")[self.settings.latent :]

    def rate_for_one(
        self, user_code: Tensor, item_codes: Tensor, user: Tensor, items: Tensor, context: Tensor
    ) -> Tensor:
        first, *others = cast(Iterable[Dense], self.transform)
        z_l = tanh(item_codes + torch.addmm(first.bias, user_code, first.weight[: self.settings.latent]))
        for layer in others:
            z_l = layer(z_l)
        return self._predict(z_l, user.expand(len(items)), items, context, no_dropout)

    def _predict(self, z_l: Tensor, user: Tensor, item: Tensor, context: Tensor, drop: Dropout) -> Tensor:
        features = self.features(z_l, user, item, drop)
        if not self.context:
            return self.source_machine(features)
        return CORRECTION * self.source_machine(torch.cat([features, context, context * context], dim=1))

    def guess(self, user_code: Tensor, item_code: Tensor) -> Tensor:
        """z_L: the target network's encoding of the review that this user would write about this item."""
        return self.transform(torch.cat([user_code, item_code], dim=1))

    def encode(self, side: Side, documents: Documents) -> Tensor:
        if self.settings.shared_encoder:
            return self.stop(self.target_encoder(documents))
        return (self.user_encoder if side == "user" else self.item_encoder)(documents)

    def readers(self) -> dict[str, TextEncoder]:
        if self.settings.shared_encoder:
            return {}
        # The longest first, so that a GPU ends on short ones.
        return {
            "item_document": self.item_encoder,
            "user_document": self.user_encoder,
            "review": self.target_encoder,
        }

    def features(self, z_l: Tensor, user: Tensor, item: Tensor, drop: Dropout) -> Tensor:
        """What FM_S reads, beside any context."""
        return z_l

    def stop(self, values: Tensor) -> Tensor:
        return values if self.settings.joint_loss else values.detach()

    def frozen(self, step: int) -> list[nn.Module]:
        target: list[nn.Module] = [self.target_encoder, self.target_machine]
        if step < self.settings.target_steps:
            return [part for part in self.children() if part not in target]
        return target if self.settings.target_steps else []


class TransNetExt(TransNet):
    """The predictor also sees who the user and the item are."""

    takes = TransNet.takes | {"model.id_spread"}

    def __init__(self, settings: ModelSettings, pool: Pool, reviews: Reviews) -> None:
        super().__init__(settings, pool, reviews)
        assert settings.id_spread is not None
        self.user_ids = IdEmbedding(reviews.users, settings.latent, settings.id_spread)  # Ω_A
        self.item_ids = IdEmbedding(reviews.items, settings.latent, settings.id_spread)  # Ω_B
        self.source_machine = FactorisationMachine(3 * settings.latent + self.context, settings)

    def features(self, z_l: Tensor, user: Tensor, item: Tensor, drop: Dropout) -> Tensor:
        return torch.cat([drop(self.user_ids(user)), drop(self.item_ids(item)), z_l], dim=1)
