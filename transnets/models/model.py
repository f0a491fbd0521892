"""What the training loop and the scorer ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from transnets.kernels.documents import Documents
from transnets.models.layers import Dropout

Loss = Callable[[Tensor, Tensor], Tensor]  # predicted and real ratings, to their loss summed over the batch


class Batch(NamedTuple):
    """One worker's share of a step."""

    user: Tensor
    item: Tensor
    rating: Tensor  # less the biases' prediction without this rating, if the model starts from the biases
    review: Documents
    user_document: Documents
    item_document: Documents


class Model(nn.Module, ABC):
    """Scoring encodes each user's and each item's document once, and then rates pairs from those codes."""

    user_encoder: nn.Module
    item_encoder: nn.Module

    @abstractmethod
    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        """The named losses of a step. One backward pass runs on their sum."""

    @abstractmethod
    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        """Predict without dropout."""
