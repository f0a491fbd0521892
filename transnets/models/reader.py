"""The target network on its own: one review in, its encoding or its rating out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from transnets.corpus.reviews import Texts
from transnets.kernels.documents import Shelf, shared
from transnets.kernels.join import join
from transnets.models.model import ENCODED_TOKENS
from transnets.models.phrases import PhraseLayer
from transnets.models.transnet import TransNet

CODE_UNIT = 2**15 - 1  # an encoding lies between -1 and 1, and is kept as an int16


@dataclass(frozen=True)
class Reader:
    """An estimate comes from `blend` · the readings: 1, the convolutions', and the phrase layer's."""

    model: TransNet
    phrases: PhraseLayer | None
    blend: tuple[float, ...]
    scale: tuple[float, float]

    def codes(self, texts: Texts, advance: Callable[[int], None] = lambda count: None) -> np.ndarray:
        """Γ_T of every text, in units of 1 / CODE_UNIT."""
        codes, done = np.empty((len(texts), self.model.settings.latent), np.int16), 0
        for part in self._encode(texts):
            codes[done : done + len(part)] = (part * CODE_UNIT).round_().numpy()
            done += len(part)
            advance(len(part))
        return codes

    def estimate(self, texts: Texts) -> np.ndarray:
        """The rating that each text's words suggest."""
        blended = self.readings(texts) @ self.blend
        return self.bend(blended) if self.phrases else blended.clip(*self.scale)

    @torch.no_grad()
    def readings(self, texts: Texts) -> np.ndarray:
        network = torch.cat([torch.empty(0), *map(self.model.target_machine, self._encode(texts))])
        phrases = self.phrases.read(texts) if self.phrases else np.zeros(len(texts))
        return np.column_stack([np.ones(len(texts)), network.numpy(), phrases])

    def bend(self, values: np.ndarray) -> np.ndarray:
        """An S-curve that keeps to the scale: more praise adds little to a five-star review."""
        low, high = self.scale
        middle, half = (low + high) / 2, (high - low) / 2
        return middle + half * np.tanh((values - middle) / (half or 1))

    @torch.no_grad()
    def _encode(self, texts: Texts) -> Iterator[Tensor]:
        places, limit = torch.arange(len(texts) + 1), self.model.settings.document_tokens
        shelf = Shelf(shared(texts.tokens), shared(texts.offsets), places, places[:-1].int())
        for rows in shelf.members.split(ENCODED_TOKENS // limit):
            yield self.model.target_encoder(join(shelf, rows, torch.full((len(rows),), -1), rows, limit))
