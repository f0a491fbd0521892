"""The target network on its own: one review in, its encoding or its rating out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from transnets.corpus.reviews import Texts
from transnets.kernels.documents import Shelf, shared
from transnets.kernels.join import join
from transnets.models.transnet import TransNet
from transnets.models.words import OWN, WordLayer

TOKENS = 4_000_000  # the most encoded in one call
CODE_UNIT = 2**15 - 1  # an encoding lies between -1 and 1, and is kept as an int16
BLEND_ROWS = 20_000
BLEND_SHRINKAGE = 10.0  # in reviews


@dataclass(frozen=True)
class Reader:
    """An estimate is `blend` · (1, the convolutions' estimate, the word layer's)."""

    model: TransNet
    words: WordLayer | None
    blend: tuple[float, ...]

    def codes(self, texts: Texts) -> np.ndarray:
        """Γ_T of every text, in units of 1 / CODE_UNIT."""
        codes, done = np.empty((len(texts), self.model.settings.latent), np.int16), 0
        for part in self._encode(texts):
            codes[done : done + len(part)] = (part * CODE_UNIT).round_().numpy()
            done += len(part)
        return codes

    def estimate(self, texts: Texts) -> np.ndarray:
        """The rating that each text's words suggest. It may lie a little off the scale."""
        return self._estimates(texts) @ self.blend

    def blended(self, texts: Texts, ratings: np.ndarray) -> "Reader":
        """The reader with the blend that fits these held-out reviews. If they are few, it stays near ours."""
        estimates = self._estimates(texts)
        errors, centres = ratings - estimates @ self.blend, estimates[:, 1:].mean(axis=0)
        varying = estimates[:, 1:] - centres
        penalty = BLEND_SHRINKAGE * (errors.var() or 1) * np.eye(2)
        change = np.linalg.solve(varying.T @ varying + penalty, varying.T @ errors)
        blend = np.add(self.blend, [errors.mean() - centres @ change, *change])
        return replace(self, blend=tuple(blend.tolist()))

    @torch.no_grad()
    def _estimates(self, texts: Texts) -> np.ndarray:
        network = torch.cat([torch.empty(0), *map(self.model.target_machine, self._encode(texts))])
        words = self.words.read(texts, OWN)[0] if self.words else np.zeros(len(texts))
        return np.column_stack([np.ones(len(texts)), network.numpy(), words])

    @torch.no_grad()
    def _encode(self, texts: Texts) -> Iterator[Tensor]:
        places, limit = torch.arange(len(texts) + 1), self.model.settings.document_tokens
        shelf = Shelf(shared(texts.tokens), shared(texts.offsets), places, places[:-1].int())
        for rows in shelf.members.split(TOKENS // limit):
            yield self.model.target_encoder(join(shelf, rows, torch.full((len(rows),), -1), rows, limit))
