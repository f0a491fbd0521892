"""Predict ratings for numbered pairs. Validation, the report and users' predictions all come through here."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from transnets.corpus.histories import Histories, Side
from transnets.evaluation.trust import Trust
from transnets.models.effects import Effects
from transnets.models.model import ENCODED_TOKENS, Model

RATED_PAIRS = 8192  # in one call


class Encoded(NamedTuple):
    """Documents encoded ahead of time: a row for each owner, and a last one for the unknown owner."""

    codes: np.ndarray
    outdated: np.ndarray | None = None  # a mask of the owners that have new reviews


@dataclass
class Scorer:
    """A prediction is `base` plus the network's term as far as it is trusted, clipped to the scale."""

    model: Model
    histories: Histories
    base: Effects | None
    scale: tuple[float, float]
    seed: int
    trust: Trust = field(default_factory=Trust)
    encoded: dict[Side, Encoded] = field(default_factory=dict)
    # Owners known by ratings alone. The network would take them for owners with no review, so it has no say.
    silent: dict[Side, np.ndarray] = field(default_factory=dict)

    def predict(self, users: np.ndarray, items: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """`users` and `items` are int32, with -1 for the unknown.

        The review and the rating of the row `own` are left out. Unless given, that is the pair's own.
        """
        own = self.histories.own_review(users, items) if own is None else own
        network = self.network(users, items, own).cpu().numpy() if self.trust.weight else np.zeros(len(users))
        base = self.base.predict(users, items, own) if self.base else 0
        return (base + self.trusted(network, users, items)).clip(*self.scale)

    def trusted(self, network: np.ndarray, users: np.ndarray | int, items: np.ndarray) -> np.ndarray:
        """The network's term in a prediction."""
        term = self.trust.of(network)
        if self.silent:
            term[np.isin(users, self.silent["user"]) | np.isin(items, self.silent["item"])] = 0
        return term

    @torch.no_grad()
    def network(self, users: np.ndarray, items: np.ndarray, own: np.ndarray) -> Tensor:
        """The model's output for each pair, reading documents without the review `own`."""
        device = self.histories.device
        output = torch.empty(len(users), device=device)
        if not len(users):
            return output
        user_codes, item_codes = self.codes("user", users, own), self.codes("item", items, own)
        user_ids, item_ids = torch.tensor(users, device=device), torch.tensor(items, device=device)
        for start in range(0, len(users), RATED_PAIRS):
            part = slice(start, start + RATED_PAIRS)
            output[part] = self.model.rate(user_codes[part], item_codes[part], user_ids[part], item_ids[part])
        return output

    def codes(self, side: Side, owners: np.ndarray, own: np.ndarray | None = None) -> Tensor:
        """The code of each owner's document, without the review `own`."""
        own = np.full(len(owners), -1) if own is None else own
        if side not in self.encoded:
            return self._encode(side, owners, own)
        stored, outdated = self.encoded[side]
        anew = own >= 0 if outdated is None else (own >= 0) | outdated[owners]
        codes = torch.from_numpy(stored.take(np.where(anew, -1, owners), axis=0))
        if len(places := np.flatnonzero(anew)):
            codes[places] = self._encode(side, owners[places], own[places])
        return codes

    def encode_all(self, side: Side) -> Encoded:
        count = self.histories.reviews.users if side == "user" else self.histories.reviews.items
        owners = np.append(np.arange(count), -1).astype(np.int32)
        return Encoded(self._encode_each(side, owners, np.full(len(owners), -1)).numpy())

    def _encode(self, side: Side, owners: np.ndarray, own: np.ndarray) -> Tensor:
        """Each distinct document is encoded once."""
        owners = np.where(self.histories.counts(side, owners) > 0, owners, -1)  # all empty documents are one
        names = np.where(own >= 0, -2 - own, owners)
        _, first, places = np.unique(names, return_index=True, return_inverse=True)
        codes = self._encode_each(side, owners[first], own[first])
        return codes[torch.from_numpy(places).to(codes.device)]

    @torch.no_grad()
    def _encode_each(self, side: Side, owners: np.ndarray, own: np.ndarray) -> Tensor:
        distinct, without = torch.from_numpy(owners), torch.from_numpy(own)
        keys = distinct ^ int(np.random.default_rng([self.seed, side == "item"]).integers(2**31))
        count = ENCODED_TOKENS // self.histories.limit
        parts = zip(distinct.split(count), without.split(count), keys.split(count), strict=True)
        return torch.cat([self.model.encode(side, self.histories.documents(side, *part)) for part in parts])
