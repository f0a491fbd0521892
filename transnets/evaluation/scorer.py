"""Predict ratings for numbered pairs. Validation, the report and users' predictions all come through here."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from transnets.corpus.histories import Histories, Side
from transnets.models.biases import Biases
from transnets.models.model import Model

DOCUMENT_TOKENS = 4_000_000  # the most tokens encoded in one call
PAIRS = 8192  # rated in one call


@dataclass
class Scorer:
    """A prediction is `biases + trust × (network − centre)`; without `biases`, just `network`."""

    model: Model
    histories: Histories
    biases: Biases | None
    scale: tuple[float, float]
    seed: int
    trust: float = 1.0
    centre: float = 0.0

    def predict(self, users: np.ndarray, items: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """`users` and `items` are int32, with -1 for the unknown.

        The review and the rating of the row `own` are left out. Unless given, that is the pair's own.
        """
        own = self.histories.own_review(users, items) if own is None else own
        return self._combine(self._base(users, items, own), self.network(users, items, own).cpu().numpy())

    @torch.no_grad()
    def network(self, users: np.ndarray, items: np.ndarray, own: np.ndarray) -> Tensor:
        """The model's output for each pair, reading documents without the review `own`."""
        device = self.histories.device
        output = torch.empty(len(users), device=device)
        if not len(users):
            return output
        user_codes, user_places = self._encode("user", users, own)
        item_codes, item_places = self._encode("item", items, own)
        user_ids, item_ids = torch.tensor(users, device=device), torch.tensor(items, device=device)
        for start in range(0, len(users), PAIRS):
            part = slice(start, start + PAIRS)
            codes = user_codes[user_places[part]], item_codes[item_places[part]]
            output[part] = self.model.rate(*codes, user_ids[part], item_ids[part])
        return output

    def calibrate(self, rows: np.ndarray, network: np.ndarray) -> np.ndarray:
        """Set `trust` and `centre` from the network's output for held-out `rows`, and predict those.

        Trust is the least-squares weight of the network's term, from 0 to 1. At 0 the prediction is the
        biases', so the model is never worse than they are on these rows. The term is centred first: a
        mere shift towards these rows' mean rating would pass for a gain from the text.
        """
        reviews = self.histories.reviews
        ratings, network = reviews.rating[rows], network.astype(np.float64)
        base = self._base(reviews.user[rows], reviews.item[rows], np.full(len(rows), -1))
        if self.biases is not None:
            self.centre = float(network.mean())
            term = network - self.centre
            self.trust = float(np.clip(np.sum((ratings - base) * term) / (np.sum(term**2) + 1e-30), 0, 1))
            clipped = np.sum((self._combine(base, network) - ratings) ** 2)
            if clipped >= np.sum((base.clip(*self.scale) - ratings) ** 2):
                self.trust = 0.0
        return self._combine(base, network)

    def _combine(self, base: np.ndarray, network: np.ndarray) -> np.ndarray:
        return (base + self.trust * (network - self.centre)).clip(*self.scale)

    def _base(self, users: np.ndarray, items: np.ndarray, own: np.ndarray) -> np.ndarray:
        if self.biases is None:
            return np.zeros(len(users))
        base = self.biases.predict(users, items)
        if (reviewed := own >= 0).any():
            base[reviewed] = self.biases.left_out[own[reviewed]]
        return base

    def _encode(self, side: Side, owners: np.ndarray, own: np.ndarray) -> tuple[Tensor, Tensor]:
        """The code of each distinct document, and each pair's place among them."""
        owners = np.where(self.histories.counts(side, owners) > 0, owners, -1)  # all empty documents are one
        names = np.where(own >= 0, -2 - own, owners)
        _, first, places = np.unique(names, return_index=True, return_inverse=True)
        distinct, without = torch.from_numpy(owners[first]), torch.from_numpy(own[first])
        keys = distinct ^ int(np.random.default_rng([self.seed, side == "item"]).integers(2**31))
        count = DOCUMENT_TOKENS // self.histories.limit
        codes = [
            self.model.encode(side, self.histories.documents(side, *part))
            for part in zip(distinct.split(count), without.split(count), keys.split(count), strict=True)
        ]
        return torch.cat(codes), torch.from_numpy(places).to(self.histories.device)
