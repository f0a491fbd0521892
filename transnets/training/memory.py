"""Refuse settings that cannot fit in memory, before any work is done."""

import os

import numpy as np
import torch

from transnets.config import Settings
from transnets.corpus.reviews import Reviews, Texts
from transnets.errors import UserError
from transnets.kernels.pool import Pool
from transnets.models.layers import Dense, TextEncoder
from transnets.models.registry import MODELS, build_model

TRAINING_COPIES = 4  # of each weight, with its gradient and Adam's moments
SCORING_COPIES = 2  # with its file
_ZERO = np.zeros(1, np.int32)
ONE_REVIEW = Reviews(_ZERO, _ZERO, _ZERO, _ZERO, _ZERO, Texts(_ZERO, _ZERO), users=1, items=1)


def require_memory(settings: Settings, reviews: Reviews | None, trains_here: bool) -> None:
    """The estimate is a lower bound. Without `reviews`, it leaves out the id embeddings."""
    if settings.model.name not in MODELS or settings.model.name in ("mean", "bias"):
        return  # a user's own model may not be able to do without real tensors
    with torch.device("meta"):
        pool = Pool(torch.empty(1, settings.data.dimensions), exact=True)
        model = build_model(settings, pool, reviews or ONE_REVIEW)
    weights = 4 * sum(tensor.numel() for tensor in model.state_dict().values())
    needed, parts = SCORING_COPIES * weights, list(model.modules())
    if trains_here:
        example = sum(4 * sum(part.weight.shape) for part in parts if isinstance(part, Dense))
        example += sum(2 * settings.model.document_tokens for part in parts if isinstance(part, TextEncoder))
        batch = min(settings.train.scaled_batch_size, len(reviews.user) if reviews else 1)
        needed = TRAINING_COPIES * weights * (settings.train.workers or 1) + batch * example
    if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise UserError(
            f"these settings need at least {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{memory / 2**30:,.0f}: lower --model.latent, --model.layers or --train.batch_size"
        )
