"""What the training step and the predictor ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from transnets.corpus.histories import Side
from transnets.kernels.documents import Documents
from transnets.models.layers import Dropout, TextEncoder

Loss = Callable[[Tensor, Tensor], Tensor]  # predicted and real ratings, to their loss summed over the batch

ENCODED_TOKENS = 4_000_000  # the most in one call
CONTEXT = 6  # numbers: a pair's two biases, two counts of reviews, taste and appeal
RATED_ITEMS = 2048  # at once, so that they stay in the cache
# The settings that shape any model which reads text.
TEXT_SETTINGS = frozenset(
    {"model.biases", "model.word_layer", "model.penalty", "model.traits", "model.dropout", "train.loss"}
    | {"model.filters", "model.window", "model.latent", "model.document_tokens", "train.learning_rate"}
)


class Batch(NamedTuple):
    """One worker's share of a step."""

    user: Tensor
    item: Tensor
    rating: Tensor  # less what the biases and tastes predict without it, if the model starts from the biases
    own_rating: Tensor  # what the review itself gave; less the mean rating, if it starts from the biases
    context: Tensor  # [examples, CONTEXT]: what the closed-form terms say of the pair, without this rating
    review: Documents  # these are None unless the model reads them
    user_document: Documents
    item_document: Documents


class Model(nn.Module, ABC):
    """Scoring encodes each user's and each item's document once, and then rates pairs from those codes.

    A model is built as `Model(settings, pool, reviews)`. What it does not read is not computed.
    """

    # "review" is the one that a training example predicts, and "documents" are its user's and its item's.
    # With "histories", the documents are `Listed` instead: up to `model.reviews` reviews, each by itself.
    reads: ClassVar[Set[str]] = frozenset({"ids", "review", "documents"})
    answers: ClassVar[Set[str]] = frozenset({"rate"})  # with a target network, also "explain" and "estimate"
    takes: ClassVar[Set[str] | None] = None  # which of `registry.SHAPING` it heeds; None for all
    trains_on_own_review = False  # whether a training example's documents hold the review that it predicts

    @abstractmethod
    def forward(self, batch: Batch, loss: Loss, drop: Dropout) -> dict[str, Tensor]:
        """The named losses of a step. One backward pass runs on their sum."""

    @abstractmethod
    def rate(self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor) -> Tensor:
        """Predict without dropout."""

    def rate_in_context(
        self, user_code: Tensor, item_code: Tensor, user: Tensor, item: Tensor, context: Tensor
    ) -> Tensor:
        """A model that learns from `batch.context` overrides this too."""
        return self.rate(user_code, item_code, user, item)

    def encode(self, side: Side, documents: Documents) -> Tensor:
        """[documents, any width]. A model that reads no text has codes of no width."""
        return documents.lengths.new_empty(len(documents.lengths), 0)

    def for_ranking(self, item_codes: Tensor) -> Tensor:
        """Items' codes in the form that `rate_items` takes. This is done once for many users."""
        return item_codes

    @torch.no_grad()
    def rate_items(
        self, user_code: Tensor, item_codes: Tensor, user: int, items: np.ndarray, context: np.ndarray
    ) -> np.ndarray:
        """As `rate_in_context`, on the CPU, for one user, whose code is [1, width], and many items."""
        columns = item_codes, torch.from_numpy(items), torch.from_numpy(context)
        users = torch.tensor([user], dtype=torch.int32)
        parts = zip(*(column.split(RATED_ITEMS) for column in columns), strict=True)
        return torch.cat(
            [self.rate_for_one(user_code, codes, users, *rest) for codes, *rest in parts]
        ).numpy()

    def rate_for_one(
        self, user_code: Tensor, item_codes: Tensor, user: Tensor, items: Tensor, context: Tensor
    ) -> Tensor:
        """A batch of `rate_items`."""
        count = len(items)
        return self.rate_in_context(
            user_code.expand(count, -1), item_codes, user.expand(count), items, context
        )

    def readers(self) -> dict[str, TextEncoder]:
        """For a built-in model: the one encoder that reads each text of a batch, by the batch's field.

        The step scores these texts together, and `forward` finds their scores in their place.
        """
        return {}

    def frozen(self, step: int) -> list[nn.Module]:
        """The parts that this step leaves as they are."""
        return []
