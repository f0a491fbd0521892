"""One review in, its encoding or its rating out: the target network, helped by a linear layer on phrases.

The phrase layer needs far fewer reviews than the convolutions do to learn that "not bad" is praise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from transnets.corpus.reviews import Reviews, Texts
from transnets.kernels.bags import distinct_phrases
from transnets.kernels.documents import Shelf, shared
from transnets.kernels.join import join
from transnets.models.model import ENCODED_TOKENS
from transnets.predictor.words import Bags, ridge, word_rarity

CODE_UNIT = 2**15 - 1  # an encoding lies between -1 and 1, and is kept as an int16
PHRASE_TOKENS = 12_000_000  # about the most that the phrase layer learns from
SLOTS_A_TOKEN, MOST_SLOTS = 4, 2**20
BLEND_SHRINKAGE = 10.0  # in reviews


def phrases_of(texts: Texts, slots: int) -> Texts:
    """Each text's distinct phrases of one to three words, hashed into so many `slots`."""
    return Texts(*distinct_phrases(texts.tokens, texts.offsets, slots))


class PhraseLayer(NamedTuple):
    rarity: np.ndarray  # [slots]
    weights: np.ndarray  # [1, slots]
    centre: np.ndarray  # [1]: the mean output over the training reviews

    def read(self, texts: Texts) -> np.ndarray:
        """How far from the mean each text's rating seems to lie. A text with no known word says 0."""
        counts = Bags(phrases_of(texts, len(self.rarity)), np.arange(len(texts)), self.rarity)
        return (counts.times(self.weights)[0] - self.centre) * (counts.scales > 0)


@dataclass(frozen=True)
class ReviewReader:
    """An estimate comes from `blend` · the readings: 1, the convolutions', and the phrase layer's."""

    model: Any  # with `settings`, `target_encoder`, `target_machine` and `guess`, as a TransNet has
    phrases: PhraseLayer | None
    blend: tuple[float, ...]
    scale: tuple[float, float]

    def estimate(self, texts: Texts) -> np.ndarray:
        """The rating that each text's words suggest."""
        blended = self.readings(texts) @ self.blend
        return self.bend(blended) if self.phrases else blended.clip(*self.scale)

    @torch.no_grad()
    def readings(self, texts: Texts) -> np.ndarray:
        network = torch.cat([torch.empty(0), *map(self.model.target_machine, _encode(self.model, texts))])
        phrases = self.phrases.read(texts) if self.phrases else np.zeros(len(texts))
        return np.column_stack([np.ones(len(texts)), network.numpy(), phrases])

    def bend(self, values: np.ndarray) -> np.ndarray:
        """An S-curve that keeps to the scale: more praise adds little to a five-star review."""
        low, high = self.scale
        middle, half = (low + high) / 2, (high - low) / 2
        return middle + half * np.tanh((values - middle) / (half or 1))


def review_codes(model: Any, texts: Texts) -> np.ndarray:
    """Γ_T of every text, in units of 1 / CODE_UNIT."""
    parts = ((part * CODE_UNIT).round_().short() for part in _encode(model, texts))
    return torch.cat([torch.empty(0, model.settings.latent, dtype=torch.int16), *parts]).numpy()


@torch.no_grad()
def _encode(model: Any, texts: Texts) -> Iterator[Tensor]:
    places, limit = torch.arange(len(texts) + 1), model.settings.document_tokens
    shelf = Shelf(shared(texts.tokens), shared(texts.offsets), places, places[:-1].int())
    for rows in shelf.members.split(ENCODED_TOKENS // limit):
        yield model.target_encoder(join(shelf, rows, torch.full((len(rows),), -1), rows, limit))


def fit_phrases(reviews: Reviews, rows: np.ndarray) -> PhraseLayer:
    sample = rows[:: 1 + int(np.diff(reviews.texts.offsets)[rows].sum()) // PHRASE_TOKENS]
    texts, every = reviews.texts.take(sample), np.arange(len(sample))
    slots = min(SLOTS_A_TOKEN * len(texts.tokens) + 1, MOST_SLOTS)
    phrases = phrases_of(texts, slots)
    rarity = word_rarity(phrases, every, slots)
    counts = Bags(phrases, every, rarity)
    weights = ridge(
        "phrase layer",
        lambda weights: _centred(counts.times(weights))[0],
        lambda errors: counts.transposed_times(_centred(errors[None])),
        _centred(reviews.rating[sample]),
        (1, slots),
    )
    return PhraseLayer(rarity, weights.astype(np.float32), counts.times(weights).mean(axis=1))


def fit_blend(reader: ReviewReader, texts: Texts, ratings: np.ndarray) -> tuple[float, ...]:
    """The blend that fits these held-out reviews. If they are few, it stays near the reader's own."""
    readings, start = reader.readings(texts), np.array(reader.blend)
    stiffness = np.sqrt(BLEND_SHRINKAGE * (np.var(reader.bend(readings @ start) - ratings) or 1))

    def errors(blend: np.ndarray) -> np.ndarray:
        return np.append(reader.bend(readings @ blend) - ratings, stiffness * (blend - start)[1:])

    return tuple(least_squares(errors, start, x_scale="jac").x.tolist())


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=-1, keepdims=True, dtype=np.float64)
