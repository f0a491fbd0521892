"""A network's outputs for pairs. Each user's and each item's document is encoded once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import getitem
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transnets.config import Settings
from transnets.corpus.histories import Histories, Side
from transnets.corpus.store import Corpus
from transnets.kernels.pool import Pool
from transnets.kernels.threads import slices
from transnets.models.model import CONTEXT, ENCODED_TOKENS, Model
from transnets.models.registry import build_model
from transnets.predictor.known import reviews_for

RATED_PAIRS = 8192  # in one call


class Encoded(NamedTuple):
    """Documents encoded ahead of time: a row for each owner, and a last one for the unknown owner."""

    codes: Callable[[], np.ndarray]  # loads them
    outdated: np.ndarray | None = None  # a mask of the owners that have new reviews


@dataclass
class Network:
    model: Model
    histories: Histories | None  # None for a model that reads no text
    seed: int
    encoded: dict[Side, Encoded] = field(default_factory=dict)

    @torch.no_grad()
    def outputs(
        self,
        users: np.ndarray,
        items: np.ndarray,
        own: np.ndarray | None = None,
        context: np.ndarray | None = None,
    ) -> Tensor:
        """On the model's device. The documents leave out the review `own`."""
        if not len(users):
            return torch.empty(0, device=self._device)
        context = np.zeros((len(users), CONTEXT), np.float32) if context is None else context
        if len(users) <= RATED_PAIRS:
            return self._rate(
                self.codes("user", users, own), self.codes("item", items, own), users, items, context
            )
        own, found = np.full(len(users), -1) if own is None else own, []
        of_user, of_item = self._looking_up("user", users, own), self._looking_up("item", items, own)
        for part in slices(len(users), RATED_PAIRS):
            found.append(self._rate(of_user(part), of_item(part), users[part], items[part], context[part]))
        return torch.cat(found)

    def _rate(self, user_codes: Tensor, item_codes: Tensor, *others: np.ndarray) -> Tensor:
        given = (torch.from_numpy(each).to(self._device) for each in others)
        return self.model.rate_in_context(user_codes, item_codes, *given)

    def _looking_up(self, side: Side, owners: np.ndarray, own: np.ndarray) -> Callable[[slice], Tensor]:
        """The `codes` of any part of `owners`. Those of all pairs at once would take 400 bytes each."""
        if side in self.encoded:  # a loaded model, which is asked about a batch at a time
            return self.codes(side, owners, own).__getitem__
        codes, places = self._encode_distinct(side, owners, own)
        return lambda part: codes[places[part]]

    def codes(self, side: Side, owners: np.ndarray, own: np.ndarray | None = None) -> Tensor:
        """The encoding of each owner's document, without the review `own`."""
        own = np.full(len(owners), -1) if own is None else own
        if side not in self.encoded:
            return getitem(*self._encode_distinct(side, owners, own))
        stored, outdated = self.encoded[side]
        anew = own >= 0 if outdated is None else (own >= 0) | outdated[owners]
        codes = torch.from_numpy(stored().take(np.minimum(owners, len(stored()) - 1), axis=0))
        if len(places := anew.nonzero()[0]):
            codes[places] = getitem(*self._encode_distinct(side, owners[places], own[places])).to(codes.dtype)
        return codes

    def encode(self, side: Side, owners: np.ndarray) -> np.ndarray:
        """Rows for an `Encoded`."""
        return self._encode(side, owners, np.full(len(owners), -1)).numpy()

    @cached_property
    def _device(self) -> torch.device:
        return (
            next(iter(self.model.state_dict().values())).device
            if self.histories is None
            else self.histories.device
        )

    def _encode_distinct(self, side: Side, owners: np.ndarray, own: np.ndarray) -> tuple[Tensor, Tensor]:
        """The distinct codes, and each owner's place among them."""
        if self.histories:  # all empty documents are one
            owners = np.where(self.histories.index.counts(side, owners) > 0, owners, -1)
        names = np.where(own >= 0, -2 - own, owners)
        _, first, places = np.unique(names, return_index=True, return_inverse=True)
        codes = self._encode(side, owners[first], own[first])
        return codes, torch.from_numpy(places).to(codes.device)

    @torch.no_grad()
    def _encode(self, side: Side, owners: np.ndarray, own: np.ndarray) -> Tensor:
        if self.histories is None:
            return torch.empty(len(owners), 0, device=self._device)
        distinct, without = torch.from_numpy(owners), torch.from_numpy(own)
        keys = distinct ^ int(np.random.default_rng([self.seed, side == "item"]).integers(2**31))
        count = ENCODED_TOKENS // self.histories.limit
        parts = zip(distinct.split(count), without.split(count), keys.split(count), strict=True)
        return torch.cat([self.model.encode(side, self.histories.documents(side, *part)) for part in parts])


@dataclass
class ModelBuilder:
    """Builds its model when first called. A copy in another process builds its own."""

    settings: Settings
    corpus: Corpus
    weights: Callable[[], dict[str, Tensor]] | None = None

    def __call__(self) -> Model:
        return self._model

    def __reduce__(self) -> tuple[type, tuple]:
        return ModelBuilder, (self.settings, self.corpus, self.weights)

    @cached_property
    def _model(self) -> Model:
        pool = Pool(torch.from_numpy(self.corpus.vectors), exact=True)
        model = build_model(self.settings, pool, reviews_for(self.corpus, self.settings))
        if self.weights:
            model.load_state_dict(self.weights(), assign=True)
        return model.requires_grad_(False)
