"""The phrase layer: a linear network from a review's phrases of one to three words to its own rating.

It needs far fewer reviews than the convolutions do to learn that "not bad" is praise.
"""

from typing import NamedTuple

import numpy as np

from transnets.corpus.reviews import Texts
from transnets.kernels.bags import distinct_phrases
from transnets.models.words import Bags


def phrases_of(texts: Texts, slots: int) -> Texts:
    """Each text's distinct phrases, hashed into so many `slots`."""
    return Texts(*distinct_phrases(texts.tokens, texts.offsets, slots))


class PhraseLayer(NamedTuple):
    rarity: np.ndarray  # [slots]
    weights: np.ndarray  # [1, slots]
    centre: np.ndarray  # [1]: the mean output over the training reviews

    def read(self, texts: Texts) -> np.ndarray:
        """How far from the mean each text's rating seems to lie. A text with no known word says 0."""
        counts = Bags(phrases_of(texts, len(self.rarity)), np.arange(len(texts)), self.rarity)
        return (counts.times(self.weights)[0] - self.centre) * (counts.scales > 0)
